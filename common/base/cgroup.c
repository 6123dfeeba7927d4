#include "common/base/cgroup.h"

#include <linux/magic.h>
#include <mntent.h>
#include <sys/vfs.h>

#include "common/base/file.h"
#include "common/base/text.h"

static int set_text(Buffer *out, const char *text, size_t length) {
    buffer_clear(out);
    buffer_append(out, text, length);
    return out->failed ? -ENOMEM : 0;
}

/* The first cgroup2 mount that holds `directory`, or with NULL the first of all. */
static int find_mount(const char *directory, Buffer *out) {
    AUTO_FCLOSE FILE *mounts = fopen("/proc/self/mounts", "re");
    if (!mounts)
        return -errno;
    struct mntent entry;
    char line[2 * PATH_MAX];
    while (getmntent_r(mounts, &entry, line, sizeof line))
        if (text_equal(entry.mnt_type, "cgroup2") &&
            (!directory || path_is_within(directory, entry.mnt_dir)))
            return set_text(out, entry.mnt_dir, strlen(entry.mnt_dir));
    return -ENOENT;
}

int cgroup_mount_point(Buffer *out) {
    return find_mount(NULL, out);
}

int cgroup_path_of_directory(const char *directory, Buffer *out) {
    AUTO_FREE char *real = realpath(directory, NULL);
    struct statfs fs;
    if (!real || statfs(real, &fs) < 0)
        return -errno;
    if (fs.f_type != CGROUP2_SUPER_MAGIC)
        return -EMEDIUMTYPE;
    int r = find_mount(real, out);
    if (r < 0)
        return r;
    const char *path = real[out->size] ? real + out->size : "/";
    return set_text(out, path, strlen(path));
}

int cgroup_path_of_pid(uint32_t pid, Buffer *out) {
    char name[32];
    snprintf(name, sizeof name, "/proc/%u/cgroup", pid);
    AUTO(buffer_done) Buffer file = {0};
    int r = file_read(AT_FDCWD, name, 64 * KIB, &file);
    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;

    const char *text = buffer_string(&file), *path = text_after(text, "0::");
    if (!path && (path = strstr(text, "\n0::")))
        path += strlen("\n0::");
    r = path ? set_text(out, path, strcspn(path, "\n")) : -ENODATA;
    return r >= 0 && path_is_within(buffer_string(out), "/..") ? -EXDEV : r;
}

bool cgroup_is_in_samples(void) {
    AUTO(buffer_done) Buffer text = {0};
    /* Out of descriptors, nothing is known, and the usual case is assumed. */
    if (cgroup_mount_point(&text) == -ENOENT)
        return false;
    return file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &text) < 0 ||
           !(strstr(buffer_string(&text), "perf_event:/") ||
             strstr(buffer_string(&text), ":perf_event,"));
}
