/* reader.h's services, in BPF. */
#pragma once

#define DESCRIBED_SETS 1024

/* The kernel lends its tracing helpers only to programs that declare this. */
char reader_license[] SEC("license") = "Dual MIT/GPL";

typedef struct DescribedSet {
    __u64 tags[4]; /* the latest first */
} DescribedSet;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, DESCRIBED_SETS);
    __type(key, __u32);
    __type(value, DescribedSet);
} described SEC(".maps");

static __always_inline void set_stack_top(const Reader *r, __u64 top) {
    if (top > r->thread->sp)
        r->output->stack_end = top < r->output->stack_limit ? top : r->output->stack_limit;
}

static __always_inline __u32 read_user_string(char *out, __u32 size, __u64 address) {
    long count = bpf_probe_read_user_str(out, size, (const void *)address);
    return count > 0 ? count - 1 : 0;
}

/* Global, so that the verifier checks it only once. `head` is an Item's first word. */
__noinline int append_item(struct bpf_perf_event_data *context, __u64 head, __u64 value,
                           __u64 address) {
    Output *o = output_get();
    if (!o)
        return false;
    __u64 *room = output_room(context, o), size = (__u16)(head >> 16);
    OPAQUE(size);
    if (!room || size > ITEM_BYTES_MAX || o->all_items_size + size > ITEMS_BYTES_MAX ||
        (size && !read_user(room + 2, size, address)))
        return false;
    room[0] = head;
    room[1] = value;
    o->header.items_size += sizeof(Item) + size;
    o->all_items_size += sizeof(Item) + size;
    return true;
}

static __always_inline bool add_item(const Reader *r, const Item *item, __u64 address) {
    __u64 head = item->kind | (__u64)item->size << 16 | (__u64)item->number << 32;
    return append_item(r->context, head, item->value, address);
}

/* A description counts for one event, and only until one of this CPU's records is lost. */
static __always_inline __u64 description_tag(const Reader *r, __u64 id) {
    return mix(mix(mix(id, r->output->cookie.word), r->output->losses), r->process->epoch);
}

static __always_inline bool needs_description(const Reader *r, __u64 id) {
    __u64 tag = description_tag(r, id);
    const DescribedSet *set = bpf_map_lookup_elem(&described, &(__u32){tag % DESCRIBED_SETS});
    return set && set->tags[0] != tag && set->tags[1] != tag && set->tags[2] != tag &&
           set->tags[3] != tag;
}

static __always_inline void note_described(const Reader *r, __u64 id) {
    __u64 tag = description_tag(r, id);
    DescribedSet *set = bpf_map_lookup_elem(&described, &(__u32){tag % DESCRIBED_SETS});
    if (set)
        *set = (DescribedSet){{tag, set->tags[0], set->tags[1], set->tags[2]}};
}

/* The state is kept in a map, where the verifier does not follow its values around the loops. */
extern struct ReaderStateMap reader_state;

static __always_inline bool reader_open(void *context, Reader *ret) {
    __u32 key = 0;
    Output *o = bpf_map_lookup_elem(&scratch, &key);
    if (!o)
        return false;
    *ret = (Reader){&o->process, &o->thread, bpf_map_lookup_elem(&reader_state, &key), context, o};
    return ret->state;
}

/* A long loop is run as a loop of short ones, which is far less work for the verifier. */
#define SHORT_LOOP_TURNS 64ULL

/* The verifier allows 8 nested calls, with 512 bytes of stack in all. A loop takes one or two. */
#define READER_STEP(name)                                                                          \
    static __always_inline long name(__u32 index, Reader *r);                                      \
    __noinline int name##_turn(struct bpf_perf_event_data *context, __u32 index) {                 \
        Reader reader;                                                                             \
        OPAQUE(context); /* or the caller may leave an unused argument unset */                    \
        OPAQUE(index);                                                                             \
        return !reader_open(context, &reader) || name(index, &reader);                             \
    }                                                                                              \
    __noinline int name##_turns(struct bpf_perf_event_data *context, __u64 first, __u64 count) {   \
        bool is_over;                                                                              \
        BOUNDED_LOOP(SHORT_LOOP_TURNS,                                                             \
                     is_over = first + index >= count || name##_turn(context, first + index));     \
        return is_over;                                                                            \
    }                                                                                              \
    static __always_inline long name(__u32 index __attribute__((unused)), Reader *r)

#define READER_LOOP(count, step, reader)                                                           \
    do {                                                                                           \
        if ((count) <= 4 * SHORT_LOOP_TURNS)                                                       \
            BOUNDED_LOOP(count, step##_turn((reader)->context, index));                            \
        else                                                                                       \
            BOUNDED_LOOP(((count) + SHORT_LOOP_TURNS - 1) / SHORT_LOOP_TURNS,                      \
                         step##_turns((reader)->context, index * SHORT_LOOP_TURNS, count));        \
    } while (0)

#define READER_PROGRAM(name, State, read)                                                          \
    struct ReaderStateMap {                                                                        \
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                   \
        __uint(max_entries, 1);                                                                    \
        __type(key, __u32);                                                                        \
        __type(value, State);                                                                      \
    } reader_state SEC(".maps");                                                                   \
                                                                                                   \
    SEC("perf_event") int name(void *context) {                                                    \
        Reader reader;                                                                             \
        if (reader_open(context, &reader))                                                         \
            read(&reader);                                                                         \
        bpf_tail_call(context, &programs, PROGRAM_SEND);                                           \
        return KEEP_ORDINARY_SAMPLE;                                                               \
    }
