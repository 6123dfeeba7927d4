#include "daemon/source/bpf/lane.h"

Lane lane_make(LaneMemory *memory) {
    if (!memory)
        return (Lane){0};
    memory->tail = memory->head;
    return (Lane){.memory = memory, .tail = memory->tail, .head = memory->tail};
}

void lane_refresh(Lane *l) {
    if (l->memory)
        l->head = __atomic_load_n(&l->memory->head, __ATOMIC_ACQUIRE);
}

static LaneRecord *next_record(const Lane *l) {
    return (LaneRecord *)(l->memory->data + l->tail % LANE_BYTES);
}

static bool is_sound(const Lane *l, const LaneRecord *record) {
    return record->size <= MIN(LANE_RECORD_MAX, l->head - l->tail) &&
           record->size >= lane_record_bytes(record->interpreter_size, record->stack_size);
}

uint64_t lane_next_ns(const Lane *l) {
    return l->tail == l->head ? UINT64_MAX : next_record(l)->time_ns;
}

static void mark_absent_blocks(const LaneRecord *record, uint8_t *stack) {
    uint64_t start = record->stack_address, end = start + record->stack_size, address = start;
    for (uint32_t absent = record->absent_blocks; absent && address < end; absent >>= 1) {
        uint64_t size = block_bytes(address, end);
        if (absent & 1)
            memset(stack + (address - start), STACK_ABSENT_BYTE, size);
        address += size;
    }
}

int lane_read(const Lane *l, RawSample *ret) {
    LaneRecord *record = next_record(l);
    if (!is_sound(l, record))
        return -EBADMSG;
    uint8_t *interpreter = (uint8_t *)(record + 1), *stack = interpreter + record->interpreter_size;
    mark_absent_blocks(record, stack);
    *ret = (RawSample){
        .time_ns = record->time_ns,
        .pid = record->pid,
        .tid = record->tid,
        .cgroup_id = record->cgroup_id,
        .values = {record->period},
        .stack = {record->stack_address, stack, record->stack_size},
        .interpreter = interpreter,
        .interpreter_size = record->interpreter_size,
    };
    registers_from_ptrace(record->registers, &ret->registers);
    return 0;
}

void lane_consume(Lane *l) {
    const LaneRecord *record = next_record(l);
    l->tail = is_sound(l, record) ? l->tail + record->size : l->head;
    __atomic_store_n(&l->memory->tail, l->tail, __ATOMIC_RELEASE);
}
