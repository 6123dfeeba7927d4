#include "common/query/scan.h"

#include <pthread.h>

#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/abridge.h"
#include "common/query/condense.h"
#include "common/query/levels.h"
#include "common/query/merge.h"
#include "common/query/projector.h"

#define THREADS_MAX 4              /* each has a segment and a result in memory */
#define BYTES_PER_THREAD (2 * MIB) /* for less, a thread is not worth its start */
#define PARTS_BYTES_MAX (96 * MIB) /* of all threads, before they are abridged */

#define FILE_MARGIN_NS NS_PER_DAY /* beyond the window, of a file that is summed whole */

typedef struct Scanning {
    const Scan *scan;
    const History *history;
    Window window;   /* that is read */
    size_t *leaders; /* see sums_file_find */
    bool has_sums;
    size_t part_bytes_max;
    pthread_mutex_t lock; /* for the filter and the result */
    Result result;
    bool is_abridged;
} Scanning;

typedef struct Reader {
    Scanning *scanning;
    History history;   /* a range of the whole one's files */
    Selector selector; /* shares its terms, and has its own memo */
    Query query;
    Aggregator *aggregator; /* or NULL */
    const char *file_id;    /* that it sums, in a scan by file */
    Result kept;            /* the files and the stored sums so far, in order */
    Projector kept_stacks;
    size_t done_count, busy_count; /* of the files of its range */
    bool is_caller, has_thread;
    pthread_t thread;
    int error;
} Reader;

static unsigned classify_locked(void *userdata, const Profile *profile, FunctionId function) {
    Scanning *s = userdata;
    const StackFilter *filter = &s->scan->query.filter;
    pthread_mutex_lock(&s->lock);
    unsigned flags = filter->classify(filter->userdata, profile, function);
    pthread_mutex_unlock(&s->lock);
    return flags;
}

/* May take the part. */
static int join(Result *result, Result *part) {
    if (!part->profile)
        return 0;
    if (result->profile)
        return result_merge(result, part);
    *result = *part;
    *part = (Result){0};
    return 0;
}

static int hand_over(Reader *reader, bool abridge) {
    Scanning *s = reader->scanning;
    AUTO(result_done) Result part = {0};
    int r = reader->aggregator ? aggregator_take_part(reader->aggregator, &part) : 0;
    if (r >= 0 && abridge && part.profile)
        r = s->scan->abridge(&part);
    if (r < 0)
        return r;
    pthread_mutex_lock(&s->lock);
    s->is_abridged |= abridge;
    r = join(&s->result, &part);
    pthread_mutex_unlock(&s->lock);
    return r;
}

static int keep(Reader *reader, const Result *part) {
    int r = reader->kept.profile ? 0 : query_start_result(&reader->query, &reader->kept);
    return r < 0 ? r : result_merge_again(&reader->kept, part, &reader->kept_stacks);
}

static int keep_abridged(Reader *reader) {
    if (!reader->aggregator)
        return 0;
    AUTO(result_done) Result part = {0};
    int r = aggregator_take_part(reader->aggregator, &part);
    aggregator_free(TAKE(reader->aggregator));
    reader->file_id = NULL;
    if (r >= 0)
        r = reader->scanning->scan->abridge(&part);
    return r < 0 ? r : keep(reader, &part);
}

/* A wait is stored where it ends. */
static Window span_with_waits(Window span) {
    return (Window){span.since - MIN(span.since, WAIT_SPAN_MAX_NS), span.until};
}

static int start_file(Reader *reader, const Chunk *chunk) {
    Query query = reader->query;
    query.window = window_overlap(span_with_waits(chunk->file->span), chunk->window);
    query.slice_limit = UINT32_MAX;
    query.sample_count = chunk->file->sample_count + chunk->file->size / 8;
    int r = keep_abridged(reader);
    if (r >= 0)
        r = aggregator_new(&query, &reader->aggregator);
    reader->file_id = r < 0 ? NULL : chunk->file->id;
    return r;
}

