/* Proves that what is at an address now was there at a sample.
 *
 * Methods are freed when their class is unloaded or, with an agent that redefines classes, by a
 * collection that is not a young one. The JVM counts both. From JDK 20 on such collections also
 * free code. Before, a sweeper does: after an unloading, or at the earliest in the second sweep
 * that begins after the code was last on a stack. Nothing counts sweeps, but each lowers the
 * hotness of every compiled method that is not running. So the first few serve as canaries.
 *
 * What is seen for the first time therefore holds from the last such event on. After that it holds
 * for as long as it keeps its identity: a compilation's ID, or a method's name. */
#include "common/base/clock.h"
#include "runtime/hotspot/vm.h"

#define LOOK_LASTS_NS NS_PER_MS /* too short to free code and compile some more */
/* Until then a query may be for a sample from before the change, and so for something that is dead
 * and will be freed within this epoch. */
#define SETTLES_IN_NS (2 * NS_PER_SEC)
#define BLOCKS_PER_LOOK 4096
#define SIGHTING_BYTES 64

typedef struct Sighting {
    uint64_t identity, since_ns;
} Sighting;

/* Not seeded, so that an epoch outlasts the worker. Never 0. */
static uint64_t add_to_epoch(uint64_t epoch, uint64_t value) {
    return (epoch + 2 * value) * 0x9e3779b97f4a7c15 | 1;
}

/* The tables lack nmethod::_hotness_counter, which follows this field from JDK 8 to 19. */
static int32_t hotness_of(const Vm *vm, uint64_t nmethod) {
    return (int32_t)vm_uint(vm, nmethod + vm_place(vm, NMETHOD_SWEEP_MARK) + WORD, sizeof(int32_t));
}

/* A sweep starts with the first block of the first heap. */
static void find_canaries(Vm *vm) {
    const CodeHeap *heap = &vm->layout->heaps[0];
    vm->next_block = vm->next_block ?: heap->start;
    for (int i = 0; i < BLOCKS_PER_LOOK && vm->canary_count < CANARIES_MAX; i++) {
        uint64_t bytes = vm_get(vm, vm->next_block, BLOCK_SEGMENTS) << heap->segment_bits % 64;
        if (!bytes || bytes > heap->end - vm->next_block)
            return;
        Blob blob = blob_at(vm, vm->next_block + vm_place(vm, BLOCK_SIZEOF));
        if (blob.kind == BLOB_COMPILED)
            vm->canaries[vm->canary_count++] =
                (Canary){blob.address, (int32_t)blob.identity, hotness_of(vm, blob.address)};
        vm->next_block += bytes;
    }
}

/* How many have begun since the last look. Any more than two count as two. */
static int64_t count_sweeps(Vm *vm) {
    int64_t sweeps = 0;
    size_t lost = 0;
    for (Canary *c = vm->canaries; c < vm->canaries + vm->canary_count; c++) {
        Blob blob = blob_at(vm, c->nmethod);
        if (blob.kind != BLOB_COMPILED || (int32_t)blob.identity != c->id) {
            lost++;
            continue;
        }
        int32_t hotness = hotness_of(vm, c->nmethod);
        sweeps = MAX(sweeps, (int64_t)c->hotness - hotness);
        c->hotness = hotness;
    }
    if (lost) {
        sweeps = sweeps ?: 2;
        vm->canary_count = vm->next_block = 0;
    }
    find_canaries(vm);
    for (size_t i = 0; i < vm->canary_count && !vm->looked_ns; i++)
        sweeps = MAX(sweeps, (int64_t)vm->layout->fresh_hotness - vm->canaries[i].hotness);
    return sweeps;
}

static void look_at_sweeper(Vm *vm) {
    int64_t sweeps = vm->layout->fresh_hotness ? count_sweeps(vm) : 2;
    uint64_t now_ns = clock_now_ns();
    if (sweeps > 0) {
        vm->code.since_ns = MAX(vm->code.since_ns, sweeps > 1 ? now_ns : vm->swept_ns);
        vm->code.changed_ns = vm->swept_ns = now_ns;
    }
    for (const Canary *c = vm->canaries; c < vm->canaries + vm->canary_count; c++)
        vm->code.epoch = add_to_epoch(add_to_epoch(vm->code.epoch, c->id), c->hotness);
}

static uint64_t read_counter(const Vm *vm, CounterId id) {
    uint64_t address = vm->layout->counters[id];
    return address ? vm_uint(vm, address, sizeof(uint32_t)) : 0;
}

static void note_events(Calm *calm, uint64_t events) {
    if (events != calm->events)
        calm->changed_ns = calm->since_ns = clock_now_ns();
    calm->events = events;
    calm->epoch = add_to_epoch(0, events);
}

void reuse_look(Vm *vm) {
    target_forget_peeks();
    uint64_t unloadings = read_counter(vm, COUNT_OF_UNLOADED_CLASSES);
    uint64_t collections =
        read_counter(vm, COUNT_OF_COLLECTOR_1) + read_counter(vm, COUNT_OF_COLLECTOR_2);
    bool has_sweeper = vm_has(vm, NMETHOD_SWEEP_MARK);
    note_events(&vm->methods, unloadings + (vm_get(vm, 0, VM_HAS_AGENT) ? collections : 0));
    note_events(&vm->code, unloadings + (has_sweeper ? 0 : collections));
    if (has_sweeper)
        look_at_sweeper(vm);
    vm->looked_ns = clock_now_ns();
}

uint64_t reuse_lasting_epoch(const Vm *vm, const Calm *calm) {
    return vm->looked_ns > calm->changed_ns + SETTLES_IN_NS ? calm->epoch : 0;
}

uint64_t reuse_since_ns(Vm *vm, const Calm *calm, uint64_t address, uint64_t identity) {
    size_t count = vm->sightings.count;
    Sighting *s = map_ensure(&vm->sightings, address, sizeof *s);
    if (!s)
        return UINT64_MAX;
    bool is_new = vm->sightings.count > count;
    vm->bytes += is_new ? SIGHTING_BYTES : 0;
    if (is_new || s->identity != identity) {
        if (clock_now_ns() > vm->looked_ns + LOOK_LASTS_NS)
            reuse_look(vm);
        *s = (Sighting){identity, calm->since_ns};
    }
    return s->since_ns;
}
