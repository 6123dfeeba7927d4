/* What the readers of all interpreters share: finding the process, writing items, and remembering
 * which codes perfd has been told about. */
#pragma once

#include "daemon/source/bpf/output.bpf.h"

#define ITEM_BYTES_MAX (APPEND_MAX - sizeof(Item))
#define DESCRIBED_SETS 1024

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, INTERPRETER_PROCESSES_MAX);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u32);
    __type(value, InterpreterProcess);
} processes SEC(".maps");

typedef struct DescribedSet {
    __u64 tags[4]; /* the latest first */
} DescribedSet;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, DESCRIBED_SETS);
    __type(key, __u32);
    __type(value, DescribedSet);
} described SEC(".maps");

static __always_inline __u64 mix(__u64 hash, __u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* Adds an item, with its `size` bytes from the process's memory at `address`. */
static __noinline bool add_item(void *context, Output *o, const Item *item, __u64 address) {
    __u64 size = item->size;
    Item *room = output_room(context, o);
    OPAQUE(size);
    if (!room || size > ITEM_BYTES_MAX || o->interpreter_bytes + size > INTERPRETER_BYTES_MAX ||
        (size && !read_user(room + 1, size, address)))
        return false;
    *room = *item;
    o->header.interpreter_size += sizeof *item + size;
    o->interpreter_bytes += sizeof *item + size;
    return true;
}

/* A description counts for one event, and only until one of this CPU's records is lost. */
static __always_inline __u64 description_tag(const Output *o, const InterpreterProcess *p,
                                             __u64 id) {
    return mix(mix(mix(id, o->cookie.word), o->losses), p->epoch);
}

static __always_inline DescribedSet *described_set(__u64 tag) {
    return bpf_map_lookup_elem(&described, &(__u32){tag % DESCRIBED_SETS});
}

static __always_inline bool is_described(const DescribedSet *set, __u64 tag) {
    return set->tags[0] == tag || set->tags[1] == tag || set->tags[2] == tag || set->tags[3] == tag;
}

static __always_inline void note_described(DescribedSet *set, __u64 tag) {
    *set = (DescribedSet){{tag, set->tags[0], set->tags[1], set->tags[2]}};
}
