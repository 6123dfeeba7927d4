/* A thread's user registers, by their DWARF numbers. */
#pragma once

#include "common/base/memory.h"

typedef enum Arch {
    ARCH_UNKNOWN,
    ARCH_X86_64,
    ARCH_I386,
    ARCH_ARM64,
    ARCH_COUNT,
} Arch;

#if defined(__x86_64__)
#define ARCH_NATIVE ARCH_X86_64
#elif defined(__aarch64__)
#define ARCH_NATIVE ARCH_ARM64
#else
#error "perfd supports x86-64 and arm64"
#endif

#define REGISTERS_MAX 32

typedef struct ArchInfo {
    uint8_t word_size;
    uint8_t sp, fp;
    uint8_t aux;  /* the other saved register that rules follow: the lazy binder's frame base */
    uint8_t link; /* holds the return address on entry, or is REGISTERS_MAX */
} ArchInfo;

static inline const ArchInfo *arch_info(Arch arch) {
    static const ArchInfo table[ARCH_COUNT] = {
        [ARCH_UNKNOWN] = {.word_size = 8, .link = REGISTERS_MAX},
        [ARCH_X86_64] = {.word_size = 8, .sp = 7, .fp = 6, .aux = 3, .link = REGISTERS_MAX},
        [ARCH_I386] = {.word_size = 4, .sp = 4, .fp = 5, .aux = 3, .link = REGISTERS_MAX},
        [ARCH_ARM64] = {.word_size = 8, .sp = 31, .fp = 29, .aux = 19, .link = 30},
    };
    return &table[arch];
}

typedef struct Registers {
    Arch arch;      /* ARCH_UNKNOWN: there are none */
    uint32_t known; /* bit N: value[N] is right for this frame */
    uint64_t pc;
    bool pc_is_return; /* pc follows a call; otherwise the thread was interrupted there */
    uint64_t value[REGISTERS_MAX];
} Registers;

static inline bool registers_know(const Registers *r, unsigned number) {
    return number < REGISTERS_MAX && (r->known >> number & 1);
}

static inline void registers_set(Registers *r, unsigned number, uint64_t value) {
    r->value[number] = value;
    r->known |= 1U << number;
}

/* The sample_regs_user that asks a kernel of this architecture for all that unwinding can use. */
uint64_t registers_perf_mask(Arch kernel);

/* From a sample's registers. A 32-bit task on x86-64 comes out as ARCH_I386; one that perfd
 * cannot unwind as ARCH_UNKNOWN. */
void registers_from_perf(Arch kernel, uint64_t abi, uint64_t mask, const uint64_t *values,
                         Registers *ret);

/* The reverse, for this machine's mask, of at most REGISTERS_MAX + 1 bits. Returns the ABI. */
uint64_t registers_to_perf(const Registers *r, uint64_t *values);

/* From a native thread's registers in the order of ptrace, which is also BPF's. */
void registers_from_ptrace(const unsigned long long *values, Registers *ret);
