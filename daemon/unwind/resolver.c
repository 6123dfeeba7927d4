#include "daemon/unwind/resolver.h"

#include "common/base/clock.h"
#include "common/protocol/worker_resolve.h"

#define QUERIES_BYTES_MAX MIB /* that wait, for one process */

/* The first queries of one process, on their way to the worker and back. */
typedef struct QueryBatch {
    UserRequest request;
    Resolver *resolver;
    RuntimeProcess *process; /* NULL for a note to forget one */
    size_t queries_size;
    bool needs_files;
    uint64_t asked_ns;
} QueryBatch;

typedef struct OpenJob {
    Job job;
    Resolver *resolver;
    RuntimeProcess *process;
    Host *host;
    uint32_t pid;
    bool wants_perf_map;
    uint64_t companion_address;
    const char *companion_suffix;
    int memory_fd, perf_map_fd, companion_fd;
    uint64_t born_wall_ns;
} OpenJob;

static bool needs_files(const RuntimeProcess *p) {
    return runtime_drivers[p->id]->reads_memory || p->has_still_threads;
}

static uint64_t scope_of(const RuntimeProcess *p, const RuntimeQuery *query) {
    return query->kind == QUERY_CODE ? p->secret : p->serial;
}

CachedAnswer *resolver_find(Resolver *r, const RuntimeProcess *p, const RuntimeQuery *query) {
    return answers_find(&r->answers, scope_of(p, query), p->id, query);
}

static void list_as_waiting(Resolver *r, RuntimeProcess *p) {
    TAILQ_INSERT_TAIL(&r->waiting, p, link);
    sd_event_source_set_enabled(r->send, SD_EVENT_ONESHOT);
}

bool resolver_ask(Resolver *r, RuntimeProcess *p, const RuntimeQuery *query, Cursor payload) {
    CachedAnswer *known = resolver_find(r, p, query);
    if (known && known->is_asked)
        return true;
    if (r->is_closing || p->queries.size > QUERIES_BYTES_MAX ||
        !backoff_is_over(&p->backoff, clock_now_ns()))
        return false;
    if (!known) {
        if (!answers_put(&r->answers, scope_of(p, query),
                         known = answer_failure(p->id, query, -EAGAIN, 0)))
            return false;
        known->wire = (Cursor){0};
    }

    size_t size = p->queries.size;
    buffer_append(&p->queries, query, sizeof *query);
    buffer_uint(&p->queries, payload.size, sizeof(uint64_t));
    wire_append(&p->queries, payload.data, payload.size);
    if (p->queries.failed) {
        p->queries.size = size;
        return p->queries.failed = false;
    }
    known->is_asked = true;
    p->has_still_threads |= query->kind == QUERY_READ;
    if (!p->is_busy) {
        p->is_busy = true;
        process_ref(p->process);
        list_as_waiting(r, p);
    }
    return true;
}

static RuntimeQuery take_query(Cursor *queries) {
    RuntimeQuery query;
    cursor_read(queries, &query, sizeof query);
    wire_take(queries, cursor_u64(queries));
    return query;
}

/* Drops the first `size` bytes of the queries, and goes on with the rest. */
static void end_batch(Resolver *r, RuntimeProcess *p, size_t size) {
    p->batch_count++;
    p->queries.size -= size;
    if (p->queries.size && !r->is_closing) {
        memmove(p->queries.data, p->queries.data + size, p->queries.size);
        list_as_waiting(r, p);
    } else {
        buffer_done(&p->queries);
        p->is_busy = false;
        process_unref(p->process);
    }
    if (!r->is_closing)
        r->owner.answered(r->owner.userdata);
}

static void fail_all(Resolver *r, RuntimeProcess *p) {
    backoff_fail(&p->backoff);
    p->has_files = false;
    p->companion_address = 0;
    for (Cursor queries = cursor_make(p->queries.data, p->queries.size); cursor_left(&queries);) {
        RuntimeQuery query = take_query(&queries);
        answers_put(&r->answers, scope_of(p, &query), answer_failure(p->id, &query, -EIO, 0));
    }
    end_batch(r, p, p->queries.size);
}

/* What was read of a thread holds only if it has not run since its sample. */
static bool has_run_since(const QueryBatch *b, const RuntimeQuery *query) {
    Host *host = b->resolver->lookups->host;
    return query->kind == QUERY_READ &&
           host->read_progress(host, b->process->process->pid, query->words[0]) != query->words[1];
}

/* Returns the size of the queries that were answered. After an exec, what is read by path is the
 * next program's. */
