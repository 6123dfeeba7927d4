#include "client/input/input.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "client/cli/program.h"
#include "client/input/fleet_call.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

#define RECENT_NS (10 * NS_PER_MIN)
#define FLUSH_SECS_MAX 20 /* above perfd's own deadlines for one */

void input_done(Input *in) {
    history_done(&in->history);
    *in = (Input){0};
}

int input_spool_new(FILE **ret) {
    AUTO_CLOSE int fd = memfd_create("perfctl", MFD_CLOEXEC);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "w");
    if (!stream)
        return log_errno(-errno, "Cannot make a file in memory");
    take_fd(&fd);
    *ret = stream;
    return 0;
}

static bool is_perf_data(int fd) {
    char magic[9] = {0};
    return pread(fd, magic, 8, 0) == 8 &&
           (text_after(magic, "PERF") != NULL || text_ends_with(magic, "FREP"));
}

static int add_perf_data(Input *in, const char *name, const char *path) {
    const char *symfs = in->options->symfs;
    return input_add_program(in, name,
                             (const char *[]){"perfd", "--replay", path, "-o", "-",
                                              symfs ? "--symfs" : NULL, symfs, NULL});
}

int input_add_spool(Input *in, const char *name, FILE *spool) {
    if (fflush(spool) != 0)
        return log_errno(-errno, "Cannot keep %s in memory", name);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), fileno(spool));
    if (is_perf_data(fileno(spool)))
        return add_perf_data(in, name, path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? log_errno(-errno, "Cannot read %s", name)
                  : history_add_fd(&in->history, name, fd);
}

int input_add_program(Input *in, const char *name, const char *const *argv) {
    AUTO_FCLOSE FILE *spool = NULL;
    int r = input_spool_new(&spool);
    if (r >= 0)
        r = program_run(argv, spool);
    return r < 0 ? r : input_add_spool(in, name, spool);
}

static int add_stream(Input *in, const char *name, int fd) {
    AUTO_FCLOSE FILE *spool = NULL;
    int r = input_spool_new(&spool);
    if (r < 0)
        return r;
    r = fd < 0 ? -errno : copy_to_stream(fd, spool);
    return r < 0 ? log_errno(r, "Cannot read %s", name) : input_add_spool(in, name, spool);
}

static int add_directory(Input *in, const char *path) {
    History *h = &in->history;
    size_t known = h->file_count;
    int r = history_add_directory(h, path);
    if (r >= 0 && h->file_count == known)
        log_warning("There are no snapshots (*" SNAPSHOT_SUFFIX ") to read in %s", path);
    return r;
}

static int add_path(Input *in, const char *path) {
    if (text_equal(path, "-"))
        return add_stream(in, "standard input", STDIN_FILENO);
    struct stat st;
    if (stat(path, &st) < 0)
        return log_errno(-errno, "Cannot read %s", path);
    if (S_ISDIR(st.st_mode))
        return add_directory(in, path);
    if (S_ISFIFO(st.st_mode)) {
        AUTO_CLOSE int pipe = open(path, O_RDONLY | O_CLOEXEC);
        return add_stream(in, path, pipe);
    }
    AUTO_CLOSE int fd = file_open_regular(AT_FDCWD, path);
    return fd >= 0 && is_perf_data(fd) ? add_perf_data(in, path, path)
                                       : history_add_file(&in->history, path);
}

/* What a state directory knows of the history that it lacks. */
static void read_directory_notes(Input *in, const char *directory) {
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char began[24] = {0};
    if (fgetxattr(fd, STATE_BEGAN_ATTRIBUTE, began, sizeof began - 1) > 0)
        parse_uint(began, INT64_MAX, &in->began_ns);

    AUTO_CLOSE int file = file_open_regular(fd, STATE_ABSENCES);
    AUTO(buffer_done) Buffer text = {0};
    if (file >= 0 && file_read_fd(file, ABSENCES_FILE_BYTES, &text) >= 0)
        in->absences = absences_parse(buffer_string(&text));
}

static int add_state_directory(Input *in, const char *directory) {
    read_directory_notes(in, directory);
    return history_add_directory(&in->history, directory);
}

