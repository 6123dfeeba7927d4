#include "daemon/index/debug_file.h"

#include <sys/fsuid.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define NO_GROUP 65534

/* As gdb searches them. */
typedef enum Place {
    PLACE_BUILD_ID,
    PLACE_BESIDE,
    PLACE_DOT_DEBUG,
    PLACE_GLOBAL,
    PLACE_COUNT,
} Place;

static bool name_candidate(const DebugSearch *search, Place place, Buffer *out) {
    const char *id = search->info->build_id, *link = search->info->debug_link;
    buffer_clear(out);
    if (place == PLACE_BUILD_ID) {
        if (strlen(id) < 4)
            return false;
        buffer_printf(out, "/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2);
        return true;
    }
    if (!*link || strchr(link, '/') || search->path[0] != '/')
        return false;
    buffer_printf(out, "%s%.*s%s%s", place == PLACE_GLOBAL ? "/usr/lib/debug" : "",
                  (int)(path_basename(search->path) - search->path), search->path,
                  place == PLACE_DOT_DEBUG ? ".debug/" : "", link);
    return true;
}

/* These IDs belong to the calling thread alone. */
static int find_as(uid_t uid, int root_fd, const char *path) {
    gid_t old_gid = setfsgid(NO_GROUP);
    uid_t old_uid = setfsuid(uid);
    int fd = (uid_t)setfsuid(-1) == uid ? file_find_in_root(root_fd, path, 0) : -1;
    setfsuid(old_uid);
    setfsgid(old_gid);
    return fd;
}

static bool is_fit(const struct stat *debug, const struct stat *binary) {
    if (debug->st_dev == binary->st_dev && debug->st_ino == binary->st_ino)
        return false;
    /* Whoever can write the binary can name its functions anyway. */
    mode_t other_writers = debug->st_mode & (S_IWGRP | S_IWOTH);
    if (debug->st_gid == binary->st_gid)
        other_writers &= ~(binary->st_mode & S_IWGRP);
    if (other_writers & ~(binary->st_mode & S_IWOTH))
        return false;
    if (debug->st_uid == binary->st_uid)
        return true;
    return (debug->st_uid == 0 || debug->st_uid == geteuid()) && (debug->st_mode & S_IROTH);
}

static int open_candidate(int root_fd, const char *path, const struct stat *binary) {
    AUTO_CLOSE int fd = file_find_in_root(root_fd, path, 0);
    if (fd >= 0 && geteuid() == 0 && binary->st_uid != 0) {
        close_at(&fd);
        fd = find_as(binary->st_uid, root_fd, path);
    }
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0 || !is_fit(&st, binary))
        return -ENOENT;
    return file_reopen_regular(fd);
}

uint64_t debug_files_changed_wall_ns(const DebugSearch *search) {
    AUTO(buffer_done) Buffer path = {0};
    uint64_t stamp = 0;
    for (unsigned number = 0; number < PLACE_COUNT * ARRAY_SIZE(search->roots); number++) {
        int root_fd = search->roots[number / PLACE_COUNT];
        if (root_fd < 0 || !name_candidate(search, number % PLACE_COUNT, &path))
            continue;
        AUTO_CLOSE int fd = file_find_in_root(root_fd, buffer_string(&path), 0);
        struct stat st;
        if (fd >= 0 && fstat(fd, &st) == 0)
            stamp = MAX(stamp, st.st_ctim.tv_sec * NS_PER_SEC + st.st_ctim.tv_nsec);
    }
    return stamp;
}

int debug_file_next(DebugSearch *search) {
    struct stat binary;
    if (fstat(search->binary_fd, &binary) < 0)
        return -ENOENT;
    AUTO(buffer_done) Buffer path = {0};
    while (search->next < PLACE_COUNT * ARRAY_SIZE(search->roots)) {
        unsigned number = search->next++;
        int root_fd = search->roots[number / PLACE_COUNT];
        if (root_fd < 0 || !name_candidate(search, number % PLACE_COUNT, &path))
            continue;
        int fd = open_candidate(root_fd, buffer_string(&path), &binary);
        if (fd >= 0)
            return fd;
    }
    return -ENOENT;
}
