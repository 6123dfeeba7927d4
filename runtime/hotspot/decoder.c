/* Answers the HotSpot driver's queries from a JVM's memory. */
#include "runtime/hotspot/vm.h"

#define VM_BYTES_MAX (6 * MIB)
#define VM_BYTES_MIN (512 * KIB) /* what a JVM still gets when its user's others have taken all */
#define ALL_VMS_BYTES_MAX (24 * MIB)

static size_t all_vms_bytes;

static void free_values(Map *m) {
    size_t position = 0;
    for (void *value; (value = map_next(m, &position));)
        free(value);
    map_done(m);
}

static void forget(Vm *vm) {
    free_values(&vm->sightings);
    free_values(&vm->known_methods);
    all_vms_bytes -= vm->bytes;
    vm->bytes = 0;
}

static void free_state(void *state) {
    forget(state);
    free(state);
}

static int resolve_epochs(const Vm *vm, Reply *reply) {
    if (!vm_uint(vm, vm->layout->call_stub_return, WORD))
        return -ESRCH;
    buffer_append(&reply->data, &(Epochs){vm->code.epoch, vm->methods.epoch}, sizeof(Epochs));
    return 0;
}

static int resolve_blob(const Vm *vm, uint64_t address, uint64_t identity, Reply *reply) {
    Blob blob = blob_at(vm, address);
    if (blob.kind == BLOB_NONE || blob.identity != identity)
        return -ESTALE;
    buffer_uint(&reply->data, reuse_lasting_epoch(vm, &vm->code), sizeof(uint64_t));
    reply->until_ns = UINT64_MAX;
    return 0;
}

static int answer(Vm *vm, const RuntimeQuery *query, Reply *reply) {
    switch (query->kind) {
    case QUERY_EPOCHS:
        return resolve_epochs(vm, reply);
    case QUERY_SITE:
        return site_resolve(vm, query->words[0], query->words[1], reply);
    case QUERY_BLOB:
        return resolve_blob(vm, query->words[0], query->words[1], reply);
    case QUERY_METHOD:
        return method_resolve(vm, query->words[0], reply);
    case QUERY_THREAD_NAME:
        return thread_name_resolve(vm, query, reply);
    default:
        return -EOPNOTSUPP;
    }
}

static int resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)payload;
    if (query->kind == QUERY_SETUP)
        return setup_resolve(t, reply);
    if (!t->state && !(t->state = calloc(1, sizeof(Vm))))
        return -ENOMEM;
    Vm *vm = t->state;
    vm->target = t;
    vm->layout = t->layout;
    if (vm->bytes > (all_vms_bytes > ALL_VMS_BYTES_MAX ? VM_BYTES_MIN : VM_BYTES_MAX))
        forget(vm);
    if (vm->looked_ns < t->asked_ns)
        reuse_look(vm);

    all_vms_bytes -= vm->bytes;
    int r = answer(vm, query, reply);
    all_vms_bytes += vm->bytes;
    return r;
}

const RuntimeDecoder hotspot_decoder = {
    .detect = setup_detect, .resolve = resolve, .free_state = free_state};