int input_add_daemons_files(Input *in, int error, const Problem *why) {
    const char *socket = in->options->socket;
    char link[PATH_MAX], directory[PATH_MAX] = STATE_DEFAULT_DIRECTORY;
    snprintf(link, sizeof link, "%s" STATE_LINK_SUFFIX, socket);
    bool is_known = access(link, F_OK) == 0 ? realpath(link, directory) != NULL
                                            : text_equal(socket, PERFD_DEFAULT_SOCKET);
    if (!is_known || access(directory, R_OK) < 0)
        return log_error(error, "%s", why->text);
    log_warning("%s", why->text);
    log_warning("Using the snapshots in %s, which may lack the latest samples", directory);
    return add_state_directory(in, directory);
}

/* A flush may take a while, so perfd is given up on only if it answers nothing else either. */
static int flush(const char *socket, json_object **ret, Problem *problem) {
    AUTO(varlink_free_at) Varlink *v = NULL;
    int r = varlink_connect(socket, &v, problem), seconds = 0;
    if (r >= 0)
        r = varlink_send(v, PERFD_INTERFACE ".Flush", NULL, false, problem);
    while (r >= 0 && !varlink_poll(v, 1000) && (r = varlink_ping(socket, problem)) >= 0)
        if (++seconds == FLUSH_SECS_MAX)
            return problem_set(problem, -ETIMEDOUT, "perfd has not flushed for %d s", seconds);
    return r < 0 ? r : varlink_receive(v, ret, problem);
}

int input_add_daemon(Input *in) {
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = flush(in->options->socket, &reply, &problem);
    if (r < 0)
        return input_add_daemons_files(in, r, &problem);
    in->is_daemons = true;
    AUTO(buffer_done) Buffer name = {0};
    return add_state_directory(in, json_get_name(reply, "state_directory", &name));
}

static const HistoryFile *find_repeated(const Input *in, const HistoryFile *incident) {
    const History *h = &in->history;
    Window span = window_overlap(incident->span, in->window);
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++)
        if (window_length_ns(window_overlap(f->span, span)) && !text_equal(f->id, incident->id) &&
            text_equal(f->host, incident->host))
            return f;
    return NULL;
}

static void warn_of_repeats(const Input *in) {
    const History *h = &in->history;
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        const HistoryFile *other = history_file_is_incident(f) ? find_repeated(in, f) : NULL;
        if (other) {
            log_warning("%s overlaps %s, so some time counts twice. Open an incident by itself",
                        f->path, other->path);
            return;
        }
    }
}

int input_open(Input *in, const Options *o, Side *side) {
    in->options = o;
    in->window = side->window;
    in->selector = &side->selector;
    if (o->store.clickhouse)
        return fleet_query(in, side);
    for (size_t i = 0; i < side->arguments.count; i++) {
        int r = add_path(in, side->arguments.items[i]);
        if (r < 0)
            return r;
    }
    if (!in->history.with_incidents)
        warn_of_repeats(in);
    if (side->arguments.count == 1)
        read_directory_notes(in, side->arguments.items[0]);
    if (side->arguments.count)
        return in->history.file_count ? 0 : -ENOENT; /* each argument has said why */

    int r = input_add_daemon(in);
    uint64_t now_ns = clock_wall_ns();
    in->is_recent = in->window.since == WINDOW_ALL.since && in->window.until == WINDOW_ALL.until;
    if (in->is_recent)
        in->window =
            (Window){now_ns - MIN(now_ns, MAX(in->recent_ns ?: RECENT_NS, o->peak_ns)), now_ns};
    return r;
}

int input_open_files(Input *in, Options *o) {
    in->history.with_incidents = true;
    int r = input_open(in, o, &o->sides[0]);
    history_sort(&in->history);
    return r;
}

Window input_closed_window(const Input *input) {
    Window window = input->window, span = history_span(&input->history);
    /* Whole milliseconds, so that the window as it is printed selects the same samples again. */
    if (window_length_ns(span) && span.until < INT64_MAX) {
        span.since -= span.since % NS_PER_MS;
        span.until = MAX(span.until, roundup(span.until - 1, NS_PER_MS));
    }
    if (input->is_recent && window_meets(window, span))
        return window_overlap(window, span);
    if (input->is_daemons && window.since < span.until && window.until > clock_wall_ns())
        window.until = MIN(window.until, span.until);
    if (window.since == WINDOW_ALL.since)
        window.since = MIN(span.since, window.until);
    if (window.until == WINDOW_ALL.until)
        window.until = MAX(span.until, window.since);
    return window.since > INT64_MAX ? (Window){0, 0} : window;
}
