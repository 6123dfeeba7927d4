#include "client/report/lines_lookup.h"

#include <stdarg.h>
#include <sys/mman.h>

#include "client/cli/program.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/protocol/worker.h"
#include "common/protocol/worker_lines.h"

#define SYSTEM_DIRECTORY "/usr/lib/debug"

/* The debug information of a browser or a compiler unpacks to gigabytes. */
static const WorkerLimits limits = {.memory_bytes = 8 * GIB, .time_ns = 5 * NS_PER_MIN};

typedef struct Attempt {
    LinesLookup *lookup;
    int question_fd;
    Buffer *storage;
    Cursor answer;
    char link[NAME_MAX + 1];
    Problem *problem;
} Attempt;

static bool is_build_id(const char *text) {
    size_t length = strspn(text, "0123456789abcdef");
    return length >= 4 && length <= 128 && !text[length];
}

/* The user's directories, then the system's, then NULL. */
static const char *directory_at(const LinesLookup *l, size_t number) {
    return number < l->directory_count    ? l->directories[number]
           : number == l->directory_count ? SYSTEM_DIRECTORY
                                          : NULL;
}

PRINTF_LIKE(1, 2) static int open_path(const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return length >= (int)sizeof path ? -ENAMETOOLONG : file_open_regular(AT_FDCWD, path);
}

static int open_by_build_id(const LinesLookup *l, const char *id) {
    int fd = -ENOENT;
    for (size_t i = 0; fd < 0 && directory_at(l, i); i++)
        fd = open_path("%s/.build-id/%.2s/%s.debug", directory_at(l, i), id, id + 2);
    return fd < 0 && *l->root
               ? open_path("%s" SYSTEM_DIRECTORY "/.build-id/%.2s/%s.debug", l->root, id, id + 2)
               : fd;
}

static int download(LinesLookup *l, const char *id) {
    char path[PATH_MAX] = "";
    AUTO_FCLOSE FILE *output = l->ask_servers ? fmemopen(path, sizeof path - 1, "w") : NULL;
    if (!output)
        return -ENOENT;
    /* Each further binary would wait for the same time-out. */
    if (program_run((const char *const[]){"perfd-fleet", "debuginfod", id, NULL}, output) < 0)
        l->ask_servers = false;
    fflush(output);
    path[strcspn(path, "\n")] = '\0';
    return file_open_regular(AT_FDCWD, path);
}

/* The path comes from the debug file, so it may lead only to where debug files are kept. */
static int open_supplement(LinesLookup *l, Cursor answer) {
    const char *id = cursor_string(&answer), *below = strstr(cursor_string(&answer), ".dwz/");
    if (!is_build_id(id))
        return -EBADMSG;
    int fd = open_by_build_id(l, id);
    for (size_t i = 0; fd < 0 && below && !strstr(below, "/../") && directory_at(l, i); i++)
        fd = open_path("%s/%s", directory_at(l, i), below);
    return fd < 0 ? download(l, id) : fd;
}

/* Returns a LinesAnswer. */
static int ask(Attempt *a, int fd, int supplement_fd) {
    const int fds[] = {a->question_fd, fd, supplement_fd};
    AUTO_CLOSE int output =
        worker_run(WORKER_LINES, fds, supplement_fd < 0 ? 2 : 3, &limits, NULL, a->problem);
    if (output < 0)
        return output;
    lseek(output, 0, SEEK_SET);
    int r = file_read_fd(output, GIB, a->storage);
    if (r < 0)
        return problem_set(a->problem, r, "%s", strerror(-r));
    a->answer = cursor_make(a->storage->data, a->storage->size);
    return cursor_u8(&a->answer);
}

/* Takes the descriptor, which may be an error. */
static bool try_file(Attempt *a, int candidate) {
    AUTO_CLOSE int fd = candidate;
    int r = fd < 0 ? fd : ask(a, fd, -1);
    if (r == LINES_NEED_SUPPLEMENT) {
        AUTO_CLOSE int supplement_fd = open_supplement(a->lookup, a->answer);
        r = supplement_fd < 0 ? r : ask(a, fd, supplement_fd);
    }
    if (r == LINES_NEED_SUPPLEMENT)
        problem_format(a->problem, "the dwz file that its debug file needs is missing");
    if (r == LINES_STRIPPED && !*a->link)
        snprintf(a->link, sizeof a->link, "%s", cursor_string(&a->answer));
    return r == LINES_FOUND;
}

static bool try_debug_link(Attempt *a, const char *path) {
    int length = path_basename(path) - path;
    if (!*a->link || strchr(a->link, '/'))
        return false;
    bool found = try_file(a, open_path("%s%.*s%s", a->lookup->root, length, path, a->link)) ||
                 try_file(a, open_path("%s%.*s.debug/%s", a->lookup->root, length, path, a->link));
    for (size_t i = 0; !found && directory_at(a->lookup, i); i++)
        found =
            try_file(a, open_path("%s%.*s%s", directory_at(a->lookup, i), length, path, a->link));
    return found;
}

int lines_lookup(LinesLookup *l, const char *path, const char *build_id, const uint64_t *addresses,
                 size_t count, Buffer *storage, Cursor *ret, Problem *problem) {
    if (!is_build_id(build_id))
        return problem_set(problem, -ENOENT, "it has no build ID");
    AUTO_CLOSE int question_fd = memfd_create("perfd-addresses", MFD_CLOEXEC);
    int r = question_fd < 0 ? -errno : file_write_all(question_fd, build_id, strlen(build_id) + 1);
    if (r >= 0)
        r = file_write_all(question_fd, addresses, count * sizeof *addresses);
    if (r < 0)
        return problem_set(problem, r, "%s", strerror(-r));

    problem_format(problem, "no debug file");
    Attempt a = {.lookup = l, .question_fd = question_fd, .storage = storage, .problem = problem};
    bool has_path = *path == '/';
    if (!try_file(&a, open_by_build_id(l, build_id)) &&
        !(has_path &&
          (try_file(&a, open_path("%s%s", l->root, path)) || try_debug_link(&a, path))) &&
        !try_file(&a, download(l, build_id)))
        return -ENOENT;
    *ret = a.answer;
    return 0;
}
