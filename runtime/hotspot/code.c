/* Finds the blob of the code cache that a pc is in, and says what its frame is like there. */
#include "common/base/text.h"
#include "runtime/hotspot/vm.h"

#define FREE_SEGMENT 0xff
#define HOPS_MAX 16384
#define FRAME_WORDS_MAX (1 << 20)

static const CodeHeap *find_heap(const Vm *vm, uint64_t pc) {
    for (const CodeHeap *h = vm->layout->heaps; h < vm->layout->heaps + CODE_HEAPS_MAX; h++)
        if (pc >= h->start && pc < h->end)
            return h;
    return NULL;
}

Blob blob_at(const Vm *vm, uint64_t address) {
    Blob b = {.address = address};
    if (!vm_get(vm, address - vm_place(vm, BLOCK_SIZEOF), BLOCK_IS_USED) ||
        !*vm_string(vm, vm_get(vm, address, BLOB_NAME), b.name, sizeof b.name))
        return b;
    b.kind = text_equal(b.name, "nmethod")          ? BLOB_COMPILED
             : text_equal(b.name, "native nmethod") ? BLOB_NATIVE_WRAPPER
                                                    : BLOB_OTHER;
    b.end = address + vm_get(vm, address, BLOB_SIZE);
    b.code = vm_address(vm, address, BLOB_CODE, address);
    b.identity = b.kind == BLOB_OTHER ? vm_get(vm, address, BLOB_NAME) ^ b.end << 32
                                      : vm_get(vm, address, NMETHOD_ID);
    b.frame_bytes = (int32_t)vm_get(vm, address, BLOB_FRAME_WORDS) % FRAME_WORDS_MAX * WORD;
    return b;
}

/* The map has a byte for each segment, which leads back toward the first of its block. */
static Blob find_blob(const Vm *vm, const CodeHeap *heap, uint64_t pc) {
    uint64_t bits = heap->segment_bits % 64, segment = (pc - heap->start) >> bits;
    for (int hops = 0; hops < HOPS_MAX; hops++) {
        uint64_t back = vm_uint(vm, heap->segment_map + segment, 1);
        if (back == FREE_SEGMENT || back > segment)
            break;
        if (back == 0) {
            Blob b = blob_at(vm, heap->start + (segment << bits) + vm_place(vm, BLOCK_SIZEOF));
            return pc >= b.code && pc < b.end ? b : (Blob){0};
        }
        segment -= back;
    }
    return (Blob){0};
}

static void add_name(const char *name, Reply *reply) {
    reply_add_frame(reply, &(RuntimeFrame){name, .kind = FRAME_JIT});
}

static bool is_deoptimized(const Vm *vm, const Blob *b, uint64_t pc) {
    return pc == vm_address(vm, b->address, NMETHOD_DEOPT, b->address) ||
           pc == vm_address(vm, b->address, NMETHOD_DEOPT_MH, b->address);
}

static bool describe_compiled(Vm *vm, const Blob *b, uint64_t pc, bool is_return, Site *site,
                              Reply *reply) {
    if (is_return && is_deoptimized(vm, b, pc)) {
        site->kind = SITE_DEOPTIMIZED;
        site->caller.pc =
            (Value){vm_arch(vm)->sp, 1, {(int32_t)vm_get(vm, b->address, NMETHOD_ORIGINAL_PC)}};
        return true;
    }
    /* A call of a method that is interpreted goes through a stub at the end of its caller. */
    if (!is_return && pc >= vm_address(vm, b->address, NMETHOD_STUBS, b->address) &&
        pc < vm_address(vm, b->address, NMETHOD_HANDLERS, b->address)) {
        site->kind = SITE_PLAIN;
        site->caller = caller_at_entry(vm);
        add_name("static call stub", reply);
        return true;
    }
    /* A record is for the instructions that lead up to its pc. */
    uint64_t recorded_pc, record = scopes_find(vm, b, pc + !is_return, &recorded_pc);
    if (is_return && recorded_pc == pc) {
        site->kind = SITE_PLAIN;
        site->caller = caller_above_frame(vm, b->frame_bytes);
    } else if (pc < vm_address(vm, b->address, NMETHOD_HANDLERS, b->address)) {
        site->kind = follow(vm, b, IN_COMPILED_METHOD, pc, &site->caller);
    }
    /* A call of a stub has no record, and the next one's method did not make it. */
    if (is_return && recorded_pc != pc)
        return scopes_add_shared_frames(vm, b, record, reply);
    /* No inlined method runs before the frame is built, or after it is gone. */
    return scopes_add_frames(vm, b, site->caller.fp.loads ? record : 0, reply);
}

