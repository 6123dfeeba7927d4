#include "common/elf/trampolines.h"

#define SEARCH_BYTES_MAX (16 * MIB)

typedef struct Trampoline {
    const char *name;
    const char *code;
    Arch arch;
    unsigned size;
    int32_t context; /* from the stack pointer to the saved registers */
    bool pops;       /* its first byte takes a word off the stack */
    bool ends_coroutine;
} Trampoline;

static const Trampoline trampolines[] = {
    /* glibc's makecontext, without and with endbr64; and Boost.Context. */
    {"__start_context", "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff", ARCH_X86_64, 10,
     .ends_coroutine = true},
    {"__start_context", "\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24", ARCH_X86_64, 11,
     .ends_coroutine = true},
    {"make_fcontext", "\xff\xe3\x48\x31\xff\xe8", ARCH_X86_64, 6, .ends_coroutine = true},
    {"make_fcontext", "\xff\xe3\xf3\x0f\x1e\xfa\x48\x31\xff\xe8", ARCH_X86_64, 10,
     .ends_coroutine = true},
    /* Each loads the number of sigreturn or rt_sigreturn, and makes the system call. */
    {"__restore_rt", "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", ARCH_X86_64, 9, 40, false},
    {"__restore_rt", "\xb8\x0f\0\0\0\x0f\x05", ARCH_X86_64, 7, 40, false},
    {"__kernel_rt_sigreturn", "\xb8\xad\0\0\0\xcd\x80", ARCH_I386, 7, 160, false},
    {"__kernel_sigreturn", "\x58\xb8\x77\0\0\0\xcd\x80", ARCH_I386, 8, 4, true},
    {"__kernel_rt_sigreturn", "\x68\x11\x80\xd2\x01\0\0\xd4", ARCH_ARM64, 8, 312, false},
};

static void add_trampoline(Builder *b, const Trampoline *t, uint64_t address) {
    /* A handler returns to the first byte, and return addresses are looked up minus one. */
    uint64_t start = address - 1, size = t->size + 1;
    UnwindRule rule = {.kind = t->ends_coroutine ? RULE_OUTERMOST : RULE_SIGNAL,
                       .flags = t->ends_coroutine ? RULE_INFERRED : 0,
                       .cfa_offset = t->context};
    builder_add_span(b, SOURCE_TRAMPOLINE, start, size, &rule);
    if (t->pops) {
        rule.cfa_offset -= 4;
        builder_add_rule(b, address + 1, &rule);
    }
    builder_add_function(b, start, size, t->name, RANK_SPECIAL);
}

void trampolines_add(Builder *b, uint64_t address, uint64_t size) {
    AUTO(buffer_done) Buffer code = {0};
    if (size > SEARCH_BYTES_MAX || !elf_file_read_code(b->binary, address, size, &code))
        return;
    for (const Trampoline *t = trampolines; t < trampolines + ARRAY_SIZE(trampolines); t++) {
        if (t->arch != b->binary->arch)
            continue;
        const uint8_t *found = code.data, *end = code.data + size;
        for (; (found = memmem(found, end - found, t->code, t->size)); found += t->size)
            add_trampoline(b, t, address + (found - code.data));
    }
}