static size_t keep_answers(const QueryBatch *b, Cursor reply, bool is_of_next_program) {
    RuntimeProcess *p = b->process;
    Cursor queries = cursor_make(p->queries.data, b->queries_size);
    while (cursor_left(&queries) && cursor_left(&reply)) {
        size_t answered = queries.position;
        RuntimeQuery query = take_query(&queries);
        CachedAnswer *a = answer_decode(p->id, &query, &reply);
        if (reply.failed) /* no answer at all, so it must not end a back-off */
            return answered;
        if (!a || (is_of_next_program && query.kind != QUERY_CODE) || has_run_since(b, &query)) {
            free(a);
            a = answer_failure(p->id, &query, -ESRCH, UINT64_MAX * is_of_next_program);
        }
        if (a) {
            a->answer.asked_ns = b->asked_ns;
            a->answer.until_ns = MAX(a->answer.until_ns, b->asked_ns);
        }
        answers_put(&b->resolver->answers, scope_of(p, &query), a);
    }
    return queries.position;
}

static void on_reply(UserRequest *request, Cursor reply) {
    AUTO_FREE QueryBatch *b = (QueryBatch *)request;
    Resolver *r = b->resolver;
    RuntimeProcess *p = b->process;
    for (size_t i = 0; i < request->fd_count; i++)
        close(request->fds[i]);
    buffer_done(&request->packet);
    if (!p)
        return;

    uint64_t flags = cursor_u64(&reply), companion_address = cursor_u64(&reply);
    bool is_gone = b->needs_files && (flags & RESOLVE_MEMORY_IS_GONE);
    if (is_gone)
        r->owner.catch_up(r->owner.userdata);
    size_t size =
        keep_answers(b, reply, is_gone && p->process->replaced_ns && r->lookups->host->is_live);
    /* A worker that has been started anew may ask for the files, and a query for a companion, but
     * each only once. */
    bool may_ask =
        flags & RESOLVE_WANTS_FILES ? p->has_files : companion_address && !p->companion_address;
    if (!size && !may_ask) {
        fail_all(r, p);
        return;
    }
    if (size || companion_address)
        p->companion_address = companion_address;
    p->has_files = b->needs_files && !(flags & RESOLVE_WANTS_FILES);
    p->backoff = (Backoff){0};
    end_batch(r, p, size);
}

static QueryBatch *batch_new(Resolver *r, uint32_t uid, const ResolveRequest *header) {
    QueryBatch *b = malloc(sizeof *b);
    if (!b)
        return NULL;
    *b = (QueryBatch){{uid, .done = on_reply}, r, .asked_ns = header->asked_ns};
    user_request_begin(&b->request, WORKER_RESOLVE);
    buffer_append(&b->request.packet, header, sizeof *header);
    return b;
}

/* `opened` is NULL if the worker is to use the files that it has. */
static void send_batch(Resolver *r, RuntimeProcess *p, OpenJob *opened) {
    const RuntimeDriver *driver = runtime_drivers[p->id];
    bool is_live = r->lookups->host->is_live;
    ResolveRequest header = {p->serial, p->id, is_live ? RESOLVE_IS_LIVE : 0, p->bias,
                             .asked_ns = clock_now_ns()};
    if (opened || !needs_files(p))
        header.flags |= RESOLVE_WAS_OPENED;
    if (p->companion_address)
        header.flags |= RESOLVE_SOUGHT_COMPANION;
    if (opened) {
        header.flags |= (opened->memory_fd < 0 ? 0 : RESOLVE_HAS_MEMORY) |
                        (opened->companion_fd < 0 ? 0 : RESOLVE_HAS_COMPANION) |
                        (opened->perf_map_fd < 0 ? 0 : RESOLVE_HAS_PERF_MAP);
        header.born_wall_ns = opened->born_wall_ns;
    }
    QueryBatch *b = batch_new(r, p->worker_uid = p->process->uid, &header);
    if (!b) {
        fail_all(r, p);
        return;
    }

    b->process = p;
    b->needs_files = needs_files(p);
    if (header.flags & RESOLVE_HAS_MEMORY)
        b->request.fds[b->request.fd_count++] = take_fd(&opened->memory_fd);
    if (header.flags & RESOLVE_HAS_PERF_MAP)
        b->request.fds[b->request.fd_count++] = take_fd(&opened->perf_map_fd);
    if (header.flags & RESOLVE_HAS_COMPANION)
        b->request.fds[b->request.fd_count++] = take_fd(&opened->companion_fd);
    Buffer *packet = &b->request.packet;
    wire_append(packet, p->layout, driver->layout_size);
    for (Cursor queries = cursor_make(p->queries.data, p->queries.size); cursor_left(&queries);) {
        take_query(&queries);
        if (packet->size + queries.position <= WORKER_PACKET_MAX)
            b->queries_size = queries.position;
    }
    buffer_append(packet, p->queries.data, b->queries_size);
    user_workers_submit(r->workers, &b->request);
}

