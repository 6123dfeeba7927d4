#include "worker/infer/cfi_fixup_arm64.h"

#include "worker/infer/flow.h"

#define INSTRUCTION_BYTES 4
#define FUNCTION_BYTES_MAX (16 * MIB)
#define INSTRUCTIONS_MAX 50000000 /* some seconds' work; later functions are cut */
#define X0 0
#define PLT_PUSH_BYTES 16

static const UnwindRule unknown = {.kind = RULE_SWITCH, .flags = RULE_INFERRED};

/* A function, and a place in its rows that only moves forward. */
typedef struct Function {
    const Builder *builder;
    Span span;
    Region code;
    uint32_t row;
} Function;

static UnwindRule stated_rule(Function *f, uint64_t address) {
    const BuilderRow *rows = f->builder->rows + f->span.first_row;
    while (f->row + 1 < f->span.row_count &&
           rows[f->row + 1].position - f->span.start <= address - f->code.address)
        f->row++;
    return *builder_rule(f->builder, f->span.first_row + f->row);
}

/* The height of the register that a rule is based on, where the state follows that. */
static int32_t *base_height(FrameState *state, const UnwindRule *rule) {
    const ArchInfo *arch = arch_info(ARCH_ARM64);
    if (rule->kind != RULE_PLAIN)
        return NULL;
    return rule->cfa_register == arch->sp   ? &state->sp_height
           : rule->cfa_register == arch->fp ? &state->fp_height
                                            : NULL;
}

static bool has_no_frame(const UnwindRule *rule) {
    return rule->kind == RULE_PLAIN && rule->cfa_register == arch_info(ARCH_ARM64)->sp &&
           rule->cfa_offset == 0;
}

/* An FDE that describes an epilogue is taken to be right at every instruction. */
static bool describes_an_epilogue(const Builder *b, const Span *span) {
    for (uint32_t row = span->first_row + 1; row < span->first_row + span->row_count; row++)
        if (has_no_frame(builder_rule(b, row)) && !has_no_frame(builder_rule(b, row - 1)))
            return true;
    return false;
}

/* Whether an instruction changes what its rule relies on, and the next rule takes no notice. */
static bool needs_fixup(Function f) {
    for (size_t offset = INSTRUCTION_BYTES; offset < f.code.bytes.size;
         offset += INSTRUCTION_BYTES) {
        uint64_t address = f.code.address + offset - INSTRUCTION_BYTES;
        UnwindRule rule = stated_rule(&f, address);
        UnwindRule next = stated_rule(&f, address + INSTRUCTION_BYTES);
        FrameState state = {.sp_height = HEIGHT_UNKNOWN, .fp_height = HEIGHT_UNKNOWN};
        int32_t *height = base_height(&state, &rule);
        if (!height || memcmp(&rule, &next, sizeof rule) != 0)
            continue;
        *height = rule.cfa_offset;
        Instruction i;
        if (machine_step(ARCH_ARM64, f.code, address, &state, &i) &&
            (*height != rule.cfa_offset ||
             (rule.return_how == SAVED_SAME && state.places[KEPT_RETURN] == PLACE_LOST)))
            return true;
    }
    return false;
}

static bool is_in_place(SavedHow how, int32_t offset, int32_t place) {
    return how == SAVED_SAME ? place == PLACE_REGISTER : how == SAVED_AT_CFA && place == offset;
}

static bool holds(const UnwindRule *rule, FrameState state) {
    const int32_t *height = base_height(&state, rule);
    return height && *height == rule->cfa_offset &&
           is_in_place(rule->return_how, rule->return_offset, state.places[KEPT_RETURN]) &&
           is_in_place(rule->fp_how, rule->fp_offset, state.places[KEPT_FP]);
}

/* Exceptions pass through calls, so there the information is right, unless it is plainly absent. */
static bool is_trusted(const UnwindRule *rule, const Instruction *i) {
    return i->flow == FLOW_CALL && rule->return_how != SAVED_SAME;
}

static bool agrees_at_calls(Function f, const Table *points) {
    for (uint32_t n = 0; n < points->count; n++) {
        const FlowPoint *point = table_row(points, n);
        UnwindRule rule = stated_rule(&f, point->address);
        if (is_trusted(&rule, &point->instruction) && !holds(&rule, point->state))
            return false;
    }
    return true;
}