static bool describe_native_wrapper(Vm *vm, const Blob *b, uint64_t pc, Site *site, Reply *reply) {
    site->kind = follow(vm, b, IN_STUB, pc, &site->caller);
    return scopes_add_frames(vm, b, 0, reply);
}

static bool is_listed(const char *name, const char *const *parts) {
    while (*parts && !strstr(name, *parts))
        parts++;
    return *parts;
}

static void describe_stub(const Vm *vm, const Blob *b, uint64_t pc, bool is_return, Site *site) {
    /* What is in these changes too often to be read later. They only jump. */
    static const char *const jumps[] = {"vtable chunks", "InlineCacheBuffer", NULL};
    /* These take frames off the stack, and put others there. */
    static const char *const rebuilders[] = {"Deoptimization", "UncommonTrap", "ExceptionBlob",
                                             NULL};
    bool rebuilds = is_listed(b->name, rebuilders);
    if (is_listed(b->name, jumps)) {
        site->kind = SITE_PLAIN;
        site->caller = caller_at_entry(vm);
    } else if (is_return && b->frame_bytes > 0) {
        site->kind = rebuilds ? SITE_REBUILDING : SITE_PLAIN;
        site->caller = caller_above_frame(vm, b->frame_bytes + bytes_pushed_for_call(vm, pc));
    } else if (!rebuilds) {
        site->kind =
            follow(vm, b, strstr(b->name, "I2C/C2I") ? IN_ADAPTER : IN_STUB, pc, &site->caller);
    }
    if (pc == vm->layout->call_stub_return && site->kind == SITE_PLAIN)
        site->kind = SITE_PASSING;
}

static int describe_blob(Vm *vm, const Blob *b, uint64_t pc, bool is_return, Site *site,
                         Reply *reply) {
    if (b->kind == BLOB_OTHER) {
        describe_stub(vm, b, pc, is_return, site);
        add_name(b->name, reply);
    } else if (b->kind == BLOB_NONE ||
               !(b->kind == BLOB_COMPILED ? describe_compiled(vm, b, pc, is_return, site, reply)
                                          : describe_native_wrapper(vm, b, pc, site, reply))) {
        return -ENOENT;
    }
    /* The call stub is among the first code that a JVM makes, and it stays. */
    if (vm->layout->call_stub_return - b->address < b->end - b->address)
        return 0;

    site->epoch = reuse_lasting_epoch(vm, &vm->code);
    site->blob = b->address;
    site->identity = b->identity;
    reply->since_ns = reuse_since_ns(vm, &vm->code, b->address, b->identity);
    /* It may have been replaced while it was read. */
    int32_t id = 0;
    if (b->kind != BLOB_OTHER)
        target_read(vm->target, b->address + vm_place(vm, NMETHOD_ID), &id, sizeof id);
    return b->kind == BLOB_OTHER || id == (int32_t)b->identity ? 0 : -ESTALE;
}

int site_resolve(Vm *vm, uint64_t pc, bool is_return, Reply *reply) {
    const HotspotLayout *layout = vm->layout;
    const CodeHeap *heap = find_heap(vm, pc);
    Site site = {.kind = SITE_UNKNOWN};
    if (pc >= layout->interpreter_start && pc < layout->interpreter_end) {
        Blob all = {.code = layout->interpreter_start, .end = layout->interpreter_end};
        site.kind = follow(vm, &all, IN_INTERPRETER, pc, &site.caller);
        site.kind = site.kind == SITE_PLAIN ? SITE_PASSING : site.kind;
        add_name("Interpreter", reply);
    } else if (heap) {
        Blob blob = find_blob(vm, heap, pc);
        int r = describe_blob(vm, &blob, pc, is_return, &site, reply);
        if (r < 0) {
            buffer_clear(&reply->frames);
            reply->frame_count = 0;
            return r;
        }
    }
    buffer_append(&reply->data, &site, sizeof site);
    reply->until_ns = UINT64_MAX;
    return 0;
}
