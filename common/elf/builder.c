#include "common/elf/builder.h"

int builder_init(Builder *b, const ElfFile *binary) {
    uint64_t base = binary->segment_count ? UINT64_MAX : 0, end = 0;
    for (size_t i = 0; i < binary->segment_count; i++) {
        base = MIN(base, binary->segments[i].offset);
        end = MAX(end, binary->segments[i].offset + binary->segments[i].size);
    }
    *b = (Builder){
        .binary = binary, .base = base, .extent = end - base, .rules = TABLE_OF(UnwindRule)};
    if (b->extent >= UINT32_MAX)
        return -EFBIG;
    return table_append(&b->rules, &(UnwindRule){.kind = RULE_NONE});
}

void builder_done(Builder *b) {
    table_done(&b->rules);
    buffer_done(&b->runtime_layout);
    free(b->rows);
    free(b->spans);
    free(b->functions);
    free(b->entries);
    *b = (Builder){0};
}

bool builder_position(const Builder *b, uint64_t address, uint64_t *size, uint32_t *ret) {
    const Segment *segment = elf_file_code_segment(b->binary, address);
    if (!segment)
        return false;
    *size = MIN(*size, segment->size - (address - segment->address));
    *ret = address - segment->address + segment->offset - b->base;
    return true;
}

uint64_t builder_address(const Builder *b, uint32_t position) {
    const ElfFile *binary = b->binary;
    for (const Segment *i = binary->segments; i < binary->segments + binary->segment_count; i++)
        if (b->base + position - i->offset < i->size)
            return i->address + (b->base + position - i->offset);
    return 0;
}

bool builder_begin_span(Builder *b, RuleSource source, uint64_t address, uint64_t size) {
    uint32_t start;
    b->in_span = false;
    if (size == 0 || !builder_position(b, address, &size, &start))
        return false;
    if (ARRAY_RESERVE(b->spans, b->span_capacity, b->span_count + 1) < 0)
        b->failed = true;
    if (b->failed)
        return false;
    b->spans[b->span_count++] =
        (Span){.start = start, .end = start + size, .first_row = b->row_count, .source = source};
    b->span_address = address;
    b->in_span = true;
    return true;
}

static uint16_t intern_rule(Builder *b, const UnwindRule *rule) {
    uint32_t id = 0;
    if (table_intern(&b->rules, rule, &id) < 0)
        b->failed = true;
    /* Real programs have a few thousand. Stacks are cut at those that a row cannot name. */
    return id <= UINT16_MAX ? id : 0;
}

void builder_add_rule(Builder *b, uint64_t address, const UnwindRule *rule) {
    if (!b->in_span)
        return;
    Span *span = &b->spans[b->span_count - 1];
    if (address - b->span_address >= span->end - span->start)
        return;
    BuilderRow row = {span->start + (address - b->span_address), intern_rule(b, rule)};
    BuilderRow *last = span->row_count ? &b->rows[b->row_count - 1] : NULL;
    if (last && (row.position < last->position || row.rule == last->rule))
        return;
    if (last && row.position == last->position) {
        *last = row;
    } else if (ARRAY_RESERVE(b->rows, b->row_capacity, b->row_count + 1) < 0) {
        b->failed = true;
    } else {
        b->rows[b->row_count++] = row;
        span->row_count++;
    }
}

void builder_add_span(Builder *b, RuleSource source, uint64_t address, uint64_t size,
                      const UnwindRule *rule) {
    if (builder_begin_span(b, source, address, size))
        builder_add_rule(b, address, rule);
}

BuilderFunction *builder_add_function(Builder *b, uint64_t address, uint64_t size, const char *name,
                                      NameRank rank) {
    uint32_t position;
    if (!builder_position(b, address, &size, &position))
        return NULL;
    if (ARRAY_RESERVE(b->functions, b->function_capacity, b->function_count + 1) < 0) {
        b->failed = true;
        return NULL;
    }
    BuilderFunction *function = &b->functions[b->function_count++];
    *function = (BuilderFunction){.position = position,
                                  .size = size,
                                  .name = name,
                                  .length = strnlen(name, PROFILE_STRING_MAX - sizeof "@plt"),
                                  .rank = *name ? rank : RANK_NAMELESS};
    return function;
}

void builder_add_frame_entry(Builder *b, uint64_t address, uint64_t fde) {
    uint64_t size = 1;
    uint32_t position;
    if (!builder_position(b, address, &size, &position))
        return;
    if (ARRAY_RESERVE(b->entries, b->entry_capacity, b->entry_count + 1) < 0)
        b->failed = true;
    else
        b->entries[b->entry_count++] = (IndexFrameRow){position, fde};
}

static int compare_spans(const void *left, const void *right) {
    const Span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void builder_sort_spans(Builder *b) {
    b->in_span = false;
    if (b->span_count)
        qsort(b->spans, b->span_count, sizeof *b->spans, compare_spans);
}

UnwindRule rule_at_entry(Arch arch) {
    const ArchInfo *info = arch_info(arch);
    UnwindRule rule = {.kind = RULE_PLAIN, .cfa_register = info->sp};
    if (info->link == REGISTERS_MAX) {
        rule.cfa_offset = info->word_size;
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = -info->word_size;
    }
    return rule;
}
