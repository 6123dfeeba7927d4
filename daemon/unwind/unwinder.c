#include "daemon/unwind/unwinder.h"

#include "common/base/clock.h"
#include "daemon/unwind/stream.h"

/* Each answer may lead to the next query, but a decoder must not keep a sample for ever. */
#define WALKS_MAX 1000

/* A sample that waits, with its own copy of all that it pointed to. */
typedef struct Waiting {
    struct Waiting *next;
    Unwinder *unwinder;
    UnwindStream *stream; /* NULL once it has left the queue while libunwind still has it */
    uint64_t serial;
    size_t size;
    SampleContext context;
    const Module *awaited;
    uint64_t awaited_batch; /* so that replies about other processes cost it no walk */
    LibunwindSteps *steps;
    unsigned walks;
    bool is_with_libunwind;
    RawSample sample;
    uint64_t data[];
} Waiting;

typedef struct Flush {
    struct Flush *next;
    Unwinder *unwinder;
    uint64_t serial; /* of the last sample that it waits for */
    sd_event_source *timer;
    void (*done)(void *userdata);
    void *userdata;
} Flush;

struct Unwinder {
    sd_event *loop;
    Tracker *tracker;
    UnwinderSettings settings;
    Modules modules;
    Walker *walker;
    UserWorkers *workers;
    Runtimes *runtimes;
    Waiting *first, **tail;
    uint64_t last_serial;
    Flush *flushes;
    UnwinderStats stats;
};

static void on_indexed(void *userdata) {
    unwinder_retry(userdata);
}

int unwinder_new(sd_event *loop, Tracker *tracker, Indexer *indexer, UserWorkers *workers,
                 Runtimes *runtimes, const UnwinderSettings *settings, Unwinder **ret) {
    Unwinder *u = malloc(sizeof *u);
    if (!u)
        return -ENOMEM;
    *u = (Unwinder){
        .loop = loop,
        .tracker = tracker,
        .workers = workers,
        .runtimes = runtimes,
        .modules = {.indexer = indexer, .progress = on_indexed, .userdata = u},
        .tail = &u->first,
    };
    int r = walker_new(tracker, runtimes, &u->walker);
    if (r < 0) {
        unwinder_free(u);
        return r;
    }
    unwinder_configure(u, settings);
    *ret = u;
    return 0;
}

void unwinder_configure(Unwinder *u, const UnwinderSettings *settings) {
    u->settings = *settings;
    u->walker->frames_max = MIN(settings->frames_max, PROFILE_DEPTH_MAX);
    u->walker->kernel_frames = settings->kernel_frames;
}

static void waiting_free(Waiting *w) {
    sample_context_done(&w->context);
    free(w->steps);
    free(w);
}

static void dequeue(Unwinder *u, Waiting **link) {
    Waiting *w = *link;
    *link = w->next;
    if (!w->next)
        u->tail = link;
    w->stream->stats.waiting--;
    u->stats.waiting -= !w->stream->sink.is_background;
    u->stats.waiting_bytes -= w->size;
    w->stream = NULL;
    if (!w->is_with_libunwind)
        waiting_free(w);
}

static void flush_free(Unwinder *u, Flush *f) {
    Flush **link = &u->flushes;
    while (*link != f)
        link = &(*link)->next;
    *link = f->next;
    sd_event_source_disable_unref(f->timer);
    free(f);
}

void unwinder_free(Unwinder *u) {
    if (!u)
        return;
    while (u->first)
        dequeue(u, &u->first);
    while (u->flushes)
        flush_free(u, u->flushes);
    modules_done(&u->modules);
    walker_free(u->walker);
    free(u);
}

static void release_flushes(const Unwinder *u) {
    for (const Flush *f = u->flushes; f; f = f->next)
        if (!u->first || u->first->serial > f->serial)
            sd_event_source_set_time(f->timer, 0);
}

int unwinder_stream_new(Unwinder *u, const UnwindSink *sink, UnwindStream **ret) {
    AUTO_FREE UnwindStream *s = calloc(1, sizeof *s);
    if (!s || namer_new(sink->profile, u->tracker, &s->namer) < 0)
        return -ENOMEM;
    s->unwinder = u;
    s->sink = *sink;
    *ret = TAKE(s);
    return 0;
}

