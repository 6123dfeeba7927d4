/* Reads a JVM's structures. */
#include "runtime/hotspot/vm.h"

#define BLOCK_BYTES 1024
#define BLOCKS 61
#define NUMBER_BYTES_MAX 5
#define NUMBER_HIGH_BYTES 192 /* from this one up, another byte follows */
#define NO_ZEROS_VERSION 20   /* from then on, each byte of a number is one higher */

/* A system call costs more than a block, and what is read together lies together. */
static struct Block {
    uint64_t address, round;
    uint8_t bytes[BLOCK_BYTES];
} blocks[BLOCKS];
static uint64_t this_round = 1;

void vm_refresh(void) {
    this_round++;
}

size_t vm_read(const Vm *vm, uint64_t address, void *out, size_t size) {
    memset(out, 0, size);
    size_t done = 0;
    while (done < size) {
        uint64_t offset = (address + done) % BLOCK_BYTES, start = address + done - offset;
        struct Block *b = &blocks[start / BLOCK_BYTES % BLOCKS];
        if (b->address != start || b->round != this_round) {
            b->address = start;
            b->round = target_read(vm->target, start, b->bytes, BLOCK_BYTES) ? this_round : 0;
        }
        if (!b->round)
            break;
        size_t part = MIN(size - done, BLOCK_BYTES - offset);
        memcpy((uint8_t *)out + done, b->bytes + offset, part);
        done += part;
    }
    return done;
}

uint64_t vm_uint(const Vm *vm, uint64_t address, size_t size) {
    uint64_t value = 0;
    vm_read(vm, address, &value, MIN(size, sizeof value));
    return value;
}

const char *vm_string(const Vm *vm, uint64_t address, char *out, size_t size) {
    vm_read(vm, address, out, size - 1);
    out[size - 1] = '\0';
    return out;
}

uint64_t vm_get(const Vm *vm, uint64_t object, FieldId id) {
    uint64_t value = vm_uint(vm, object + vm_place(vm, id), vm->layout->sizes[id]);
    return vm->layout->sizes[id] == sizeof(int32_t) ? (uint64_t)(int32_t)value : value;
}

uint64_t vm_address(const Vm *vm, uint64_t object, FieldId id, uint64_t base) {
    return vm_get(vm, object, id) + (vm->layout->sizes[id] == WORD ? 0 : base);
}

uint32_t vm_take_number(const Vm *vm, uint64_t *address) {
    uint32_t excess = vm->layout->version >= NO_ZEROS_VERSION, sum = 0;
    for (unsigned i = 0; i < NUMBER_BYTES_MAX; i++) {
        uint32_t byte = vm_uint(vm, (*address)++, 1);
        sum += (byte - excess) << 6 * i;
        if (byte < NUMBER_HIGH_BYTES)
            break;
    }
    return sum;
}
