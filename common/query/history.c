#include "common/query/history.h"

#include <fts.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/selector.h"

#define SUMS_SPEEDUP 128

static void history_file_done(HistoryFile *f) {
    if (f->owns_fd)
        close_at(&f->fd);
    free(f->path);
    free(f->host);
    free(f->labels);
}

void history_done(History *h) {
    for (size_t i = 0; i < h->file_count; i++)
        history_file_done(&h->files[i]);
    free(h->files);
    *h = (History){0};
}

static Window chunk_span(const ChunkInfo *info) {
    /* One of no length can still have counters. */
    Window span = {info->start_wall_ns, MAX(info->end_wall_ns, info->start_wall_ns + 1)};
    if (!info->sample_count && !info->extra_count)
        return span;
    return window_hull(span, (Window){info->first_wall_ns, info->last_wall_ns + 1});
}

/* Adds the snapshot at `*offset`, and sets that to the next one's, or 0. */
static int add_member(History *h, const char *path, int fd, bool thorough, uint64_t *offset,
                      Problem *problem) {
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    int r = snapshot_reader_new(fd, *offset, &reader, problem);
    if (r < 0)
        return r;

    struct stat st = {0};
    fstat(fd, &st);
    bool is_open = flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    SnapshotSummary summary = snapshot_reader_summary(reader, thorough);
    const Origin *origin = snapshot_reader_origin(reader);
    HistoryFile f = {
        .path = strdup(path),
        .fd = -1,
        .offset = *offset,
        .host = strdup(origin->host),
        .labels = strdup(origin->labels),
        .size = (summary.next_offset ?: (uint64_t)st.st_size) - *offset,
        .sample_count = summary.sample_count,
        .span = summary.chunk_count ? (Window){summary.first_wall_ns, summary.last_wall_ns + 1}
                                    : WINDOW_NONE,
        .clip = h->clip.until ? h->clip : WINDOW_ALL,
        .is_finished = summary.finished,
        .is_open = is_open,
    };
    if (!f.path || !f.host || !f.labels ||
        ARRAY_RESERVE(h->files, h->file_capacity, h->file_count + 1) < 0) {
        history_file_done(&f);
        return problem_set(problem, -ENOMEM, "Out of memory");
    }
    snprintf(f.id, sizeof f.id, "%s", snapshot_reader_id(reader));
    h->files[h->file_count++] = f;
    *offset = summary.next_offset;
    return 0;
}

/* The descriptor stays the caller's. */
static int add(History *h, const char *path, int fd, bool thorough, Problem *problem) {
    uint64_t offset = 0;
    int r = add_member(h, path, fd, thorough, &offset, problem);
    while (r >= 0 && offset)
        r = add_member(h, path, fd, true, &offset, problem);
    return r;
}

static int explain(int error, Problem *problem) {
    return problem_set(problem, error, "%s%s", strerror(-error),
                       error == -EACCES ? ". Run as root, or join the group that owns it" : "");
}

static int open_snapshot(const char *path, Problem *problem) {
    int fd = file_open_regular(AT_FDCWD, path);
    if (fd == -EBADF)
        return problem_set(problem, fd, "Not a regular file");
    return fd < 0 ? explain(fd, problem) : fd;
}

int history_file_open(const HistoryFile *f, int *fd, SnapshotReader **ret, Problem *problem) {
    *fd = f->fd < 0 ? open_snapshot(f->path, problem) : -1;
    return f->fd < 0 && *fd < 0 ? *fd
                                : snapshot_reader_new(MAX(*fd, f->fd), f->offset, ret, problem);
}

static int add_path(History *h, const char *path, bool thorough, Problem *problem) {
    AUTO_CLOSE int fd = open_snapshot(path, problem);
    return fd < 0 ? fd : add(h, path, fd, thorough, problem);
}

int history_add_file(History *h, const char *path) {
    Problem problem;
    int r = add_path(h, path, true, &problem);
    if (r != -ENODATA)
        return r < 0 ? log_error(r, "Cannot read %s: %s", path, problem.text) : 0;
    log_warning("%s: %s", path, problem.text);
    h->fault_count++;
    return 0;
}

int history_add_fd(History *h, const char *name, int fd) {
    AUTO_CLOSE int owned = fd;
    Problem problem;
    size_t first = h->file_count;
    int r = add(h, name, fd, true, &problem);
    if (r < 0)
        return log_error(r, "Cannot read %s: %s", name, problem.text);
    for (size_t i = first; i < h->file_count; i++)
        h->files[i].fd = fd;
    h->files[first].owns_fd = true;
    take_fd(&owned);
    return 0;
}

