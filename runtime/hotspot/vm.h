/* A JVM as the decoder sees it, and the decoder's parts. */
#pragma once

#include "common/base/map.h"
#include "runtime/decoder.h"
#include "runtime/hotspot/layout.h"
#include "runtime/hotspot/queries.h"

#define WORD 8
#define CANARIES_MAX 8

typedef struct Canary {
    uint64_t nmethod;
    int32_t id, hotness;
} Canary;

/* Of one kind of thing that the JVM frees. */
typedef struct Calm {
    uint64_t events; /* that the JVM has counted */
    uint64_t epoch;
    uint64_t changed_ns; /* when that was seen to change */
    uint64_t since_ns;   /* what has been in use since then is still in its place */
} Calm;

typedef struct Vm {
    const Target *target;
    const HotspotLayout *layout;

    /* reuse.c's */
    uint64_t looked_ns, swept_ns;
    Calm code, methods;
    Canary canaries[CANARIES_MAX];
    size_t canary_count;
    uint64_t next_block; /* where the search for more goes on */
    Map sightings;

    Map known_methods;
    size_t bytes; /* in both maps */
} Vm;

/* vm.c: reading. What cannot be read is zero. */

bool vm_read(const Vm *vm, uint64_t address, void *out, size_t size);
uint64_t vm_uint(const Vm *vm, uint64_t address, size_t size);
const char *vm_string(const Vm *vm, uint64_t address, char *out, size_t size);

static inline bool vm_has(const Vm *vm, FieldId id) {
    return vm->layout->sizes[id];
}

static inline uint64_t vm_place(const Vm *vm, FieldId id) {
    return vm->layout->places[id];
}

static inline const ArchInfo *vm_arch(const Vm *vm) {
    return arch_info(vm->layout->arch == ARCH_ARM64 ? ARCH_ARM64 : ARCH_X86_64);
}

/* `object` is 0 for a static field. Those of 4 bytes are signed. */
uint64_t vm_get(const Vm *vm, uint64_t object, FieldId id);

/* For a field that is an address in some versions, and an offset from `base` in others. */
uint64_t vm_address(const Vm *vm, uint64_t object, FieldId id, uint64_t base);

/* Takes a number of HotSpot's compressed streams. */
uint32_t vm_take_number(const Vm *vm, uint64_t *address);

/* setup.c */

bool setup_detect(const Detection *d);
int setup_resolve(const Target *t, Reply *reply);

/* reuse.c */

/* Brings `code` and `methods` up to date. */
void reuse_look(Vm *vm);

/* For a record that has just been read. */
uint64_t reuse_lasting_epoch(const Vm *vm, const Calm *calm);

/* From when on the thing that has just been read is the one that a sample means by its address. */
uint64_t reuse_since_ns(Vm *vm, const Calm *calm, uint64_t address, uint64_t identity);

/* methods.c */

typedef struct Method {
    uint64_t epoch, asked_ns; /* it holds for that epoch, and for that batch */
    uint64_t identity;
    uint64_t bytecodes;
    size_t bytes;
    RuntimeFrame frame;
    size_t line_count;
    LineRange lines[];
} Method;

/* NULL if there is none. It lasts until the next call. */
const Method *method_find(Vm *vm, uint64_t address);
int method_resolve(Vm *vm, uint64_t address, Reply *reply);

/* threads.c */

int thread_name_resolve(const Vm *vm, const RuntimeQuery *query, Reply *reply);

/* code.c */

typedef enum BlobKind {
    BLOB_NONE,
    BLOB_COMPILED,
    BLOB_NATIVE_WRAPPER,
    BLOB_OTHER,
} BlobKind;

typedef struct Blob {
    BlobKind kind;
    uint64_t address, end, code;
    uint64_t identity;
    int32_t frame_bytes; /* with the return address; 0 or less if it has no fixed size */
    char name[64];
} Blob;

Blob blob_at(const Vm *vm, uint64_t address);
int site_resolve(Vm *vm, uint64_t pc, bool is_return, Reply *reply);

/* scopes.c */

/* The first record of a compiled method for `pc` or later, or 0; and the pc that one is for. */
uint64_t scopes_find(const Vm *vm, const Blob *blob, uint64_t pc, uint64_t *ret_pc);

/* Adds the frames of such a record. Without one there is only the method itself. */
bool scopes_add_frames(Vm *vm, const Blob *blob, uint64_t record, Reply *reply);

/* Adds only those that it shares with the record before it, for a place between the two. */
bool scopes_add_shared_frames(Vm *vm, const Blob *blob, uint64_t record, Reply *reply);

/* follow.c */

typedef enum Convention {
    IN_COMPILED_METHOD,
    IN_INTERPRETER,
    IN_ADAPTER,
    IN_STUB,
} Convention;

/* Gives SITE_PLAIN, SITE_INTERPRETED or SITE_UNKNOWN. */
SiteKind follow(const Vm *vm, const Blob *blob, Convention convention, uint64_t pc, Caller *ret);

Caller caller_above_frame(const Vm *vm, int32_t bytes);
Caller caller_at_entry(const Vm *vm);

/* Below a stub's frame, by the instruction that the call returns to. Only arm64 does that. */
int32_t bytes_pushed_for_call(const Vm *vm, uint64_t pc);