void unwinder_stream_free(UnwindStream *s) {
    if (!s)
        return;
    Unwinder *u = s->unwinder;
    for (Waiting **link = &u->first; *link;) {
        if ((*link)->stream == s)
            dequeue(u, link);
        else
            link = &(*link)->next;
    }
    release_flushes(u);
    namer_free(s->namer);
    join_cache_done(&s->joins);
    troubles_done(&s->troubles);
    free(s);
}

static void emit(UnwindStream *s, const RawSample *sample, const SampleContext *context,
                 Walk *walk) {
    const Unwinder *u = s->unwinder;
    if (walk->end == STACK_NO_MAPPING && mappings_are_pending(context->mappings))
        walk->end = STACK_NOT_INDEXED;
    if (tracker_context_is_excluded(u->tracker, context))
        s->stats.excluded++;
    else
        unwind_stream_emit(s, sample, context, walk, u->settings.join);
}

static void on_libunwind_step(void *userdata, StepResult result, const Registers *registers) {
    Waiting *w = userdata;
    w->is_with_libunwind = false;
    if (!w->stream) {
        waiting_free(w);
        return;
    }
    w->steps->steps[w->steps->count].result = result;
    if (result == STEP_OK)
        w->steps->steps[w->steps->count].registers = *registers;
    w->steps->count++;
    unwinder_retry(w->unwinder);
}

/* Asks for what the walk lacks. False if it is not to be had. */
static bool await(Unwinder *u, Waiting *w, const Walk *walk) {
    w->awaited = walk->awaited;
    w->awaited_batch = runtimes_awaited_batch(w->context.process);
    if (walk->awaited)
        module_hurry(walk->awaited);
    if (walk->status != WALK_NEEDS_LIBUNWIND)
        return walk->status == WALK_WAITS && (walk->awaited || w->walks++ < WALKS_MAX);

    if (!w->steps) {
        if (!(w->steps = calloc(1, sizeof *w->steps)))
            return false;
        /* The request has another copy of the stack. */
        w->size += sizeof *w->steps + w->sample.stack.size;
        u->stats.waiting_bytes += sizeof *w->steps + w->sample.stack.size;
    }
    w->is_with_libunwind =
        libunwind_submit(u->workers, &walk->libunwind, on_libunwind_step, w) >= 0;
    u->stats.libunwind_frames += w->is_with_libunwind && !w->stream->sink.is_background;
    return w->is_with_libunwind;
}

static const void *keep(uint8_t **space, const void *data, size_t size) {
    if (size == 0)
        return NULL;
    *space += roundup(size, sizeof(uint64_t));
    return memcpy(*space - roundup(size, sizeof(uint64_t)), data, size);
}

/* Takes over the context's references, unless it returns NULL. */
static Waiting *enqueue(UnwindStream *s, const RawSample *sample, SampleContext *context) {
    Unwinder *u = s->unwinder;
    size_t kernel_size = sample->kernel_chain.count * sizeof(uint64_t);
    size_t user_size = sample->user_chain.count * sizeof(uint64_t);
    size_t still_size = sample->still ? sizeof *sample->still : 0;
    size_t size = sizeof(Waiting) + kernel_size + user_size + still_size + sample->stack.size +
                  sample->items_size + 2 * sizeof(uint64_t);
    uint64_t room =
        u->settings.queue_bytes / 4 * (s->sink.is_background ? 1 : 4 - s->sink.is_guest);
    Waiting *w = u->stats.waiting_bytes + size <= room ? malloc(size) : NULL;
    if (!w)
        return NULL;
    *w = (Waiting){.unwinder = u,
                   .stream = s,
                   .serial = ++u->last_serial,
                   .size = size,
                   .context = *context,
                   .sample = *sample};
    *context = (SampleContext){0};
    uint8_t *space = (uint8_t *)w->data;
    w->sample.kernel_chain.addresses = keep(&space, sample->kernel_chain.addresses, kernel_size);
    w->sample.user_chain.addresses = keep(&space, sample->user_chain.addresses, user_size);
    w->sample.still = keep(&space, sample->still, still_size);
    w->sample.stack.data = keep(&space, sample->stack.data, sample->stack.size);
    w->sample.items = keep(&space, sample->items, sample->items_size);

    *u->tail = w;
    u->tail = &w->next;
    s->stats.waiting++;
    u->stats.waiting += !s->sink.is_background;
    u->stats.waiting_bytes += size;
    return w;
}