static int visit_chunk(void *userdata, const Chunk *chunk) {
    Reader *reader = userdata;
    const Scanning *s = reader->scanning;
    if (reader->is_caller && s->scan->progress)
        s->scan->progress(
            ((double)reader->done_count + chunk->progress * (double)reader->busy_count) /
            (double)reader->history.file_count);
    int r = 0;
    if (s->scan->by_file && !(reader->file_id && text_equal(reader->file_id, chunk->file->id)))
        r = start_file(reader, chunk);
    else if (!reader->aggregator)
        r = aggregator_new(&reader->query, &reader->aggregator);
    if (r >= 0)
        r = aggregator_add(reader->aggregator, chunk);
    if (r >= 0 && s->scan->abridge && !s->scan->by_file &&
        (aggregator_bytes(reader->aggregator) > s->part_bytes_max ||
         aggregator_has_many_tasks(reader->aggregator)))
        r = hand_over(reader, true);
    return r;
}

static int read_files(Reader *reader, const HistoryFile *files, size_t count) {
    const Scanning *s = reader->scanning;
    size_t start = files - s->history->files;
    History range = history_range(s->history, start, start + count);
    int r = history_read(&range, s->window, reader->query.selector, visit_chunk, reader);
    return r < 0 || !s->scan->by_file ? r : keep_abridged(reader);
}

/* Functions that get a name only now would have been summed in another way. */
static int read_stored(const Scanning *s, size_t leader, Result *ret) {
    int r = sums_file_read(s->history, s->leaders, leader, s->scan->sums, ret);
    FunctionNamer *namer = s->history->namer;
    if (r >= 0 && namer && namer->name && profile_name_functions(ret->profile, namer, 0) != 0)
        return -ESTALE;
    return r;
}

static int read_summed(Reader *reader, size_t leader) {
    const Scanning *s = reader->scanning;
    AUTO(result_done) Result part = {0};
    int r = read_stored(s, leader, &part);
    if (r >= 0)
        return keep(reader, &part);
    log_debug("Not using the sums of %s: %s", s->history->files[leader].path, strerror(-r));
    r = 0;
    for (size_t start = leader, end; r >= 0 && start < s->history->file_count; start = end + 1) {
        for (end = start; end < s->history->file_count && s->leaders[end] == leader + 1;)
            end++;
        if (end > start)
            r = read_files(reader, &s->history->files[start], end - start);
    }
    return r;
}

static void *read_part(void *userdata) {
    Reader *reader = userdata;
    Scanning *s = reader->scanning;
    reader->query = s->scan->query;
    reader->query.selector = &reader->selector;
    if (reader->query.filter.classify) {
        reader->query.filter.classify = classify_locked;
        reader->query.filter.userdata = s;
    }
    const History *own = &reader->history;
    size_t first = own->file_count ? own->files - s->history->files : 0;
    for (size_t start = 0, end = 0; reader->error >= 0 && start < own->file_count; start = end) {
        size_t leader = s->leaders[first + start];
        while (++end < own->file_count && !leader && !s->leaders[first + end])
            continue;
        reader->done_count = start;
        reader->busy_count = end - start;
        if (!leader)
            reader->error = read_files(reader, &own->files[start], end - start);
        else if (leader == first + start + 1)
            reader->error = read_summed(reader, leader - 1);
    }
    if (reader->error >= 0 && s->has_sums)
        reader->error = keep_abridged(reader);
    projector_done(&reader->kept_stacks);
    return NULL;
}

