#include "common/index/registers.h"

#include <linux/perf_event.h>

/* What a register of perf's numbering is: a DWARF number, or one of these. */
enum {
    UNUSED = 0xfe,
    PC = 0xff
};

#define X86_PERF_REGISTERS 24
#define ARM64_PERF_PC 32

/* perf's order: ax bx cx dx si di bp sp ip flags, six segment registers, r8 to r15. */
static const uint8_t x86_64_numbers[X86_PERF_REGISTERS] = {
    0,      3,      2,      1,      4, 5, 6,  7,  PC, UNUSED, UNUSED, UNUSED,
    UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10, 11, 12, 13,     14,     15,
};
static const uint8_t i386_numbers[] = {0, 3, 1, 2, 6, 7, 5, 4, PC};

uint64_t registers_perf_mask(Arch kernel) {
    switch (kernel) {
    case ARCH_X86_64:
        return 0xff01ff;
    case ARCH_I386:
        return 0x1ff;
    case ARCH_ARM64:
        return (2ULL << ARM64_PERF_PC) - 1;
    default:
        return 0;
    }
}

static Arch task_arch(Arch kernel, uint64_t abi) {
    if (abi == PERF_SAMPLE_REGS_ABI_64)
        return kernel;
    if (abi == PERF_SAMPLE_REGS_ABI_32 && (kernel == ARCH_X86_64 || kernel == ARCH_I386))
        return ARCH_I386;
    return ARCH_UNKNOWN;
}

static unsigned dwarf_number(Arch arch, unsigned perf_number) {
    switch (arch) {
    case ARCH_X86_64:
        return perf_number < ARRAY_SIZE(x86_64_numbers) ? x86_64_numbers[perf_number] : UNUSED;
    case ARCH_I386:
        return perf_number < ARRAY_SIZE(i386_numbers) ? i386_numbers[perf_number] : UNUSED;
    case ARCH_ARM64:
        if (perf_number == ARM64_PERF_PC)
            return PC;
        return perf_number < ARM64_PERF_PC ? perf_number : UNUSED;
    default:
        return UNUSED;
    }
}

void registers_from_perf(Arch kernel, uint64_t abi, uint64_t mask, const uint64_t *values,
                         Registers *ret) {
    Arch arch = task_arch(kernel, abi);
    uint64_t word_mask = arch == ARCH_I386 ? UINT32_MAX : UINT64_MAX;
    bool has_pc = false;

    *ret = (Registers){0};
    if (arch == ARCH_UNKNOWN)
        return;
    for (; mask; mask &= mask - 1, values++) {
        unsigned number = dwarf_number(arch, __builtin_ctzll(mask));
        if (number == PC) {
            ret->pc = *values & word_mask;
            has_pc = true;
        } else if (number != UNUSED)
            registers_set(ret, number, *values & word_mask);
    }
    if (has_pc && registers_know(ret, arch_info(arch)->sp))
        ret->arch = arch;
}

void registers_from_ptrace(const unsigned long long *values, Registers *ret) {
#if defined(__x86_64__)
    /* r15 to r12, bp, bx, r11 to r8, ax, cx, dx, si, di, the system call, ip, cs, flags, sp. */
    static const uint8_t numbers[] = {15, 14, 13, 12, 6, 3,      11, 10,     9,      8,
                                      0,  2,  1,  4,  5, UNUSED, PC, UNUSED, UNUSED, 7};
    *ret = (Registers){.arch = ARCH_X86_64};
    for (unsigned i = 0; i < ARRAY_SIZE(numbers); i++) {
        if (numbers[i] == PC)
            ret->pc = values[i];
        else if (numbers[i] != UNUSED)
            registers_set(ret, numbers[i], values[i]);
    }
#else
    *ret = (Registers){.arch = ARCH_ARM64, .pc = values[ARM64_PERF_PC]};
    for (unsigned i = 0; i < ARM64_PERF_PC; i++)
        registers_set(ret, i, values[i]);
#endif
}

uint64_t registers_to_perf(const Registers *r, uint64_t *values) {
    for (uint64_t mask = registers_perf_mask(ARCH_NATIVE); mask; mask &= mask - 1) {
        unsigned number = dwarf_number(r->arch, __builtin_ctzll(mask));
        *values++ = number == PC ? r->pc : registers_know(r, number) ? r->value[number] : 0;
    }
    return r->arch == ARCH_I386 ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
}