void unwinder_add(UnwindStream *s, const RawSample *sample) {
    Unwinder *u = s->unwinder;
    AUTO(sample_context_done) SampleContext context = {0};
    if (tracker_context(u->tracker, sample, &context) < 0) {
        s->sink.lost(s->sink.userdata);
        return;
    }
    runtimes_add_sample(u->runtimes, sample, context.process);
    bool is_ready = tracker_context_is_ready(u->tracker, &context);
    if (is_ready && tracker_context_is_excluded(u->tracker, &context)) {
        s->stats.excluded++;
        return;
    }

    Walk *walk = walker_walk(u->walker, sample, &context, NULL);
    Waiting **link = u->tail;
    Waiting *w = is_ready && walk->status == WALK_DONE ? NULL : enqueue(s, sample, &context);
    if (!w) {
        emit(s, sample, &context, walk);
    } else if (is_ready && !await(u, w, walk)) {
        emit(s, &w->sample, &w->context, walk);
        dequeue(u, link);
    }
}

static bool try_finish(Unwinder *u, Waiting *w) {
    if (w->is_with_libunwind || (w->awaited && w->awaited->request) ||
        (w->awaited_batch && w->awaited_batch == runtimes_awaited_batch(w->context.process)) ||
        !tracker_context_is_ready(u->tracker, &w->context))
        return false;
    tracker_review_exec(u->tracker, &w->sample, &w->context);
    Walk *walk = walker_walk(u->walker, &w->sample, &w->context, w->steps);
    if (await(u, w, walk))
        return false;
    emit(w->stream, &w->sample, &w->context, walk);
    return true;
}

void unwinder_retry(Unwinder *u) {
    runtimes_retry(u->runtimes);
    for (Waiting **link = &u->first; *link;) {
        if (try_finish(u, *link))
            dequeue(u, link);
        else
            link = &(*link)->next;
    }
    release_flushes(u);
}

void unwinder_file_opened(Unwinder *u, BinaryFile *file) {
    modules_add(&u->modules, file);
    walker_fit(u->walker, tracker_stats(u->tracker).files);
}

static int on_flush_due(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    Flush flush = *(Flush *)userdata;
    Unwinder *u = flush.unwinder;
    flush_free(u, userdata);
    for (Waiting *w; (w = u->first) && w->serial <= flush.serial; dequeue(u, &u->first))
        emit(w->stream, &w->sample, &w->context,
             walker_walk(u->walker, &w->sample, &w->context, w->steps));
    release_flushes(u);
    flush.done(flush.userdata);
    return 0;
}

int unwinder_flush(Unwinder *u, uint64_t timeout_ns, void (*done)(void *userdata), void *userdata) {
    AUTO_FREE Flush *f = malloc(sizeof *f);
    if (!f)
        return -ENOMEM;
    *f = (Flush){.next = u->flushes,
                 .unwinder = u,
                 .serial = u->last_serial,
                 .done = done,
                 .userdata = userdata};
    uint64_t due_ns = u->first ? clock_now_ns() + timeout_ns : 0;
    int r = sd_event_add_time(u->loop, &f->timer, CLOCK_MONOTONIC, due_ns / NS_PER_US, 1,
                              on_flush_due, f);
    if (r < 0)
        return r;
    u->flushes = TAKE(f);
    return 0;
}

void unwinder_cancel_flush(Unwinder *u, void *userdata) {
    for (Flush *f = u->flushes, *next; f; f = next) {
        next = f->next;
        if (f->userdata == userdata)
            flush_free(u, f);
    }
}

uint64_t unwinder_oldest_waiting_ns(const Unwinder *u) {
    const Waiting *w = u->stats.waiting ? u->first : NULL;
    while (w && w->stream->sink.is_background)
        w = w->next;
    return w ? w->sample.time_ns : UINT64_MAX;
}

void unwinder_trim(Unwinder *u) {
    runtimes_trim(u->runtimes);
    modules_release_pages(&u->modules);
}

UnwinderStats unwinder_stats(const Unwinder *u) {
    return u->stats;
}
