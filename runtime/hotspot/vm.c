/* Reads a JVM's structures. */
#include "runtime/hotspot/vm.h"

#define NUMBER_BYTES_MAX 5
#define NUMBER_HIGH_BYTES 192 /* from this one up, another byte follows */
#define NO_ZEROS_VERSION 20   /* from then on, each byte of a number is one higher */

bool vm_read(const Vm *vm, uint64_t address, void *out, size_t size) {
    return target_peek(vm->target, address, memset(out, 0, size), size);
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