static int compare_entries(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool history_passes_over(const char *name, bool with_incidents) {
    return *name == '.' || text_equal(name, STATE_INDEXES) || text_equal(name, STATE_SUMS) ||
           text_equal(name, "lost+found") || (!with_incidents && text_equal(name, STATE_INCIDENTS));
}

static int add_entry(History *h, FTS *walk, FTSENT *entry) {
    bool is_top = entry->fts_level == FTS_ROOTLEVEL;
    Problem problem;
    int r = 0;
    if (entry->fts_info == FTS_D) {
        if (!is_top && history_passes_over(entry->fts_name, h->with_incidents))
            fts_set(walk, entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
               (is_top && entry->fts_info == FTS_NS)) {
        r = explain(-entry->fts_errno, &problem);
    } else if (entry->fts_info != FTS_DP && text_ends_with(entry->fts_name, SNAPSHOT_SUFFIX)) {
        r = add_path(h, entry->fts_path, false, &problem);
    }
    if (r == -ENOMEM || (r < 0 && is_top))
        return log_error(r, "Cannot read %s: %s", entry->fts_path, problem.text);
    if (r < 0 && r != -ENOENT) {
        log_warning("Leaving out %s: %s", entry->fts_path, problem.text);
        h->fault_count++;
    }
    return 0;
}

int history_add_directory(History *h, const char *path) {
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR | FTS_NOSTAT,
                         compare_entries);
    if (!walk)
        return log_errno(-errno, "Cannot read %s", path);
    int r = 0;
    for (FTSENT *entry; r >= 0 && (entry = fts_read(walk));)
        r = add_entry(h, walk, entry);
    fts_close(walk);
    return r;
}

static int compare_files(const void *left, const void *right) {
    const HistoryFile *a = left, *b = right;
    if (a->order_ns != b->order_ns)
        return a->order_ns < b->order_ns ? -1 : 1;
    int by_id = strcmp(a->id, b->id);
    if (by_id != 0)
        return by_id;
    return a->size != b->size ? (a->size > b->size ? -1 : 1) : strcmp(a->path, b->path);
}

void history_sort(History *h) {
    if (!h->file_count)
        return;
    for (size_t i = 0; i < h->file_count; i++)
        h->files[i].order_ns = 0;
    qsort(h->files, h->file_count, sizeof *h->files, compare_files);
    for (HistoryFile *f = h->files; f < h->files + h->file_count; f++)
        f->order_ns = f > h->files && text_equal(f[-1].id, f->id) ? f[-1].order_ns : f->span.since;
    qsort(h->files, h->file_count, sizeof *h->files, compare_files);
}

bool history_file_is_incident(const HistoryFile *f) {
    return strstr(f->path, "/" STATE_INCIDENTS "/") || text_after(f->path, STATE_INCIDENTS "/");
}

Window history_span(const History *h) {
    Window span = WINDOW_NONE;
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++)
        if (window_meets(f->span, f->clip))
            span = window_hull(span, window_overlap(f->span, f->clip));
    return span;
}

typedef struct ChunkMark {
    uint64_t number;
    bool is_given;
} ChunkMark;

typedef struct Reading {
    Window window;
    const Selector *hosts;
    ChunkVisitor *visit;
    void *userdata;
    const History *history;
    uint64_t bytes_done, bytes_wanted;
    const char *id; /* of the file that was read last */
    Table chunks;   /* of ChunkMark, for all copies of it */
    bool is_whole;  /* a copy was read to its end */
    const HistoryFile *unfinished;
    size_t unfinished_count;
} Reading;

static void reading_done(Reading *reading) {
    table_done(&reading->chunks);
}

/* A wait is stored where it ends. */
static Window with_earlier_waits(const Reading *reading, Window span) {
    if (reading->history->extras & EXTRA_WAITS)
        span.since -= MIN(span.since, WAIT_SPAN_MAX_NS);
    return span;
}

static bool is_wanted(const Reading *reading, const HistoryFile *f) {
    if (reading->hosts && *f->host && !selector_matches_host(reading->hosts, f->host, f->labels))
        return false;
    /* What a cut file has lost lies after its last good chunk, and deserves the warning. */
    Window span = f->span;
    if (!f->is_finished && !f->is_open) {
        if (!window_length_ns(span))
            return true;
        span.until += NS_PER_HOUR;
    }
    return window_meets(window_overlap(with_earlier_waits(reading, span), f->clip),
                        reading->window);
}

/* Returns 1 where the fault is the file's. */
static int read_chunk(Reading *reading, const HistoryFile *f, SnapshotReader *reader,
                      const ChunkInfo *info, Problem *problem) {
    Window wanted = window_widen(reading->window, reading->history->margin_ns);
    Chunk chunk = {.origin = snapshot_reader_origin(reader),
                   .window = window_overlap(wanted, f->clip),
                   .file = f};
    Window span = chunk_span(info);
    if (!window_meets(info->extra_count ? with_earlier_waits(reading, span) : span, chunk.window))
        return 0;
    uint32_t row;
    int r = table_intern(&reading->chunks, &(ChunkMark){info->number}, &row);
    if (r < 0 || ((ChunkMark *)table_row(&reading->chunks, row))->is_given)
        return MIN(r, 0);
    if (snapshot_reader_load(reader, &chunk.profile, &chunk.batch, problem) < 0)
        return 1;
    chunk.progress = (double)(reading->bytes_done + MIN(info->offset - f->offset, f->size)) /
                     (double)(reading->bytes_wanted + 1);
    ((ChunkMark *)table_row(&reading->chunks, row))->is_given = true;
    return MIN(reading->visit(reading->userdata, &chunk), 0);
}

