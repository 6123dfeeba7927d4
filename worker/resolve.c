#include "worker/resolve.h"

#include "common/protocol/worker.h"
#include "common/protocol/worker_resolve.h"
#include "runtime/decoder.h"

#define TARGETS_MAX 256

typedef struct Slot {
    uint64_t process; /* 0 while it is free */
    uint64_t used_ns;
    RuntimeId runtime;
    Target target;
} Slot;

static Slot slots[TARGETS_MAX];
static uint64_t batch_count;

static void slot_clear(Slot *slot) {
    if (slot->process) {
        close_at(&slot->target.memory_fd);
        close_at(&slot->target.perf_map_fd);
        if (slot->target.state)
            runtime_decoders[slot->runtime]->free_state(slot->target.state);
    }
    *slot = (Slot){.target = {.memory_fd = -1, .perf_map_fd = -1, .companion_fd = -1}};
}

/* The process's own, or else the one that has been unused longest. */
static Slot *find_slot(uint64_t process) {
    Slot *oldest = slots;
    for (Slot *slot = slots; slot < slots + TARGETS_MAX; slot++) {
        if (slot->process == process)
            return slot;
        oldest = slot->used_ns < oldest->used_ns ? slot : oldest;
    }
    return oldest;
}

/* The first descriptor of a process's memory stays: it can never show a later program's. */
static void take_files(Target *t, uint32_t flags, const int *fds, size_t fd_count) {
    t->companion_address = 0;
    t->has_sought_companion = flags & RESOLVE_SOUGHT_COMPANION;
    if (fd_count && (flags & RESOLVE_HAS_COMPANION))
        t->companion_fd = fds[--fd_count];
    for (size_t i = 0; i < fd_count; i++) {
        bool is_memory = i == 0 && (flags & RESOLVE_HAS_MEMORY);
        int *place = is_memory ? &t->memory_fd : &t->perf_map_fd;
        AUTO_CLOSE int spare = is_memory && *place >= 0 ? fds[i] : *place;
        *place = spare == fds[i] ? *place : fds[i];
    }
}

static int read_thread(const Slot *slot, Cursor payload, Reply *reply) {
    ReadRequest request;
    cursor_read(&payload, &request, sizeof request);
    const RuntimeDecoder *decoder = runtime_decoders[slot->runtime];
    if (payload.failed || !decoder->read)
        return -EOPNOTSUPP;
    ReaderProcess process = {request.secret, slot->target.bias, .runtime = slot->runtime};
    memcpy(process.layout, slot->target.layout,
           MIN(runtime_drivers[slot->runtime]->layout_size, sizeof process.layout));
    decoder->read(slot->target.memory_fd, &process, &request.thread, &reply->data);
    return 0;
}

/* Returns false if it does not fit, or needs a companion. */
static bool answer(Slot *slot, const RuntimeQuery *query, Cursor payload, Buffer *out) {
    static Reply reply;
    Target *t = &slot->target;
    reply = (Reply){0, t->is_live ? t->asked_ns : UINT64_MAX, reply.data, reply.frames};
    buffer_clear(&reply.data);
    buffer_clear(&reply.frames);

    const RuntimeDecoder *decoder = runtime_decoders[slot->runtime];
    int r = query->kind == QUERY_READ ? read_thread(slot, payload, &reply)
            : decoder->resolve        ? decoder->resolve(t, query, payload, &reply)
                                      : -EOPNOTSUPP;
    close_at(&t->companion_fd);
    t->has_sought_companion = false;
    if (t->companion_address)
        return false;

    WireAnswer wire = {
        r, reply.data.size, reply.frames.size, reply.frame_count, reply.since_ns, reply.until_ns};
    size_t size = sizeof wire + wire_padded(reply.data.size) + wire_padded(reply.frames.size);
    if (reply.data.failed || reply.frames.failed || reply.data.size > ANSWER_DATA_MAX ||
        reply.frame_count > ANSWER_FRAMES_MAX || size > WORKER_PACKET_MAX - sizeof(ResolveReply))
        wire = (WireAnswer){.error = -E2BIG, .until_ns = reply.until_ns};
    else if (out->size + size > WORKER_PACKET_MAX)
        return false;
    if (out->size + sizeof wire > WORKER_PACKET_MAX)
        return false;
    buffer_append(out, &wire, sizeof wire);
    wire_append(out, reply.data.data, wire.data_size);
    wire_append(out, reply.frames.data, wire.frames_size);
    return true;
}

static uint64_t answer_all(Slot *slot, Cursor *queries, Buffer *out) {
    RuntimeQuery query;
    for (bool fits = true; fits && cursor_left(queries);) {
        cursor_read(queries, &query, sizeof query);
        Cursor payload = wire_take(queries, cursor_u64(queries));
        fits = !queries->failed && answer(slot, &query, payload, out);
    }
    /* Memory that is there, but not mapped, gives an error. */
    const Target *t = &slot->target;
    bool is_gone = t->memory_fd < 0 || pread(t->memory_fd, &(char){0}, 1, 0) == 0;
    return (is_gone ? RESOLVE_MEMORY_IS_GONE : 0) | (t->wants_perf_map ? RESOLVE_WANTS_FILES : 0);
}

void resolve_batch(Cursor request, const int *fds, size_t fd_count, Buffer *out) {
    ResolveRequest r;
    ResolveReply reply = {0};
    cursor_read(&request, &r, sizeof r);
    buffer_append(out, &reply, sizeof reply);
    Slot *slot = find_slot(r.process);
    bool is_known = slot->process == r.process;

    if ((r.flags & RESOLVE_FORGET) || r.runtime >= RUNTIME_COUNT) {
        if (is_known)
            slot_clear(slot);
    } else if (!is_known && !(r.flags & RESOLVE_WAS_OPENED)) {
        reply.flags = RESOLVE_WANTS_FILES;
    } else {
        if (!is_known)
            slot_clear(slot);
        Target *t = &slot->target;
        take_files(t, r.flags, fds, fd_count);
        slot->process = r.process;
        slot->used_ns = t->asked_ns = r.asked_ns;
        slot->runtime = r.runtime;
        t->wants_perf_map = false;
        t->is_live = r.flags & RESOLVE_IS_LIVE;
        t->born_wall_ns = r.born_wall_ns ?: t->born_wall_ns;
        t->batch = ++batch_count;
        t->bias = r.bias;
        t->layout = wire_take(&request, runtime_drivers[r.runtime]->layout_size).data;
        reply.flags = answer_all(slot, &request, out);
        reply.companion_address = t->companion_address;
    }
    if (!out->failed)
        memcpy(out->data, &reply, sizeof reply);
}
