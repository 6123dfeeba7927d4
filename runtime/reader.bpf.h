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

static __noinline __attribute__((unused)) bool add_item(const Reader *r, const Item *item,
                                                        __u64 address) {
    Output *o = r->output;
    __u64 size = item->size;
    Item *room = output_room(r->context, o);
    OPAQUE(size);
    if (!room || size > ITEM_BYTES_MAX || o->all_items_size + size > ITEMS_BYTES_MAX ||
        (size && !read_user(room + 1, size, address)))
        return false;
    *room = *item;
    o->header.items_size += sizeof *item + size;
    o->all_items_size += sizeof *item + size;
    return true;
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

#define READER_LOOP(count, step, reader) bpf_loop(count, step, reader, 0)

/* The state is kept in a map, where the verifier does not follow its values around the loops. */
#define READER_PROGRAM(name, State, read)                                                          \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                   \
        __uint(max_entries, 1);                                                                    \
        __type(key, __u32);                                                                        \
        __type(value, State);                                                                      \
    } reader_state SEC(".maps");                                                                   \
                                                                                                   \
    SEC("perf_event") int name(void *context) {                                                    \
        Output *o = bpf_map_lookup_elem(&scratch, &(__u32){0});                                    \
        Reader reader = {.context = context, .output = o};                                         \
        reader.state = bpf_map_lookup_elem(&reader_state, &(__u32){0});                            \
        if (o && reader.state && (reader.process = bpf_map_lookup_elem(&processes, &o->pid))) {    \
            reader.thread = &o->thread;                                                            \
            read(&reader);                                                                         \
        }                                                                                          \
        bpf_tail_call(context, &programs, PROGRAM_SEND);                                           \
        return KEEP_ORDINARY_SAMPLE;                                                               \
    }