static size_t count_threads(History *h, const Query *query) {
    cpu_set_t cpus;
    if ((query->detail & DETAIL_SAMPLES) || sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return 1;
    size_t worthwhile = history_bytes(h, query->window, query->selector) / BYTES_PER_THREAD;
    return MAX(MIN(MIN(worthwhile, THREADS_MAX), (size_t)CPU_COUNT(&cpus)), 1);
}

/* Sorts the files, and chooses what is read of them. */
static int plan(Scanning *s, History *h) {
    const Scan *scan = s->scan;
    s->window = scan->query.window;
    if (scan->query.detail & DETAIL_LEVELS)
        s->window.since -= MIN(s->window.since, LEVEL_LASTS_NS);
    h->margin_ns = scan->by_file ? FILE_MARGIN_NS : 0;
    history_sort(h);
    for (size_t i = 0; i < h->file_count; i++)
        h->files[i].is_summed = false;
    s->leaders = calloc(h->file_count + 1, sizeof *s->leaders);
    if (!s->leaders)
        return -ENOMEM;
    if (scan->sums)
        sums_file_find(h, s->window, s->leaders);
    for (size_t i = 0; i < h->file_count; i++)
        s->has_sums |= h->files[i].is_summed;
    return 0;
}

int scan_history(History *h, const Scan *scan, Result *ret) {
    const Query *query = &scan->query;
    size_t count = count_threads(h, query);
    Scanning s = {scan, h, .part_bytes_max = PARTS_BYTES_MAX / count,
                  .lock = PTHREAD_MUTEX_INITIALIZER};
    if (plan(&s, h) < 0)
        return -ENOMEM;
    History parts[THREADS_MAX];
    history_split(h, s.window, query->selector, parts, count);

    Reader readers[THREADS_MAX];
    for (size_t i = 0; i < count; i++) {
        Reader *reader = &readers[i];
        *reader = (Reader){&s, parts[i], query->selector ? *query->selector : (Selector){0},
                           .is_caller = i == 0};
        reader->selector.memo = NULL;
        reader->has_thread = i > 0 && pthread_create(&reader->thread, NULL, read_part, reader) == 0;
    }
    for (size_t i = 0; i < count; i++) {
        if (readers[i].has_thread)
            pthread_join(readers[i].thread, NULL);
        else
            read_part(&readers[i]);
    }

    /* In order, so that the result is the one that a single thread would give. */
    int r = 0;
    for (Reader *reader = readers; reader < readers + count; reader++) {
        if (r >= 0)
            r = reader->error < 0 ? reader->error : join(&s.result, &reader->kept);
        if (r >= 0)
            r = hand_over(reader, s.is_abridged);
        result_done(&reader->kept);
        aggregator_free(reader->aggregator);
        selector_forget(&reader->selector);
    }
    free(s.leaders);
    h->margin_ns = 0;
    if (r >= 0 && !s.result.profile)
        r = query_start_result(query, &s.result);
    if (r >= 0)
        r = result_ensure_event(&s.result, query->event);
    if (r < 0)
        result_done(&s.result);
    else
        *ret = s.result;
    return r;
}

Scan scan_of_sums(SumsKind kind) {
    Query query = {.detail = DETAIL_STACKS | DETAIL_PROCESS, .by_minutes = true};
    if (kind == SUMS_OF_REPORT) {
        query.by_unit = true;
        return (Scan){query, .abridge = abridge, .sums = kind};
    }
    query.detail |= DETAIL_TICKS | DETAIL_LINES | DETAIL_PID | DETAIL_CGROUP | DETAIL_LEVELS;
    return (Scan){query, .abridge = condense, .by_file = true, .sums = kind};
}

static int sum_up(History *h, SumsKind kind, Result *ret) {
    Scan scan = scan_of_sums(kind);
    scan.sums = SUMS_NONE;
    scan.by_file = true;
    scan.query.window = span_with_waits(history_span(h));
    scan.query.slice_limit = UINT32_MAX;
    h->extras = kind == SUMS_OF_CHANGES ? EXTRA_WAITS | EXTRA_MEMORY : 0;
    int r =
        window_length_ns(scan.query.window) > FILE_MARGIN_NS ? -E2BIG : scan_history(h, &scan, ret);
    for (size_t i = 0; r >= 0 && i < h->file_count; i++)
        r = h->files[i].warned ? -EBADMSG : 0;
    return r;
}

int scan_make_sums(const int *fds, size_t count, int output) {
    AUTO(history_done) History all = {0};
    for (size_t i = 0; i < count; i++)
        history_add_fd(&all, "a snapshot", fds[i]);
    history_sort(&all);
    HistoryFile files[SUMS_SNAPSHOTS_MAX];
    History finished = {.files = files};
    for (size_t i = 0; i < all.file_count && finished.file_count < SUMS_SNAPSHOTS_MAX; i++)
        if (all.files[i].is_finished && window_length_ns(all.files[i].span))
            files[finished.file_count++] = all.files[i];

    Result results[SUMS_KIND_COUNT] = {0};
    int r = finished.file_count ? 0 : -ENODATA;
    for (SumsKind kind = SUMS_OF_REPORT; r >= 0 && kind < SUMS_KIND_COUNT; kind++)
        r = sum_up(&finished, kind, &results[kind]);
    if (r >= 0)
        r = sums_file_write(output, &finished, results);
    for (SumsKind kind = 0; kind < SUMS_KIND_COUNT; kind++)
        result_done(&results[kind]);
    return r;
}
