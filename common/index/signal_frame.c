#include "common/index/signal_frame.h"

#define ARM64_FPSIMD_MAGIC 0x46508001
#define X86_64_UCONTEXT_BYTES 304
#define SIGNAL_MAX 64
#define HANDLER_STACK_MAX (1 * MIB)

enum {
    X86_64_RAX = 0,
    X86_64_RDX = 1,
    X86_64_RSI = 4,
    X86_64_RDI = 5,
};

/* The kernel's struct sigcontext, from the first register that unwinding uses. */
typedef struct Layout {
    uint8_t count;     /* of registers; the pc follows them in `slots` */
    uint8_t slots[17]; /* in words; on arm64 the registers are in order */
    uint16_t mark;     /* the offset of the code segment, or of arm64's first record */
    uint8_t top_count;
    uint16_t tops[5]; /* its offsets from the stack pointer, between handler and sigreturn */
} Layout;

static const Layout layouts[ARCH_COUNT] = {
    [ARCH_X86_64] = {.count = 16,
                     .slots = {13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16},
                     .mark = 144,
                     .top_count = 2,
                     .tops = {40, 48}},
    [ARCH_I386] = {.count = 8,
                   .slots = {11, 10, 9, 8, 7, 6, 5, 4, 14},
                   .mark = 60,
                   .top_count = 5,
                   .tops = {0, 4, 8, 160, 164}},
    [ARCH_ARM64] = {.count = 32, .mark = 280, .top_count = 1, .tops = {312}},
};

static bool is_mark(Arch arch, uint32_t word) {
    if (arch == ARCH_ARM64)
        return word == ARM64_FPSIMD_MAGIC;
    /* 64-bit code, also under Xen; 32-bit code, also on a 32-bit kernel. */
    uint16_t segment = word;
    return segment == 0x33 || segment == 0xe033 || segment == 0x23 || segment == 0x73;
}

StepResult signal_frame_read(Arch arch, const StackCopy *stack, uint64_t context, Registers *ret) {
    const Layout *layout = &layouts[arch];
    uint64_t value, word_size = arch_info(arch)->word_size;
    if (!stack_copy_read(stack, context + layout->mark, sizeof(uint32_t), &value))
        return STEP_COPY_ENDED;
    if (!is_mark(arch, value))
        return STEP_BAD;

    Registers saved = {.arch = arch};
    for (unsigned number = 0; number <= layout->count; number++) {
        unsigned slot = arch == ARCH_ARM64 ? number : layout->slots[number];
        if (!stack_copy_read(stack, context + slot * word_size, word_size, &value))
            return STEP_COPY_ENDED;
        if (number < layout->count)
            registers_set(&saved, number, value);
        else
            saved.pc = value;
    }
    *ret = saved;
    return STEP_OK;
}

bool signal_frame_is_on_top(const Registers *r, const StackCopy *stack, Registers *ret_saved) {
    const Layout *layout = &layouts[r->arch];
    uint64_t sp = r->value[arch_info(r->arch)->sp];
    for (unsigned i = 0; i < layout->top_count; i++)
        if (signal_frame_read(r->arch, stack, sp + layout->tops[i], ret_saved) == STEP_OK)
            return true;
    return false;
}

/* x86-64 sets the stack pointer last, so until then the frame is not in the copy. But the handler's
 * arguments are set first, and point into it. */
static bool awaits_stack_pointer(const Registers *r) {
    uint64_t context = r->value[X86_64_RDX];
    return r->value[X86_64_RSI] - context == X86_64_UCONTEXT_BYTES && !r->value[X86_64_RAX] &&
           r->value[X86_64_RDI] - 1 < SIGNAL_MAX && context % 16 == 0 &&
           context - r->value[arch_info(r->arch)->sp] > HANDLER_STACK_MAX;
}

bool signal_has_torn(const Registers *r, const Registers *saved) {
    unsigned link = arch_info(r->arch)->link;
    if (saved)
        return saved->pc == r->pc ||
               (registers_know(r, link) && saved->value[link] == r->value[link]);
    return r->arch == ARCH_X86_64 && awaits_stack_pointer(r);
}
