#include "client/report/debug_files.h"

#include <stdarg.h>
#include <sys/mman.h>

#include "client/cli/program.h"
#include "common/base/file.h"
#include "common/base/text.h"

typedef struct Search {
    DebugPlaces *places;
    DebugFileReader *read;
    void *userdata;
    Problem link; /* the name in the binary's .gnu_debuglink */
    int error;    /* the one that tells most, so far */
    Problem *problem;
} Search;

bool debug_servers_are_named(void) {
    const char *servers = getenv("DEBUGINFOD_URLS");
    return servers && *text_skip_spaces(servers);
}

DebugPlaces debug_places(const Options *o, bool may_ask_servers) {
    return (DebugPlaces){&o->debug_directories, o->symfs ?: "",
                         may_ask_servers && debug_servers_are_named()};
}

const char *debug_directory(const DebugPlaces *places, size_t number) {
    const Words *own = places->directories;
    return number < own->count    ? own->items[number]
           : number == own->count ? SYSTEM_DEBUG_DIRECTORY
                                  : NULL;
}

bool is_build_id(const char *text) {
    size_t length = strspn(text, "0123456789abcdef");
    return length >= 4 && length <= 128 && !text[length];
}

int open_path(const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return length >= (int)sizeof path ? -ENAMETOOLONG : file_open_regular(AT_FDCWD, path);
}

/* Where libdebuginfod keeps what it has fetched. An empty file stands for one that no server had.
 */
static int open_fetched(const char *id) {
    const char *chosen = getenv("DEBUGINFOD_CACHE_PATH"), *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME") ?: "";
    AUTO_CLOSE int fd = chosen ? open_path("%s/%s/debuginfo", chosen, id)
                               : open_path("%s/.debuginfod_client_cache/%s/debuginfo", home, id);
    if (fd < 0 && !chosen)
        fd = open_path("%s%s/debuginfod_client/%s/debuginfo", caches ?: home,
                       caches ? "" : "/.cache", id);
    return fd >= 0 && lseek(fd, 0, SEEK_END) > 0 ? take_fd(&fd) : -ENOENT;
}

/* The places that go by the build ID, from 0. -ERANGE after the last. */
static int open_by_build_id(const DebugPlaces *places, const char *id, size_t number) {
    size_t count = places->directories->count + 1;
    if (number < count)
        return open_path("%s/.build-id/%.2s/%s.debug", debug_directory(places, number), id, id + 2);
    if (number == count)
        return !*places->root ? -ENOENT
                              : open_path("%s" SYSTEM_DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug",
                                          places->root, id, id + 2);
    return number == count + 1 ? open_fetched(id) : -ERANGE;
}

int debug_file_open(const DebugPlaces *places, const char *build_id) {
    int fd = -ENOENT;
    for (size_t i = 0; fd < 0 && fd != -ERANGE; i++)
        fd = open_by_build_id(places, build_id, i);
    return fd;
}

int debug_file_download(DebugPlaces *places, const char *build_id) {
    char path[PATH_MAX] = "";
    AUTO_FCLOSE FILE *output = places->ask_servers ? fmemopen(path, sizeof path - 1, "w") : NULL;
    if (!output)
        return -ENOENT;
    /* Each further binary would wait for the same time-out. */
    if (program_run((const char *const[]){"perfd-fleet", "debuginfod", build_id, NULL}, output) < 0)
        places->ask_servers = false;
    fflush(output);
    path[strcspn(path, "\n")] = '\0';
    return file_open_regular(AT_FDCWD, path);
}

int debug_question_new(const char *build_id, const uint64_t *addresses, size_t count) {
    AUTO_CLOSE int fd = memfd_create("perfd-question", MFD_CLOEXEC);
    int r = fd < 0 ? -errno : file_write_all(fd, build_id, strlen(build_id) + 1);
    if (r >= 0)
        r = file_write_all(fd, addresses, count * sizeof *addresses);
    return r < 0 ? r : take_fd(&fd);
}

/* Takes the descriptor, which may be an error. */
static bool try_file(Search *s, int candidate) {
    AUTO_CLOSE int fd = candidate;
    if (fd == -ENOENT || fd == -ENOTDIR)
        return false;
    Problem problem;
    int r = fd >= 0 ? s->read(s->userdata, fd, &problem)
                    : problem_set(&problem, fd, "its debug file cannot be opened: %s",
                                  fd == -EBADF ? "it is not a regular file" : strerror(-fd));
    if (r == -ENODATA && !*s->link.text)
        s->link = problem;
    if (r < 0 && r != -ENODATA && (s->error == -ENOENT || s->error == -ESTALE)) {
        s->error = r;
        *s->problem = problem;
    }
    return r >= 0;
}

static bool try_by_path(Search *s, const char *path) {
    const char *root = s->places->root, *link = s->link.text;
    int length = path_basename(path) - path;
    /* What is at a binary's path now may be anything, and another user's. */
    int fd = open_path("%s%s", root, path), error = s->error;
    Problem problem = *s->problem;
    if (fd >= 0 && try_file(s, fd))
        return true;
    if (s->error == -ENOEXEC) {
        s->error = error;
        *s->problem = problem;
    }
    if (!*link || strchr(link, '/'))
        return false;
    bool found = try_file(s, open_path("%s%.*s%s", root, length, path, link)) ||
                 try_file(s, open_path("%s%.*s.debug/%s", root, length, path, link));
    for (size_t i = 0; !found && debug_directory(s->places, i); i++)
        found =
            try_file(s, open_path("%s%.*s%s", debug_directory(s->places, i), length, path, link));
    return found;
}

int debug_files_search(DebugPlaces *places, const char *path, const char *build_id,
                       DebugFileReader *read, void *userdata, Problem *problem) {
    if (!is_build_id(build_id))
        return problem_set(problem, -ENOENT, "it has no build ID");
    problem_format(problem, "no debug file");
    Search s = {places, read, userdata, .error = -ENOENT, .problem = problem};
    int fd;
    for (size_t i = 0; (fd = open_by_build_id(places, build_id, i)) != -ERANGE; i++)
        if (try_file(&s, fd))
            return 0;
    bool found = (*path == '/' && try_by_path(&s, path)) ||
                 try_file(&s, debug_file_download(places, build_id));
    return found ? 0 : s.error;
}
