#include "daemon/source/tracefs.h"

#include <linux/magic.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/base/file.h"

int tracefs_open(Problem *problem) {
    struct statfs fs;
    AUTO_CLOSE int mounted = open("/sys/kernel/tracing", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (mounted >= 0 && fstatfs(mounted, &fs) == 0 && fs.f_type == TRACEFS_MAGIC)
        return take_fd(&mounted);

    AUTO_CLOSE int context = syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    int fd = context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
                 ? -1
                 : (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    if (fd < 0)
        return problem_set(problem, -EOPNOTSUPP,
                           "Tracepoints need tracefs, which perfd cannot mount: %m. Run mount -t "
                           "tracefs tracefs /sys/kernel/tracing, and restart perfd");
    return fd;
}

int tracefs_read(int tracefs_fd, const char *tracepoint, const char *file, Buffer *out) {
    const char *colon = strchr(tracepoint, ':');
    if (!colon || strpbrk(tracepoint, "/."))
        return -ENOENT;
    char path[512];
    snprintf(path, sizeof path, "events/%.*s/%s/%s", (int)(colon - tracepoint), tracepoint,
             colon + 1, file);
    int r = file_read(tracefs_fd, path, MIB, out);
    return r == -ENOTDIR ? -ENOENT : r;
}

int tracefs_read_id(int tracefs_fd, const char *tracepoint, uint64_t *ret) {
    AUTO(buffer_done) Buffer text = {0};
    int r = tracefs_read(tracefs_fd, tracepoint, "id", &text);
    if (r < 0)
        return r;
    *ret = strtoull(buffer_string(&text), NULL, 10);
    return 0;
}