/* `point` is NULL where the flow of control was not followed. */
static UnwindRule best_rule(Function *f, uint64_t address, const FlowPoint *point) {
    UnwindRule stated = stated_rule(f, address);
    Instruction i;
    if (stated.kind != RULE_PLAIN)
        return stated;
    if (!point)
        return machine_step(ARCH_ARM64, f->code, address, NULL, &i) && is_trusted(&stated, &i)
                   ? stated
                   : unknown;
    if (holds(&stated, point->state))
        return stated;
    UnwindRule inferred = frame_rule(ARCH_ARM64, &point->state);
    return inferred.kind == RULE_NONE ? unknown : inferred;
}

static void follow_code(Builder *b, Function f, FlowContext *flow) {
    uint64_t start = f.code.address, end = start + f.code.bytes.size;
    FlowResult result;
    flow->code = f.code;
    bool is_followed =
        flow_follow(flow, (EntryPoint){start, EVIDENCE_CALLED, false}, end, &result) &&
        agrees_at_calls(f, &result.points);
    builder_begin_span(b, SOURCE_REPAIR, start, end - start);
    uint32_t next = 0, count = is_followed ? result.points.count : 0;
    for (uint64_t address = start; address < end; address += INSTRUCTION_BYTES) {
        const FlowPoint *point = next < count ? table_row(&result.points, next) : NULL;
        bool is_here = point && point->address == address;
        next += is_here;
        UnwindRule rule = best_rule(&f, address, is_here ? point : NULL);
        builder_add_rule(b, address, &rule);
    }
    table_done(&result.points);
}

static int32_t below_plt_push(SavedHow how, int32_t offset) {
    return how == SAVED_SAME     ? 0
           : how == SAVED_AT_CFA ? height_plus(offset, -PLT_PUSH_BYTES)
                                 : offset;
}

/* glibc's lazy binder is entered with two registers that the PLT has pushed. Its FDE leaves them
 * out of the frame, and so has the return address above it. */
static UnwindRule with_plt_push(UnwindRule rule) {
    rule.flags |= RULE_INFERRED;
    rule.cfa_offset = height_plus(rule.cfa_offset, PLT_PUSH_BYTES);
    if (rule.cfa_offset == 0)
        rule.return_how = SAVED_SAME;
    rule.return_offset = below_plt_push(rule.return_how, rule.return_offset);
    rule.fp_offset = below_plt_push(rule.fp_how, rule.fp_offset);
    rule.aux_offset = below_plt_push(rule.aux_how, rule.aux_offset);
    return rule;
}

static bool omits_plt_push(const UnwindRule *rule) {
    return has_no_frame(rule) && rule->return_how == SAVED_AT_CFA &&
           rule->return_offset == PLT_PUSH_BYTES / 2;
}

/* The FDEs of longjmp and setcontext base the CFA on their argument, which is no stack pointer. */
static bool is_in_argument(const UnwindRule *rule) {
    return rule->kind == RULE_PLAIN && rule->cfa_register == X0;
}

static UnwindRule without_argument(UnwindRule rule) {
    return is_in_argument(&rule) ? unknown : rule;
}

/* Rewrites all the rules of a span if any one of them has the fault. */
static bool revise(Builder *b, const Span *span, bool (*shows_need)(const UnwindRule *rule),
                   UnwindRule (*change)(UnwindRule rule)) {
    uint32_t row = span->first_row, end = row + span->row_count;
    while (row < end && !shows_need(builder_rule(b, row)))
        row++;
    if (row == end)
        return false;
    uint64_t start = builder_address(b, span->start);
    builder_begin_span(b, SOURCE_REPAIR, start, span->end - span->start);
    for (row = span->first_row; row < end; row++) {
        UnwindRule rule = change(*builder_rule(b, row));
        builder_add_rule(b, start + (b->rows[row].position - span->start), &rule);
    }
    return true;
}

void cfi_fixup_arm64(Builder *b) {
    FlowContext flow = {.arch = ARCH_ARM64, .budget = INSTRUCTIONS_MAX, .knows_ends = true};
    AUTO(buffer_done) Buffer bytes = {0};
    for (size_t i = 0, count = b->span_count; i < count && !b->failed; i++) {
        Span span = b->spans[i];
        uint64_t start = builder_address(b, span.start), size = span.end - span.start;
        if ((span.source != SOURCE_EH_FRAME && span.source != SOURCE_DEBUG_FRAME) ||
            !span.row_count || revise(b, &span, omits_plt_push, with_plt_push) ||
            revise(b, &span, is_in_argument, without_argument) ||
            !has_no_frame(builder_rule(b, span.first_row)) || describes_an_epilogue(b, &span) ||
            size > FUNCTION_BYTES_MAX || !elf_file_read_code(b->binary, start, size, &bytes))
            continue;
        Function f = {b, span, {cursor_make(bytes.data, bytes.size), start}, 0};
        if (needs_fixup(f))
            follow_code(b, f, &flow);
    }
}
