#include "common/base/file.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

int file_reopen_regular(int path_fd) {
    struct stat st;
    if (fstat(path_fd, &st) < 0)
        return -errno;
    if (!S_ISREG(st.st_mode))
        return S_ISDIR(st.st_mode) ? -EISDIR : -EBADF;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", path_fd);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -errno : fd;
}

int file_open_regular(int directory_fd, const char *path) {
    AUTO_CLOSE int path_fd = openat(directory_fd, path, O_PATH | O_CLOEXEC);
    return path_fd < 0 ? -errno : file_reopen_regular(path_fd);
}

int file_find_in_root(int root_fd, const char *path, int flags) {
    struct open_how how = {.flags = flags | O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = syscall(__NR_openat2, root_fd, path, &how, sizeof how);
    return fd < 0 ? -errno : fd;
}

int file_read_fd(int fd, size_t limit, Buffer *out) {
    buffer_clear(out);
    for (;;) {
        size_t step = MIN(MAX(out->size, 4000), MIB);
        void *space = buffer_extend(out, step);
        if (!space)
            return -ENOMEM;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, space, step));
        out->size -= step - MAX(got, 0);
        if (got <= 0)
            return got < 0 ? -errno : 0;
        if (out->size > limit)
            return -EFBIG;
    }
}

int file_read(int directory_fd, const char *path, size_t limit, Buffer *out) {
    AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -errno : file_read_fd(fd, limit, out);
}

int file_write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (written < 0)
            return -errno;
        done += written;
    }
    return 0;
}

int directory_create(const char *path, mode_t mode) {
    AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    for (char *p = copy; *p; p++) {
        if (*p != '/' || p == copy || !p[strspn(p, "/")])
            continue;
        *p = '\0';
        if (mkdir(copy, 0755) < 0 && errno != EEXIST)
            return -errno;
        *p = '/';
    }
    return mkdir(path, mode) < 0 && errno != EEXIST ? -errno : 0;
}

int atomic_file_open(AtomicFile *f, const char *path) {
    *f = (AtomicFile){0};
    struct stat st;
    bool exists = stat(path, &st) == 0;
    if (exists && !S_ISREG(st.st_mode)) {
        f->stream = fopen(path, "we");
        return f->stream ? 0 : -errno;
    }

    AUTO_FREE char *target = exists ? realpath(path, NULL) : strdup(path);
    if (!target)
        return -errno;
    AUTO(buffer_done) Buffer name = {0};
    buffer_printf(&name, "%s.%ld.tmp", target, (long)getpid());
    AUTO_FREE char *temporary = name.failed ? NULL : strdup(buffer_string(&name));
    if (!temporary)
        return -ENOMEM;
    FILE *stream = fopen(temporary, "wxe");
    if (!stream)
        return -errno;
    if (exists)
        fchmod(fileno(stream), st.st_mode & 0777);
    *f = (AtomicFile){.stream = stream, .path = TAKE(target), .temporary = TAKE(temporary)};
    return 0;
}

int atomic_file_commit(AtomicFile *f) {
    if (fflush(f->stream) != 0)
        return -errno;
    if (ferror(f->stream))
        return -EIO;
    if (f->temporary && (fsync(fileno(f->stream)) < 0 || rename(f->temporary, f->path) < 0))
        return -errno;
    free(TAKE(f->temporary));
    return 0;
}

void atomic_file_done(AtomicFile *f) {
    fclose_at(&f->stream);
    if (f->temporary)
        unlink(f->temporary);
    free(f->temporary);
    free(f->path);
    *f = (AtomicFile){0};
}
