#include "runtime/go/rules.h"

#include "common/base/text.h"
#include "common/elf/trampolines.h"
#include "runtime/go/layout.h"

#define FLAG_WRITES_SP 2
#define C_REGISTERS_BYTES 48 /* that crosscall2 saves: rbp first, and rbx last */

typedef enum Role {
    ROLE_ORDINARY,
    ROLE_OUTERMOST,
    ROLE_SWITCH,
    ROLE_INJECTED,
    ROLE_SIGNAL,
    ROLE_CALLED_BY_C,
} Role;

typedef struct Special {
    const char *name;
    Role role;
    GoSwitch how;
} Special;

/* Before Go 1.17 no flag marks those that switch. */
static const Special specials[] = {
    {"runtime.goexit", ROLE_OUTERMOST},
    {"runtime.mstart", ROLE_OUTERMOST},
    {"runtime.rt0_go", ROLE_OUTERMOST},
    {"runtime.asyncPreempt", ROLE_INJECTED},
    {"runtime.sigpanic", ROLE_INJECTED},
    {"runtime.sigpanic0", ROLE_INJECTED},
    {"runtime.sigreturn", ROLE_SIGNAL},
    {"runtime.sigreturn__sigaction", ROLE_SIGNAL},
    {"crosscall2", ROLE_CALLED_BY_C},
    {"runtime.schedule", ROLE_ORDINARY, GO_SWITCH_DETACHED},
    {"runtime.goschedImpl", ROLE_ORDINARY, GO_SWITCH_DETACHED},
    {"runtime.needm", ROLE_ORDINARY, GO_SWITCH_DETACHED},
    {"runtime.dropm", ROLE_ORDINARY, GO_SWITCH_DETACHED},
    {"runtime.systemstack", ROLE_SWITCH, GO_SWITCH_SYSTEM_STACK},
    {"runtime.morestack", ROLE_SWITCH, GO_SWITCH_MORE_STACK},
    {"runtime.mcall", ROLE_SWITCH, GO_SWITCH_FOR_GOOD},
    {"gogo", ROLE_SWITCH, GO_SWITCH_RESUME},
    {"runtime.gogo", ROLE_SWITCH, GO_SWITCH_RESUME},
    {"runtime.asmcgocall", ROLE_SWITCH, GO_SWITCH_CGO_CALL},
    {"runtime.cgocallback", ROLE_SWITCH, GO_SWITCH_CGO_CALLBACK},
    {"runtime.jmpdefer", ROLE_SWITCH},
    {"runtime.clone", ROLE_SWITCH},
    {"runtime.nanotime1", ROLE_SWITCH},
    {"runtime.walltime1", ROLE_SWITCH},
};

static Special find_role(const GoFunction *f, Arch arch) {
    Special found = {.role = f->flags & FLAG_WRITES_SP ? ROLE_SWITCH : ROLE_ORDINARY};
    if (text_after(f->name, "_rt0_"))
        found.role = text_ends_with(f->name, "_lib") ? ROLE_ORDINARY : ROLE_OUTERMOST;
    bool may_be_listed = text_after(f->name, "runtime.") || !strchr(f->name, '.');
    for (size_t i = 0; may_be_listed && i < ARRAY_SIZE(specials); i++)
        if (text_equal(f->name, specials[i].name))
            found = specials[i];
    /* On arm64 the injected call also moves the link register to where no rule can say. */
    if (found.role == ROLE_INJECTED && arch == ARCH_ARM64)
        found.role = ROLE_SWITCH;
    if (arch != ARCH_X86_64)
        found.how = GO_SWITCH_NONE;
    return found;
}

/* The address of these instructions in the function, or 0. */
static uint64_t find_code(const Detection *d, const GoFunction *f, const char *code) {
    Cursor bytes = detection_bytes(d, f->start);
    const uint8_t *found =
        bytes.size ? memmem(bytes.data, MIN(bytes.size, f->end - f->start), code, strlen(code))
                   : NULL;
    return found ? f->start + (found - bytes.data) : 0;
}

typedef struct Stretch {
    uint64_t start, end;
} Stretch;

/* To call C or the vDSO, the runtime's assembly keeps its stack pointer in r12 or rbx for a while.
 */
