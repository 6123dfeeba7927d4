#include "worker/infer/nonlocal_exits.h"

#include "worker/infer/machine.h"

#define X86_64_RCX 2
#define I386_ECX 1
#define UNWINDER_BYTES_MAX (4 * KIB)
#define ARM64_UNWINDER_FRAME_MIN 1024 /* it holds two sets of all registers */
#define ARM64_EXIT_INSTRUCTIONS 64
#define HOOK_INSTRUCTIONS 4
/* A switch saves and loads a set of registers, and does little else. */
#define SWITCH_BYTES_MIN 48
#define SWITCH_BYTES_MAX 512
/* Larger binaries are not searched: they rarely switch contexts by hand, and it would be slow. */
#define SWITCH_CODE_BYTES_MAX (4 * MIB)

static void cut(Builder *b, uint64_t start, uint64_t end) {
    builder_add_span(b, SOURCE_REPAIR, start, end - start,
                     &(UnwindRule){.kind = RULE_SWITCH, .flags = RULE_INFERRED});
}

/* The row at which __builtin_eh_return has the handler's stack pointer in rcx, or NULL. */
static const BuilderRow *find_handler_entry(const Builder *b, const Span *span) {
    Arch arch = b->binary->arch;
    unsigned rcx = arch == ARCH_I386 ? I386_ECX : X86_64_RCX;
    for (uint32_t row = span->first_row; row < span->first_row + span->row_count; row++) {
        const UnwindRule *rule = builder_rule(b, row);
        if (rule->kind == RULE_PLAIN && rule->cfa_register == rcx &&
            rule->cfa_offset == (int32_t)arch_info(arch)->word_size)
            return &b->rows[row];
    }
    return NULL;
}

/* The last call but one before that row overwrites the function's saved registers, and its return
 * address, with the handler's. The last call is a hook for debuggers. The jump that follows is cut
 * too: its rule takes the handler's address for that of a call. */
static void cut_handler_entry(Builder *b, Region code, uint64_t row_address) {
    uint64_t at = code.address, last_call = 0, call_before = 0;
    for (Instruction i; machine_step(b->binary->arch, code, at, NULL, &i);) {
        if (i.flow == FLOW_CALL) {
            call_before = last_call;
            last_call = at;
        }
        at += i.size;
        if (at > row_address && (i.flow == FLOW_RETURN || i.flow == FLOW_JUMP))
            break;
    }
    if (call_before)
        cut(b, call_before, at);
}

/* For a function whose only rule is that of its entry. */
static void cut_switch(Builder *b, Region code) {
    Arch arch = b->binary->arch;
    FrameState state = frame_at_entry(arch);
    uint64_t at = code.address, switched = 0;
    for (Instruction i; machine_step(arch, code, at, &state, &i);) {
        at += i.size;
        if (!switched && state.sp_height == HEIGHT_UNKNOWN)
            switched = at;
        if (switched && (i.flow == FLOW_RETURN || i.flow == FLOW_JUMP)) {
            cut(b, switched, at);
            return;
        }
    }
}

static bool may_switch(const Builder *b, const Span *span) {
    const UnwindRule at_entry = rule_at_entry(b->binary->arch);
    uint32_t size = span->end - span->start;
    return b->extent <= SWITCH_CODE_BYTES_MAX && span->row_count == 1 && size >= SWITCH_BYTES_MIN &&
           size <= SWITCH_BYTES_MAX &&
           memcmp(builder_rule(b, span->first_row), &at_entry, sizeof at_entry) == 0;
}

/* GCC saves the return address at the bottom of the frame. */
static bool may_be_arm64_unwinder(const Builder *b, const Span *span) {
    for (uint32_t row = span->first_row; row < span->first_row + span->row_count; row++)
        if (builder_rule(b, row)->return_offset <= -ARM64_UNWINDER_FRAME_MIN)
            return true;
    return false;
}

static bool does_nothing(const ElfFile *binary, uint64_t address) {
    Instruction i = {.flow = FLOW_NEXT};
    for (unsigned n = 0; n < HOOK_INSTRUCTIONS && (i.flow == FLOW_NEXT || i.flow == FLOW_PADDING);
         n++, address += i.size)
        if (!machine_step(binary->arch, elf_file_at(binary, address), address, NULL, &i))
            return false;
    return i.flow == FLOW_RETURN;
}

/* Follows the way out from the call before the hook, which can jump to a shared epilogue. It is cut
 * if it calls nothing else, and ends by moving the stack pointer by a register. */
static void cut_arm64_exit(Builder *b, Region code, uint64_t at) {
    uint64_t path[ARM64_EXIT_INSTRUCTIONS];
    unsigned count = 0, calls = 0;
    FrameState state = frame_at_entry(ARCH_ARM64);
    Instruction i;
    do {
        if (count == ARRAY_SIZE(path) || !machine_step(ARCH_ARM64, code, at, &state, &i))
            return;
        path[count++] = at;
        calls += i.flow == FLOW_CALL;
        at = i.flow == FLOW_JUMP ? i.target : at + i.size;
    } while (at && i.flow != FLOW_RETURN);
    for (unsigned n = 0; n < count && calls == 2 && state.sp_height == HEIGHT_UNKNOWN; n++)
        cut(b, path[n], path[n] + i.size);
}

/* On arm64 no rule shows __builtin_eh_return, so it is found by the hook. */
static void cut_arm64_handler_entry(Builder *b, Region code) {
    uint64_t at = code.address, last_call = 0;
    for (Instruction i; machine_step(ARCH_ARM64, code, at, NULL, &i); at += i.size) {
        if (i.flow != FLOW_CALL)
            continue;
        if (last_call && i.target && does_nothing(b->binary, i.target))
            cut_arm64_exit(b, code, last_call);
        last_call = at;
    }
}

void nonlocal_exits_add(Builder *b) {
    bool is_arm64 = b->binary->arch == ARCH_ARM64;
    AUTO(buffer_done) Buffer bytes = {0};
    for (size_t i = 0, count = b->span_count; i < count; i++) {
        Span span = b->spans[i];
        uint32_t size = span.end - span.start;
        if (span.source != SOURCE_EH_FRAME || size > UNWINDER_BYTES_MAX)
            continue;
        const BuilderRow *entry = is_arm64 ? NULL : find_handler_entry(b, &span);
        if (is_arm64 ? !may_be_arm64_unwinder(b, &span) : !entry && !may_switch(b, &span))
            continue;
        uint64_t start = builder_address(b, span.start);
        if (!elf_file_read_code(b->binary, start, size, &bytes))
            continue;
        Region code = {cursor_make(bytes.data, bytes.size), start};
        if (is_arm64)
            cut_arm64_handler_entry(b, code);
        else if (entry)
            cut_handler_entry(b, code, start + (entry->position - span.start));
        else
            cut_switch(b, code);
    }
}
