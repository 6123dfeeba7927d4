/* Gathers a sample's bytes, and sends them in as few records as they fit in. The sampling programs
 * and the runtimes' readers share these maps. */
#pragma once

#include "common/bpf/format.h"
#include "common/bpf/kernel.bpf.h"

#define APPEND_MAX STACK_BLOCK_BYTES
#define PIECE_FULL (27 * 1024) /* a per-CPU value cannot exceed 32 KiB */

/* One to a CPU is enough: the kernel runs no such program inside another. */
typedef struct Output {
    EventCookie cookie;
    __s64 error;
    __u32 pid;                 /* as perfd knows it */
    __u64 stack_end;           /* of the copy; 0 for none */
    __u64 stack_limit;         /* up to which a reader may move that */
    __u64 copy_next, copy_end; /* of the stack that a loop is copying */
    __u64 absent_blocks;
    __u32 losses;         /* samples that could not be sent */
    __u32 all_items_size; /* in all pieces of this sample */
    ReaderThread thread;  /* these two only while a reader runs */
    ReaderProcess process;
    PieceHeader header;
    __u8 data[PIECE_FULL + APPEND_MAX];
} Output;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, Output);
} scratch SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, READER_PROCESSES_MAX);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u32);
    __type(value, ReaderProcess);
} processes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, PROGRAMS_MAX);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} programs SEC(".maps");

enum {
    DROP_ORDINARY_SAMPLE,
    KEEP_ORDINARY_SAMPLE,
};

/* Never NULL, which the verifier does not know. */
static __always_inline Output *output_get(void) {
    return bpf_map_lookup_elem(&scratch, &(__u32){0});
}

static __always_inline __u64 output_used(const Output *o) {
    return (__u64)o->header.items_size + o->header.stack_size;
}

/* After a failure nothing more is sent, so the kernel counts one loss for the sample. */
static __noinline void output_send(void *context, Output *o, bool is_last) {
    __u64 size = output_used(o);
    OPAQUE(size);
    if (!o->error && size <= sizeof o->data)
        o->error = bpf_perf_event_output(context, &outputs, o->cookie.output + !is_last, &o->header,
                                         sizeof o->header + size);
    o->header.index++;
    o->header.stack_offset += o->header.stack_size;
    o->header.stack_size = o->header.items_size = 0;
}

/* Room for APPEND_MAX bytes, which count once they are added to a size in the header. */
static __always_inline void *output_room(void *context, Output *o) {
    if (output_used(o) > PIECE_FULL)
        output_send(context, o, false);
    __u64 used = output_used(o);
    OPAQUE(used);
    return o->error || used > PIECE_FULL ? NULL : o->data + used;
}
