/* What a compiler records of a place in its code: the method and bytecode, and those that it was
 * inlined into. In JDK 23 the records left the nmethod, and in 25 its table of methods did. */
#include "runtime/hotspot/vm.h"

#define NO_BYTECODE UINT32_MAX

typedef struct Scope {
    uint64_t method;
    uint32_t bytecode;
} Scope;

static uint64_t records_base(const Vm *vm, const Blob *blob) {
    return vm_get(vm, blob->address, NMETHOD_IMMUTABLE_DATA) ?: blob->address;
}

static uint64_t method_table(const Vm *vm, uint64_t nmethod) {
    if (!vm_has(vm, NMETHOD_METADATA))
        return vm_get(vm, nmethod, BLOB_MUTABLE_DATA) + vm_get(vm, nmethod, BLOB_RELOCATIONS_SIZE);
    uint64_t base = vm_has(vm, NMETHOD_IMMUTABLE_DATA) ? vm_get(vm, nmethod, BLOB_DATA) : 0;
    return nmethod + base + vm_get(vm, nmethod, NMETHOD_METADATA);
}

uint64_t scopes_find(const Vm *vm, const Blob *blob, uint64_t pc, uint64_t *ret_pc) {
    FieldId next_part = vm_has(vm, NMETHOD_IMMUTABLE_DATA) ? NMETHOD_SCOPES : NMETHOD_DEPENDENCIES;
    uint64_t offset = vm_get(vm, blob->address, NMETHOD_PCS), size = vm_place(vm, PC_SIZEOF) ?: 1;
    uint64_t first = records_base(vm, blob) + offset;
    uint64_t count = (uint32_t)(vm_get(vm, blob->address, next_part) - offset) / size;
    uint64_t low = 0;
    for (uint64_t high = count; low < high;) {
        uint64_t middle = (low + high) / 2;
        if (blob->code + vm_get(vm, first + middle * size, PC_OFFSET) < pc)
            low = middle + 1;
        else
            high = middle;
    }
    uint64_t record = first + low * size;
    bool is_found = low < count && vm_get(vm, record, PC_SCOPE);
    *ret_pc = is_found ? blob->code + vm_get(vm, record, PC_OFFSET) : 0;
    return is_found ? record : 0;
}

/* Innermost first. Returns how many there are, or 0 if they are too many. */
static size_t read_scopes(const Vm *vm, const Blob *blob, uint64_t record,
                          Scope scopes[ANSWER_FRAMES_MAX]) {
    uint64_t streams = vm_address(vm, blob->address, NMETHOD_SCOPES, records_base(vm, blob));
    uint64_t methods = method_table(vm, blob->address);
    uint64_t offset = record ? vm_get(vm, record, PC_SCOPE) : 0;
    size_t count = 0;
    for (; offset && count < ANSWER_FRAMES_MAX; count++) {
        uint64_t stream = streams + offset;
        offset = vm_take_number(vm, &stream);
        /* Both count from 1. Bytecode 0 stands for the method's entry. */
        uint64_t method = vm_uint(vm, methods + (vm_take_number(vm, &stream) - 1ULL) * WORD, WORD);
        uint32_t bytecode = vm_take_number(vm, &stream);
        scopes[count] = (Scope){method, bytecode ? bytecode - 1 : 0};
    }
    return offset ? 0 : count;
}

static bool add_frames(Vm *vm, const Blob *blob, const Scope *scopes, size_t count, Reply *reply) {
    /* If not, its class has been unloaded, and the table may point at other methods. */
    if (!count || scopes[count - 1].method != vm_get(vm, blob->address, NMETHOD_METHOD))
        return false;
    for (size_t i = 0; i < count; i++) {
        const Method *m = method_find(vm, scopes[i].method);
        if (!m)
            return false;
        RuntimeFrame frame = m->frame;
        frame.line = line_at(m->lines, m->line_count, scopes[i].bytecode);
        frame.kind = i + 1 < count ? FRAME_INLINED : FRAME_JIT;
        reply_add_frame(reply, &frame);
    }
    return true;
}

bool scopes_add_frames(Vm *vm, const Blob *blob, uint64_t record, Reply *reply) {
    Scope scopes[ANSWER_FRAMES_MAX];
    scopes[0] = (Scope){vm_get(vm, blob->address, NMETHOD_METHOD), NO_BYTECODE};
    return add_frames(vm, blob, scopes, record ? read_scopes(vm, blob, record, scopes) : 1, reply);
}

bool scopes_add_shared_frames(Vm *vm, const Blob *blob, uint64_t record, Reply *reply) {
    Scope next[ANSWER_FRAMES_MAX], last[ANSWER_FRAMES_MAX];
    size_t n = read_scopes(vm, blob, record, next), count = n;
    size_t l = n ? read_scopes(vm, blob, record - vm_place(vm, PC_SIZEOF), last) : 0;
    if (!l)
        return scopes_add_frames(vm, blob, 0, reply);
    for (n--, l--; n && l && next[n].bytecode == last[l].bytecode; n--, l--)
        if (next[n - 1].method != last[l - 1].method)
            break;
    next[n].bytecode = NO_BYTECODE;
    return add_frames(vm, blob, next + n, count - n, reply);
}
