#include "daemon/source/bpf/sample_ring.h"

SampleRing sample_ring_make(SampleRingMemory *memory) {
    if (!memory)
        return (SampleRing){0};
    memory->tail = memory->head;
    return (SampleRing){.memory = memory, .tail = memory->tail, .head = memory->tail};
}

void sample_ring_refresh(SampleRing *l) {
    if (l->memory)
        l->head = __atomic_load_n(&l->memory->head, __ATOMIC_ACQUIRE);
}

static SampleRingRecord *next_record(const SampleRing *l) {
    return (SampleRingRecord *)(l->memory->data + l->tail % SAMPLE_RING_BYTES);
}

static bool is_sound(const SampleRing *l, const SampleRingRecord *record) {
    return record->size <= MIN(SAMPLE_RING_RECORD_MAX, l->head - l->tail) &&
           record->size >= sample_ring_record_bytes(record->items_size, record->stack_size);
}

uint64_t sample_ring_next_ns(const SampleRing *l) {
    return l->tail == l->head ? UINT64_MAX : next_record(l)->time_ns;
}

static void mark_absent_blocks(const SampleRingRecord *record, uint8_t *stack) {
    uint64_t start = record->stack_address, end = start + record->stack_size, address = start;
    for (uint32_t absent = record->absent_blocks; absent && address < end; absent >>= 1) {
        uint64_t size = block_bytes(address, end);
        if (absent & 1)
            memset(stack + (address - start), STACK_ABSENT_BYTE, size);
        address += size;
    }
}

int sample_ring_read(const SampleRing *l, RawSample *ret) {
    SampleRingRecord *record = next_record(l);
    if (!is_sound(l, record))
        return -EBADMSG;
    uint8_t *items = (uint8_t *)(record + 1), *stack = items + record->items_size;
    mark_absent_blocks(record, stack);
    *ret = (RawSample){
        .time_ns = record->time_ns,
        .pid = record->pid,
        .tid = record->tid,
        .cgroup_id = record->cgroup_id,
        .values = {record->period},
        .stack = {record->stack_address, stack, record->stack_size},
        .items = items,
        .items_size = record->items_size,
    };
    registers_from_ptrace(record->registers, &ret->registers);
    return 0;
}

void sample_ring_consume(SampleRing *l) {
    const SampleRingRecord *record = next_record(l);
    l->tail = is_sound(l, record) ? l->tail + record->size : l->head;
    __atomic_store_n(&l->memory->tail, l->tail, __ATOMIC_RELEASE);
}