/* Returns 1 if the file has a fault, and sets the problem to the first. */
static int read_file(Reading *reading, HistoryFile *f, Problem *problem) {
    AUTO_CLOSE int fd = -1;
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    if (history_file_open(f, &fd, &reader, problem) < 0)
        return 1;
    snapshot_reader_include(reader, reading->history->extras);
    snapshot_reader_name_with(reader, reading->history->namer);

    ChunkInfo info;
    int r;
    while ((r = snapshot_reader_next(reader, &info, f->is_damaged ? NULL : problem)) > 0 ||
           r == -EBADMSG) {
        r = r < 0 ? 1 : read_chunk(reading, f, reader, &info, f->is_damaged ? NULL : problem);
        if (r < 0)
            return r;
        f->is_damaged |= r;
    }
    return f->is_damaged || (r < 0 && !(r == -ENODATA && f->is_open));
}

static void warn(History *h, HistoryFile *f, const char *text) {
    if (!f->warned) {
        log_warning("%s: %s", f->path, text);
        h->fault_count++;
    }
    f->warned = true;
}

/* Copies of open files are usual where many hosts are gathered, so they share one warning. */
static void warn_of_unfinished(const Reading *reading) {
    char others[48] = "";
    if (reading->unfinished_count > 1)
        snprintf(others, sizeof others, " (and %zu more)", reading->unfinished_count - 1);
    if (reading->unfinished)
        log_warning("%s%s: " HISTORY_UNFINISHED "; its whole chunks are used",
                    reading->unfinished->path, others);
}

int history_read(History *h, Window window, const Selector *hosts, ChunkVisitor *visit,
                 void *userdata) {
    AUTO(reading_done) Reading reading = {window,
                                          hosts,
                                          visit,
                                          userdata,
                                          h,
                                          .chunks = TABLE_KEYED(ChunkMark, is_given),
                                          .bytes_wanted = history_bytes(h, window, hosts),
                                          .id = ""};
    history_sort(h);

    for (HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        if (!text_equal(f->id, reading.id)) {
            reading.id = f->id;
            table_done(&reading.chunks);
            reading.is_whole = false;
        }
        if (reading.is_whole || !is_wanted(&reading, f)) {
            reading.is_whole |= f->is_finished;
            continue;
        }
        Problem problem;
        f->is_damaged = false;
        int r = read_file(&reading, f, &problem);
        if (r < 0)
            return r;
        reading.bytes_done += f->size;
        reading.is_whole = r == 0;
        if (r > 0) {
            warn(h, f, problem.text);
        } else if (!f->is_finished && !f->is_open && !f->warned) {
            f->warned = true;
            if (!reading.unfinished_count++)
                reading.unfinished = f;
        }
    }
    warn_of_unfinished(&reading);
    return 0;
}

static uint64_t wanted_bytes(const History *h, const HistoryFile *f, Window window,
                             const Selector *hosts) {
    return is_wanted(&(Reading){.window = window, .hosts = hosts, .history = h}, f) ? f->size : 0;
}

uint64_t history_bytes(const History *h, Window window, const Selector *hosts) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < h->file_count; i++)
        bytes += wanted_bytes(h, &h->files[i], window, hosts);
    return bytes;
}

History history_range(const History *h, size_t start, size_t end) {
    return (History){.files = start < end ? &h->files[start] : NULL,
                     .file_count = end - start,
                     .extras = h->extras,
                     .namer = h->namer,
                     .margin_ns = h->margin_ns};
}

static uint64_t work_of(const History *h, size_t index, Window window, const Selector *hosts) {
    const HistoryFile *f = &h->files[index];
    return wanted_bytes(h, f, window, hosts) / (f->is_summed ? SUMS_SPEEDUP : 1);
}

void history_split(const History *h, Window window, const Selector *hosts, History *parts,
                   size_t count) {
    uint64_t all = 0, bytes = 0;
    for (size_t i = 0; i < h->file_count; i++)
        all += work_of(h, i, window, hosts);
    size_t end = 0;
    for (size_t part = 0; part < count; part++) {
        size_t start = end;
        uint64_t goal = part + 1 == count ? UINT64_MAX : all / count * (part + 1);
        /* Copies of a file stay together. */
        while (end < h->file_count &&
               (bytes < goal || (end > 0 && text_equal(h->files[end].id, h->files[end - 1].id))))
            bytes += work_of(h, end++, window, hosts);
        parts[part] = history_range(h, start, end);
    }
}

bool history_has_one_origin(const History *h, Window window, const Selector *hosts) {
    const HistoryFile *first = NULL;
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        if (!wanted_bytes(h, f, window, hosts))
            continue;
        first = first ? first : f;
        if (!text_equal(f->host, first->host) || !text_equal(f->labels, first->labels))
            return false;
    }
    return true;
}