static Stretch find_borrowed_stack(const Detection *d, const GoFunction *f) {
    static const char *const moves[][2] = {{"\x49\x89\xe4", "\x4c\x89\xe4"},
                                           {"\x48\x89\xe3", "\x48\x89\xdc"}};
    if (d->files[0]->arch != ARCH_X86_64 ||
        (!text_after(f->name, "runtime.") && !text_equal(f->name, "time.now")))
        return (Stretch){0};
    for (size_t i = 0; i < ARRAY_SIZE(moves); i++) {
        uint64_t save = find_code(d, f, moves[i][0]), restore = find_code(d, f, moves[i][1]);
        if (save && restore > save)
            return (Stretch){save, restore + strlen(moves[i][1])};
    }
    return (Stretch){0};
}

/* Go has no callee-saved registers, and saves the frame pointer only some way into a prologue. */
static UnwindRule rule_for(Arch arch, int32_t frame_size, Special special) {
    UnwindRule rule = rule_at_entry(arch);
    rule.cfa_offset += frame_size;
    rule.cfa_addend = special.how;
    rule.flags = special.role == ROLE_INJECTED ? RULE_INJECTED : 0;
    if (special.role == ROLE_SWITCH)
        rule.kind = RULE_SWITCH;
    if (arch == ARCH_ARM64 && frame_size > 0) {
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = -frame_size;
    }

    bool is_for_c = special.role == ROLE_CALLED_BY_C && arch == ARCH_X86_64;
    if (is_for_c && frame_size > C_REGISTERS_BYTES) {
        rule.fp_how = rule.aux_how = SAVED_AT_CFA;
        rule.fp_offset = -16;
        rule.aux_offset = -8 - C_REGISTERS_BYTES;
    } else if (!is_for_c || frame_size > 0) {
        rule.fp_how = rule.aux_how = SAVED_LOST;
    }
    return rule;
}

static void add_frame_sizes(Builder *b, const GoFunction *f, Special special, Stretch borrowed) {
    static const UnwindRule by_frame_pointer = {.kind = RULE_SWITCH,
                                                .cfa_addend = GO_SWITCH_FRAME_POINTER};
    Cursor c = f->sizes;
    int64_t size = -1, borrowing_size = -1;
    uint64_t address = f->start;
    while (address < f->end) {
        int32_t change = cursor_zigzag(&c);
        uint64_t end = address + (uint64_t)(uint32_t)cursor_varint(&c) * f->quantum;
        size += change;
        if (c.failed || end == address || (!change && address > f->start) || size < 0 ||
            size > INT32_MAX / 2)
            break;
        /* What follows the epilogue with the whole frame is a branch of the borrowed stretch. */
        UnwindRule rule = rule_for(b->binary->arch, size, special);
        if (borrowed.start != address)
            builder_add_rule(b, address, size == borrowing_size ? &by_frame_pointer : &rule);
        if (borrowed.start >= address && borrowed.start < end) {
            if (!size || borrowed.end >= end)
                break;
            borrowing_size = size;
            builder_add_rule(b, borrowed.start, &by_frame_pointer);
            builder_add_rule(b, borrowed.end, &rule);
        }
        address = end;
    }
    builder_add_rule(b, address, &(UnwindRule){.kind = RULE_SWITCH});
}

void go_add_rules(const Detection *d, const GoFunction *f) {
    Builder *b = d->builder;
    uint64_t size = f->end - f->start;
    Special special = find_role(f, b->binary->arch);
    Stretch borrowed = {0};
    if (special.role == ROLE_SWITCH && !special.how)
        borrowed = find_borrowed_stack(d, f);
    if (borrowed.start)
        special.role = ROLE_ORDINARY;
    /* SUBQ $n, SP; ANDQ $~15, SP */
    if (special.how == GO_SWITCH_CGO_CALL && find_code(d, f, "\x48\x83\xec\x10\x48\x83\xe4\xf0"))
        ((GoLayout *)d->layout)->cgo_call_bytes = 0x10;
    if (special.how == GO_SWITCH_CGO_CALL && find_code(d, f, "\x48\x83\xec\x40\x48\x83\xe4\xf0"))
        ((GoLayout *)d->layout)->cgo_call_bytes = 0x40;

    if (special.role == ROLE_SIGNAL)
        trampolines_add(b, f->start, MIN(size, 64));
    if (special.role == ROLE_OUTERMOST)
        builder_add_span(b, SOURCE_RUNTIME, f->start, size, &(UnwindRule){.kind = RULE_OUTERMOST});
    else if (special.role == ROLE_SIGNAL || (special.role == ROLE_SWITCH && !special.how))
        builder_add_span(b, SOURCE_RUNTIME, f->start, size, &(UnwindRule){.kind = RULE_SWITCH});
    else if (builder_begin_span(b, SOURCE_RUNTIME, f->start, size))
        add_frame_sizes(b, f, special, borrowed);
}
