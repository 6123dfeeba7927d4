#include "client/report/lines_lookup.h"

#include <elf.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/protocol/worker_lines.h"

/* The debug information of a browser or a compiler unpacks to gigabytes. */
static const WorkerLimits limits = {.memory_bytes = 8 * GIB, .time_ns = 5 * NS_PER_MIN};

typedef struct Lookup {
    DebugPlaces *places;
    const char *path;
    int question_fd;
    Buffer *storage;
    Cursor answer;
} Lookup;

/* Takes `companion`, which is a descriptor or an error. Returns a LinesAnswer. */
static int ask(Lookup *l, int fd, int companion, Problem *problem) {
    AUTO_CLOSE int companion_fd = companion;
    const int fds[] = {l->question_fd, fd, companion_fd};
    AUTO_CLOSE int output =
        worker_run(WORKER_LINES, fds, companion_fd < 0 ? 2 : 3, &limits, NULL, problem);
    if (output < 0)
        return output;
    lseek(output, 0, SEEK_SET);
    int r = file_read_fd(output, GIB, l->storage);
    if (r < 0)
        return problem_set(problem, r, "%s", strerror(-r));
    l->answer = cursor_make(l->storage->data, l->storage->size);
    return cursor_u8(&l->answer);
}

/* The path comes from the debug file, so it may lead only to where debug files are kept. */
static int open_supplement(DebugPlaces *places, Cursor answer) {
    const char *id = cursor_string(&answer), *below = strstr(cursor_string(&answer), ".dwz/");
    if (!is_build_id(id))
        return -EBADMSG;
    int fd = debug_file_open(places, id);
    for (size_t i = 0; fd < 0 && below && !strstr(below, "/../") && debug_directory(places, i); i++)
        fd = open_path("%s/%s", debug_directory(places, i), below);
    return fd < 0 ? debug_file_download(places, id) : fd;
}

/* Beside the binary, or in a directory of debug files: at its top, or under the binary's path. */
static int open_nearby(const Lookup *l, const char *name, const char *suffix) {
    int length = path_basename(l->path) - l->path;
    int fd = open_path("%s%.*s%s%s", l->places->root, length, l->path, name, suffix);
    const char *directory;
    for (size_t i = 0; fd < 0 && (directory = debug_directory(l->places, i)); i++) {
        fd = open_path("%s/%s%s", directory, name, suffix);
        if (fd < 0)
            fd = open_path("%s%.*s%s%s", directory, length, l->path, name, suffix);
    }
    return fd;
}

/* This path comes from the debug file too, so only an object file is passed on. */
static bool read_split_file(const Lookup *l, const char *path, Buffer *out) {
    if (!text_ends_with(path, ".dwo") && !text_ends_with(path, ".o"))
        return false;
    AUTO_CLOSE int fd = open_path("%s%s", l->places->root, path);
    if (fd < 0)
        fd = open_nearby(l, path_basename(path), "");
    return fd >= 0 && file_read_fd(fd, GIB, out) >= 0 && out->size > SELFMAG &&
           memcmp(out->data, ELFMAG, SELFMAG) == 0;
}

static int pack_split_files(const Lookup *l) {
    AUTO_CLOSE int fd = memfd_create("perfd-split-dwarf", MFD_CLOEXEC);
    AUTO(buffer_done) Buffer file = {0};
    Cursor paths = l->answer;
    size_t total = 0;
    for (const char *path; total < limits.memory_bytes / 2 && *(path = cursor_string(&paths));) {
        if (!read_split_file(l, path, &file))
            continue;
        uint64_t size = file.size;
        buffer_uint(&file, 0, -size % 8);
        if (file_write_all(fd, &size, sizeof size) < 0 ||
            file_write_all(fd, file.data, file.size) < 0)
            return -EIO;
        total += file.size;
    }
    return total ? take_fd(&fd) : -ENOENT;
}

static const char *first_lacking(Cursor answer) {
    return cursor_string(&answer);
}

static int read_lines(void *userdata, int fd, Problem *problem) {
    Lookup *l = userdata;
    int r = ask(l, fd, -1, problem), companion;
    if (r == LINES_NEED_SUPPLEMENT && (companion = open_supplement(l->places, l->answer)) >= 0)
        r = ask(l, fd, companion, problem);
    if (r == LINES_FOUND && *first_lacking(l->answer) &&
        (companion = open_nearby(l, path_basename(l->path), ".dwp")) >= 0)
        r = ask(l, fd, companion, problem);
    if (r == LINES_FOUND && *first_lacking(l->answer) && (companion = pack_split_files(l)) >= 0)
        r = ask(l, fd, companion, problem);
    return r <= LINES_FOUND ? r
                            : problem_set(problem, -ENOLINK,
                                          "the dwz file that its debug file needs is missing");
}

int lines_lookup(DebugPlaces *places, const char *path, const char *build_id,
                 const uint64_t *addresses, size_t count, Buffer *storage, Cursor *ret,
                 Problem *problem) {
    AUTO_CLOSE int question_fd = debug_question_new(build_id, addresses, count);
    if (question_fd < 0)
        return problem_set(problem, question_fd, "%s", strerror(-question_fd));
    Lookup l = {places, path, question_fd, storage};
    int r = debug_files_search(places, path, build_id, read_lines, &l, problem);
    if (r < 0)
        return r;
    const char *lacking = first_lacking(l.answer);
    while (*cursor_string(&l.answer))
        ;
    *ret = l.answer;
    return !*lacking
               ? 0
               : problem_set(problem, 1, "%s is missing, damaged or from another build", lacking);
}
