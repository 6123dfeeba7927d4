#include "common/query/scan.h"

#include <pthread.h>

#include "common/query/merge.h"

#define THREADS_MAX 4              /* each has a segment and a result in memory */
#define BYTES_PER_THREAD (2 * MIB) /* for less, a thread is not worth its start */
#define PARTS_BYTES_MAX (96 * MIB) /* of all threads, before they are abridged */

typedef struct Scanning {
    const Scan *scan;
    size_t part_bytes_max;
    pthread_mutex_t lock; /* for the filter and the result */
    Result result;
    bool is_abridged;
} Scanning;

typedef struct Reader {
    Scanning *scanning;
    History history;   /* a range of the whole one's files */
    Selector selector; /* shares its terms, and has its own memo */
    Aggregator *aggregator;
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

static int hand_over(Reader *reader, bool abridge) {
    Scanning *s = reader->scanning;
    AUTO(result_done) Result part = {0};
    int r = aggregator_take_part(reader->aggregator, &part);
    if (r >= 0 && abridge)
        r = s->scan->abridge(&part);
    if (r < 0)
        return r;
    pthread_mutex_lock(&s->lock);
    s->is_abridged |= abridge;
    if (s->result.profile) {
        r = result_merge(&s->result, &part);
    } else {
        s->result = part;
        part = (Result){0};
    }
    pthread_mutex_unlock(&s->lock);
    return r;
}

static int visit_chunk(void *userdata, const Chunk *chunk) {
    Reader *reader = userdata;
    const Scanning *s = reader->scanning;
    if (reader->is_caller && s->scan->progress)
        s->scan->progress(chunk->progress);
    int r = aggregator_add(reader->aggregator, chunk);
    if (r >= 0 && s->scan->abridge && aggregator_bytes(reader->aggregator) > s->part_bytes_max)
        r = hand_over(reader, true);
    return r;
}

static void *read_part(void *userdata) {
    Reader *reader = userdata;
    Query query = reader->scanning->scan->query;
    query.selector = &reader->selector;
    if (query.filter.classify) {
        query.filter.classify = classify_locked;
        query.filter.userdata = reader->scanning;
    }
    reader->error = aggregator_new(&query, &reader->aggregator);
    if (reader->error >= 0)
        reader->error =
            history_read(&reader->history, query.window, query.selector, visit_chunk, reader);
    return NULL;
}

static size_t count_threads(History *h, const Query *query) {
    cpu_set_t cpus;
    if ((query->detail & DETAIL_SAMPLES) || sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return 1;
    size_t worthwhile = history_bytes(h, query->window, query->selector) / BYTES_PER_THREAD;
    return MAX(MIN(MIN(worthwhile, THREADS_MAX), (size_t)CPU_COUNT(&cpus)), 1);
}

int scan_history(History *h, const Scan *scan, Result *ret) {
    const Query *query = &scan->query;
    size_t count = count_threads(h, query);
    Scanning s = {scan, PARTS_BYTES_MAX / count, .lock = PTHREAD_MUTEX_INITIALIZER};
    History parts[THREADS_MAX];
    history_split(h, query->window, query->selector, parts, count);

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
            r = reader->error < 0 ? reader->error : hand_over(reader, s.is_abridged);
        aggregator_free(reader->aggregator);
        selector_forget(&reader->selector);
    }
    if (r >= 0)
        r = result_ensure_event(&s.result, query->event);
    if (r < 0)
        result_done(&s.result);
    else
        *ret = s.result;
    return r;
}