static void open_run(Job *job) {
    OpenJob *j = (OpenJob *)job;
    Host *host = j->host;
    if (host->open_memory)
        j->memory_fd = host->open_memory(host, j->pid);
    if (j->wants_perf_map && host->open_jit_map)
        j->perf_map_fd = host->open_jit_map(host, j->pid);
    if (j->perf_map_fd >= 0 && !j->born_wall_ns && host->read_birth_wall_ns)
        j->born_wall_ns = host->read_birth_wall_ns(host, j->pid);
    if (j->companion_address && j->companion_suffix && host->open_companion)
        j->companion_fd =
            host->open_companion(host, j->pid, j->companion_address, j->companion_suffix);
}

static void close_opened(OpenJob *j) {
    close_at(&j->memory_fd);
    close_at(&j->perf_map_fd);
    close_at(&j->companion_fd);
}

static void open_done(Job *job, int result) {
    OpenJob *j = (OpenJob *)job;
    Resolver *r = j->resolver;
    RuntimeProcess *p = j->process;
    if (result < 0 && !r->is_closing && p->has_files) { /* only a companion is lacking */
        send_batch(r, p, NULL);
        return;
    }
    if (result < 0 || r->is_closing) {
        fail_all(r, p);
        return;
    }
    /* The descriptors may be those of the next program. */
    r->owner.catch_up(r->owner.userdata);
    if (p->process->replaced_ns && j->host->is_live)
        close_opened(j);
    send_batch(r, p, j);
}

static void open_release(Job *job) {
    close_opened((OpenJob *)job);
    free(job);
}

static void open_files(Resolver *r, RuntimeProcess *p) {
    const Process *process = p->process;
    Host *host = r->lookups->host;
    OpenJob *j = malloc(sizeof *j);
    if (j)
        *j = (OpenJob){
            .job = {.run = open_run,
                    .done = open_done,
                    .release = open_release,
                    .owner = lookups_owner(r->lookups, process->pid, process->parent_pid, 0)},
            .resolver = r,
            .process = p,
            .host = host,
            .pid = process->pid,
            .wants_perf_map = runtime_drivers[p->id]->reads_perf_map,
            .companion_address = p->companion_address,
            .companion_suffix = runtime_drivers[p->id]->companion_suffix,
            .companion_fd = -1,
            .memory_fd = -1,
            .perf_map_fd = -1,
            .born_wall_ns = host->is_live && process->started_ns
                                ? process->started_ns + clock_wall_offset_ns()
                                : 0,
        };
    if (!j || job_pool_submit(r->lookups->pool, &j->job) < 0) {
        free(j);
        fail_all(r, p);
    }
}

static int on_send(sd_event_source *source, void *userdata) {
    (void)source;
    Resolver *r = userdata;
    for (RuntimeProcess *p; (p = TAILQ_FIRST(&r->waiting));) {
        TAILQ_REMOVE(&r->waiting, p, link);
        p->has_files &= p->worker_uid == p->process->uid;
        if (needs_files(p) && (!p->has_files || p->companion_address))
            open_files(r, p);
        else
            send_batch(r, p, NULL);
    }
    return 0;
}

void resolver_forget(Resolver *r, RuntimeProcess *p) {
    if (r->is_closing || !needs_files(p) || !user_workers_have(r->workers, p->worker_uid))
        return;
    QueryBatch *b =
        batch_new(r, p->worker_uid, &(ResolveRequest){p->serial, .flags = RESOLVE_FORGET});
    if (b)
        user_workers_submit(r->workers, &b->request);
}

int resolver_init(Resolver *r, sd_event *loop, const Lookups *lookups, UserWorkers *workers,
                  ResolverOwner owner) {
    *r = (Resolver){owner, lookups, workers};
    TAILQ_INIT(&r->waiting);
    return sd_event_add_defer(loop, &r->send, on_send, r);
}

void resolver_close(Resolver *r) {
    r->is_closing = true;
    r->send = sd_event_source_disable_unref(r->send);
    for (RuntimeProcess *p; (p = TAILQ_FIRST(&r->waiting));) {
        TAILQ_REMOVE(&r->waiting, p, link);
        fail_all(r, p);
    }
}

void resolver_done(Resolver *r) {
    answers_done(&r->answers);
}
