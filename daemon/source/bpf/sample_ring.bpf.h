/* Puts the usual sample, one of user code with a small stack, straight into memory that perfd has
 * mapped. A perf record would cost a second copy and the kernel's work on each of its fields. */
#pragma once

#include "common/bpf/output.bpf.h"

#define SAMPLE_RING_WAKE_BYTES                                                                     \
    (SAMPLE_RING_BYTES - 32 * 1024) /* late: what does not fit goes to the perf ring */

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(SampleRingMemory));
} sample_rings SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} wakeup SEC(".maps");

typedef struct SampleRingCopy {
    __u64 start, end;
    __u32 pid, tid;
} SampleRingCopy;

static __always_inline void sample_ring_copy_stack(SampleRingRecord *record, __u64 offset,
                                                   const SampleRingCopy *c) {
    record->stack_size = record->absent_blocks = 0;
    __u64 address = c->start;
    for (unsigned block = 0; block < SAMPLE_RING_BLOCKS_MAX && address < c->end; block++) {
        __u64 size = block_bytes(address, c->end), at = offset + address - c->start;
        OPAQUE(size);
        OPAQUE(at);
        if (size > STACK_BLOCK_BYTES || at > SAMPLE_RING_RECORD_MAX)
            return;
        if (read_user((__u8 *)record + at, size, address))
            record->stack_size = address + size - c->start;
        else
            record->absent_blocks |= 1U << block;
        address += size;
    }
}

/* Takes over what `o` has gathered. Returns false if the sample has to go to the ring. */
static __always_inline bool sample_ring_send(void *context, const Output *o,
                                             const SampleRingCopy *c) {
    __u64 items_size = o->header.items_size;
    OPAQUE(items_size);
    __u64 size = sample_ring_record_bytes(items_size, c->end - c->start);
    SampleRingMemory *sample_ring =
        bpf_map_lookup_elem(&sample_rings, &(__u32){o->cookie.output / OUTPUT_COUNT});
    if (!sample_ring || !is_in_user_code(context) || o->header.index > 0 ||
        size > SAMPLE_RING_RECORD_MAX ||
        items_size > SAMPLE_RING_RECORD_MAX - sizeof(SampleRingRecord))
        return false;

    __u64 head = sample_ring->head, used = head - *(volatile __u64 *)&sample_ring->tail;
    __u64 at = head % SAMPLE_RING_BYTES;
    OPAQUE(at);
    if (used + size > SAMPLE_RING_BYTES || at >= SAMPLE_RING_BYTES)
        return false;

    SampleRingRecord *record = (SampleRingRecord *)(sample_ring->data + at);
    record->size = size;
    record->pid = c->pid;
    record->tid = c->tid;
    record->time_ns = bpf_ktime_get_ns();
    record->period = o->header.period;
    record->cgroup_id = bpf_get_current_cgroup_id();
    record->stack_address = c->start;
    record->items_size = items_size;
#pragma unroll
    for (unsigned i = 0; i < PTRACE_REGISTERS; i++)
        record->registers[i] = context_word(context, i);
    OPAQUE(items_size); /* Linux 6.1 forgets the bound of a value that has been on the stack */
    if (items_size > SAMPLE_RING_RECORD_MAX - sizeof *record ||
        (items_size && bpf_probe_read_kernel(record + 1, items_size, o->data) < 0))
        return false;
    sample_ring_copy_stack(record, sizeof *record + items_size, c);

    store_release(&sample_ring->head, head + size);
    if (used < SAMPLE_RING_WAKE_BYTES && used + size >= SAMPLE_RING_WAKE_BYTES)
        bpf_ringbuf_output(&wakeup, &used, sizeof used, 0);
    return true;
}
