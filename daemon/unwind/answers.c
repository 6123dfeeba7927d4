#include "daemon/unwind/answers.h"

#include "common/base/hash.h"
#include "common/protocol/worker_resolve.h"

#define ENTRY_OVERHEAD_BYTES 48 /* of the allocator and the map */

static bool decode_frame(Cursor *c, RuntimeFrame *ret) {
    WireFrame wire;
    cursor_read(c, &wire, sizeof wire);
    const char *name = cursor_string(c), *file = cursor_string(c);
    size_t name_length = strlen(name), file_length = strlen(file);
    uint64_t function = hash_pair(hash_bytes(name, name_length), hash_bytes(file, file_length));
    *ret = (RuntimeFrame){name,      file,      wire.first_line,
                          wire.line, wire.kind, hash_pair(function, wire.first_line)};
    return !c->failed && MAX(name_length, file_length) <= RUNTIME_NAME_MAX &&
           wire.kind != FRAME_KERNEL && wire.kind <= FRAME_INLINED;
}

CachedAnswer *answer_decode(RuntimeId runtime, const RuntimeQuery *query, Cursor *wire) {
    Cursor start = *wire;
    WireAnswer head;
    cursor_read(wire, &head, sizeof head);
    wire_take(wire, head.data_size);
    wire_take(wire, head.frames_size);
    if (wire->failed || head.error > 0 || head.data_size > ANSWER_DATA_MAX ||
        head.frame_count > ANSWER_FRAMES_MAX)
        return NULL;

    size_t size = wire->position - start.position;
    size_t bytes = sizeof(CachedAnswer) + size + head.frame_count * sizeof(RuntimeFrame);
    AUTO_FREE CachedAnswer *a = malloc(bytes);
    if (!a)
        return NULL;
    *a = (CachedAnswer){runtime, *query, .wire = cursor_make(a->space, size), .bytes = bytes};
    cursor_read(&start, a->space, size);
    Cursor own = a->wire;
    cursor_take(&own, sizeof head);
    RuntimeFrame *frames = (RuntimeFrame *)(a->space + size / sizeof(uint64_t));
    a->answer = (RuntimeAnswer){head.error,
                                head.since_ns,
                                head.until_ns,
                                .data = wire_take(&own, head.data_size),
                                .frame_count = head.frame_count,
                                .frames = frames};
    for (size_t i = 0; i < head.frame_count; i++)
        if (!decode_frame(&own, &frames[i]))
            return NULL;
    return TAKE(a);
}

CachedAnswer *answer_failure(RuntimeId runtime, const RuntimeQuery *query, int error,
                             uint64_t until_ns) {
    WireAnswer wire = {.error = error, .until_ns = until_ns};
    Cursor bytes = cursor_make(&wire, sizeof wire);
    return answer_decode(runtime, query, &bytes);
}

void answer_save(const CachedAnswer *answer, Buffer *out) {
    buffer_uint(out, answer->runtime, sizeof(uint64_t));
    buffer_append(out, &answer->query, sizeof answer->query);
    buffer_append(out, answer->wire.data, answer->wire.size);
}

CachedAnswer *answer_restore(Cursor *saved) {
    uint64_t runtime = cursor_u64(saved);
    RuntimeQuery query;
    cursor_read(saved, &query, sizeof query);
    return runtime < RUNTIME_COUNT ? answer_decode(runtime, &query, saved) : NULL;
}

static void forget(Map *generation) {
    size_t position = 0;
    for (CachedAnswer *answer; (answer = map_next(generation, &position));)
        free(answer);
    map_done(generation);
}

void answers_done(Answers *all) {
    forget(&all->young);
    forget(&all->old);
    all->young_bytes = 0;
}

static uint64_t key_of(uint64_t scope, RuntimeId runtime, const RuntimeQuery *query) {
    return hash_pair(hash_pair(scope, runtime), hash_bytes(query, sizeof *query));
}

static bool add_young(Answers *all, uint64_t key, CachedAnswer *answer) {
    CachedAnswer *earlier = map_get(&all->young, key);
    if (map_put(&all->young, key, answer) < 0)
        return false;
    all->young_bytes += answer->bytes + (earlier ? -earlier->bytes : ENTRY_OVERHEAD_BYTES);
    free(earlier);
    return true;
}

CachedAnswer *answers_find(Answers *all, uint64_t scope, RuntimeId runtime,
                           const RuntimeQuery *query) {
    uint64_t key = key_of(scope, runtime, query);
    CachedAnswer *answer = map_get(&all->young, key);
    if (!answer && (answer = map_get(&all->old, key)) && add_young(all, key, answer))
        map_remove(&all->old, key);
    return answer;
}

bool answers_put(Answers *all, uint64_t scope, CachedAnswer *answer) {
    if (!answer)
        return false;
    uint64_t key = key_of(scope, answer->runtime, &answer->query);
    free(map_remove(&all->old, key));
    if (add_young(all, key, answer))
        return true;
    free(answer);
    return false;
}

void answers_age(Answers *all) {
    forget(&all->old);
    *all = (Answers){.old = all->young};
}
