#include "worker/infer/repair.h"

#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "worker/infer/flow.h"

/* Larger binaries are not checked: they rarely hold such assembly, and it would be slow. */
#define CODE_BYTES_MAX (4 * MIB)
#define INSTRUCTIONS_MAX 1000000
#define PROLOGUE_INSTRUCTIONS 4
#define PROLOGUE_BYTES 32

static bool starts_with_a_frame(Arch arch, Region code) {
    FrameState state = frame_at_entry(arch);
    Instruction i = {.flow = FLOW_NEXT};
    uint64_t address = code.address;
    for (unsigned n = 0; n < PROLOGUE_INSTRUCTIONS && i.flow == FLOW_NEXT; n++, address += i.size)
        if (!machine_step(arch, code, address, &state, &i))
            break;
    return state.sp_height != frame_at_entry(arch).sp_height;
}

static bool contradicts(const Builder *b, const Span *span, uint64_t start, const Table *points) {
    uint32_t row = span->first_row, last = span->first_row + span->row_count - 1;
    for (uint32_t i = 0; i < points->count; i++) {
        const FlowPoint *point = table_row(points, i);
        while (row < last && b->rows[row + 1].position - span->start <= point->address - start)
            row++;
        const UnwindRule *rule = builder_rule(b, row);
        if (rule->kind == RULE_PLAIN && rule->cfa_register == arch_info(b->binary->arch)->sp &&
            point->instruction.flow != FLOW_PADDING && point->state.sp_height != HEIGHT_UNKNOWN &&
            point->state.sp_height != rule->cfa_offset)
            return true;
    }
    return false;
}

static bool load(const Builder *b, uint64_t address, size_t size, Buffer *code, FlowContext *flow) {
    if (!elf_file_read_code(b->binary, address, size, code))
        return false;
    flow->code = (Region){cursor_make(code->data, code->size), address};
    return true;
}

void repair_rules(Builder *b) {
    Arch arch = b->binary->arch;
    if (b->extent > CODE_BYTES_MAX)
        return;
    /* Its string functions have many rows, and some of them are wrong. */
    bool check_all = arch == ARCH_I386 && text_equal(symbols_soname(b->binary), "libc.so.6");
    const UnwindRule at_entry = rule_at_entry(arch);
    FlowContext flow = {.arch = arch, .budget = INSTRUCTIONS_MAX};
    AUTO(buffer_done) Buffer code = {0};
    for (size_t i = 0, count = b->span_count; i < count && flow.budget > 0; i++) {
        Span span = b->spans[i];
        uint64_t start = builder_address(b, span.start), size = span.end - span.start;
        if (span.source != SOURCE_EH_FRAME || !span.row_count ||
            (span.row_count > 1 && !check_all) ||
            memcmp(builder_rule(b, span.first_row), &at_entry, sizeof at_entry) != 0)
            continue;
        if (!check_all && !(load(b, start, MIN(size, PROLOGUE_BYTES), &code, &flow) &&
                            starts_with_a_frame(arch, flow.code)))
            continue;
        flow.budget -= size / PROLOGUE_BYTES;
        if (!load(b, start, size, &code, &flow))
            continue;

        FlowResult function;
        if (flow_follow(&flow, (EntryPoint){start, EVIDENCE_NAMED, false}, start + size,
                        &function) &&
            function.returns && contradicts(b, &span, start, &function.points))
            flow_add_rules(b, SOURCE_REPAIR, &function);
        table_done(&function.points);
    }
}
