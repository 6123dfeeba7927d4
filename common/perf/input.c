#include "common/perf/input.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/file.h"

#define READ_BYTES (256 * KIB)

static int map_file(PerfInput *in, int fd, size_t size) {
    void *map = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    if (map == MAP_FAILED)
        return -errno;
    in->fd = -1;
    in->map = map;
    in->map_size = size;
    return 0;
}

int perf_input_open(PerfInput *in, int fd) {
    struct stat status;

    *in = (PerfInput){.fd = fd};
    if (fstat(fd, &status) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return -EISDIR;
    if (!S_ISREG(status.st_mode))
        return 0;
    in->modified_wall_ns = timespec_ns(status.st_mtim);
    return map_file(in, fd, status.st_size);
}

void perf_input_done(PerfInput *in) {
    if (in->map)
        munmap((void *)in->map, in->map_size);
    buffer_done(&in->window);
    *in = (PerfInput){.fd = -1};
}

static bool read_more(PerfInput *in) {
    uint8_t *room = buffer_extend(&in->window, READ_BYTES);
    if (!room) {
        in->error = -ENOMEM;
        return false;
    }
    ssize_t got = TEMP_FAILURE_RETRY(read(in->fd, room, READ_BYTES));
    if (got < 0)
        in->error = -errno;
    in->window.size -= READ_BYTES - MAX(got, 0);
    return got > 0;
}

int perf_input_spool(PerfInput *in) {
    if (in->fd < 0)
        return 0;
    AUTO_CLOSE int fd = open(getenv("TMPDIR") ?: "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;

    size_t size = 0;
    do {
        int r = file_write_all(fd, in->window.data, in->window.size);
        if (r < 0)
            return r;
        size += in->window.size;
        buffer_clear(&in->window);
    } while (read_more(in));
    return in->error ?: map_file(in, fd, size);
}

static void fill_window(PerfInput *in, uint64_t offset, uint64_t size) {
    size_t used = offset - in->window_offset;

    if (in->window.size - used >= size)
        return;
    if (used > 0)
        memmove(in->window.data, in->window.data + used, in->window.size - used);
    in->window.size -= used;
    in->window_offset = offset;
    while (in->window.size < size && read_more(in))
        continue;
}

Cursor perf_input_get(PerfInput *in, uint64_t offset, uint64_t size) {
    Cursor all = cursor_make(in->map, in->map_size);

    if (in->fd >= 0) {
        fill_window(in, offset, size);
        all = cursor_make(in->window.data, in->window.size);
        offset -= in->window_offset;
    }
    cursor_seek(&all, MIN(offset, all.size));
    return cursor_slice(&all, MIN(size, cursor_left(&all)));
}

void perf_input_release(PerfInput *in) {
    if (in->map)
        (void)madvise((void *)in->map, in->map_size, MADV_DONTNEED);
}
