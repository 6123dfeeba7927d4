#include "daemon/worker/gaps.h"

#include "common/base/text.h"
#include "daemon/worker/flow.h"
#include "daemon/worker/trampolines.h"

#define GAP_BYTES_MAX (16 * MIB)
#define INSTRUCTIONS_MAX 6000000 /* about a second's work */
#define ALIGNMENT 16

/* glibc ends clone's FDE before the system call: syscall; test %rax,%rax; jl ...; je +1; ret. */
#define CLONE_TAIL "\x0f\x05\x48\x85\xc0\x7c"
#define CLONE_TAIL_BYTES 10

typedef struct Gap {
    uint64_t start, end;
} Gap;

typedef struct Survey {
    Builder *builder;
    Table gaps; /* of Gap */
    EntryPoint *entries;
    size_t entry_count, entry_capacity;
    Buffer code;
    FlowContext flow;
} Survey;

static void add_gap(Survey *s, uint64_t start, uint64_t end, bool is_between_rules) {
    uint64_t size = end - start;
    bool is_padding =
        is_between_rules && size < ALIGNMENT && end % ALIGNMENT == 0 && size != CLONE_TAIL_BYTES;
    if (!is_padding && size <= GAP_BYTES_MAX && table_append(&s->gaps, &(Gap){start, end}) < 0)
        s->builder->failed = true;
}

/* `*next` is the first span that has not been passed, since ranges mostly come in order. */
static void find_gaps_in(Survey *s, uint64_t address, uint64_t size, size_t *next) {
    const Builder *b = s->builder;
    uint32_t start;
    if (!builder_position(b, address, &size, &start))
        return;
    if (*next > 0 && b->spans[*next - 1].end > start)
        *next = 0;
    uint32_t position = start, end = start + size;
    for (; *next < b->span_count && b->spans[*next].start < end; ++*next) {
        const Span *span = &b->spans[*next];
        if (span->start > position)
            add_gap(s, address + (position - start), address + (span->start - start),
                    position > start);
        position = MAX(position, span->end);
    }
    if (position < end)
        add_gap(s, address + (position - start), address + size, false);
}

static void find_gaps(Survey *s) {
    const Binary *binary = s->builder->binary;
    GElf_Shdr header;
    const char *name;
    size_t next = 0, count = 0;
    builder_sort_spans(s->builder);
    for (Elf_Scn *i = NULL; count < 64 && (i = binary_next_section(binary, i, &header, &name));) {
        if (header.sh_flags & SHF_EXECINSTR) {
            find_gaps_in(s, header.sh_addr, header.sh_size, &next);
            count++;
        }
    }
    for (size_t i = 0; count == 0 && i < binary->segment_count; i++)
        find_gaps_in(s, binary->segments[i].address, binary->segments[i].size, &next);
}

static void add_entry(Survey *s, uint64_t address, Evidence evidence) {
    if (!binary_code_segment(s->builder->binary, address))
        return;
    if (ARRAY_RESERVE(s->entries, s->entry_capacity, s->entry_count + 1) < 0)
        s->builder->failed = true;
    else
        s->entries[s->entry_count++] = (EntryPoint){address, evidence, false};
}

static void add_entries_of_array(Survey *s, uint64_t tag, uint64_t size_tag) {
    const Binary *binary = s->builder->binary;
    Cursor all = binary_at(binary, binary_dynamic(binary, tag)).bytes;
    Cursor array = cursor_slice(&all, binary_dynamic(binary, size_tag));
    while (cursor_left(&array))
        add_entry(s, cursor_uint(&array, binary->word_size), EVIDENCE_CALLED);
}

static uint64_t address_of(const Builder *b, uint32_t position) {
    const Binary *binary = b->binary;
    for (const Segment *i = binary->segments; i < binary->segments + binary->segment_count; i++)
        if (b->base + position - i->offset < i->size)
            return i->address + (b->base + position - i->offset);
    return 0;
}

static bool never_returns(const char *name) {
    static const char *const names[] = {
        "abort",        "exit",           "Exit",
        "assert_fail",  "stack_chk_fail", "stack_chk_fail_local",
        "chk_fail",     "longjmp",        "longjmp_chk",
        "pthread_exit", "cxa_throw",      "Unwind_Resume",
    };
    name += strspn(name, "_");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (*name == *names[i] && text_equal(name, names[i]))
            return true;
    return false;
}

static void add_declared_entries(Survey *s) {
    const Builder *b = s->builder;
    const Binary *binary = b->binary;
    /* Old linkers give a library the start of its text as an entry point. */
    if (binary_segment(binary, PT_INTERP).bytes.size || !binary_dynamic(binary, DT_NEEDED))
        add_entry(s, binary->header.e_entry, EVIDENCE_PROGRAM_ENTRY);
    add_entry(s, binary_dynamic(binary, DT_INIT), EVIDENCE_CALLED);
    add_entry(s, binary_dynamic(binary, DT_FINI), EVIDENCE_CALLED);
    add_entries_of_array(s, DT_INIT_ARRAY, DT_INIT_ARRAYSZ);
    add_entries_of_array(s, DT_FINI_ARRAY, DT_FINI_ARRAYSZ);
    for (const BuilderFunction *f = b->functions; f < b->functions + b->function_count; f++) {
        size_t count = s->entry_count;
        /* A symbol without a type can be a label in the middle of a function. */
        if (f->length && f->rank != RANK_RESOLVER)
            add_entry(s, address_of(b, f->position),
                      f->rank == RANK_EXPORTED || f->is_stub ? EVIDENCE_CALLED : EVIDENCE_NAMED);
        if (s->entry_count > count)
            s->entries[count].never_returns = never_returns(f->name);
    }
}

static bool load_gap(Survey *s, const Gap *gap) {
    if (s->flow.budget <= 0 ||
        !binary_read_code(s->builder->binary, gap->start, gap->end - gap->start, &s->code))
        return false;
    s->flow.code = (Region){cursor_make(s->code.data, s->code.size), gap->start};
    return true;
}

/* Notes what a gap's code calls or points at, and where its functions can start: only where the
 * instruction before does not plainly run on. */
static void sweep(Survey *s, const Gap *gap, Table *starts, Table *targets) {
    bool can_start = true;
    Instruction i;
    for (uint64_t address = gap->start; address < gap->end && s->flow.budget-- > 0;) {
        if (!machine_step(s->flow.arch, s->flow.code, address, NULL, &i)) {
            address++;
            continue;
        }
        int r = can_start && i.flow != FLOW_PADDING ? table_append(starts, &address) : 0;
        if (r >= 0 && i.flow == FLOW_CALL && i.target)
            r = table_append(targets, &(EntryPoint){i.target, EVIDENCE_CALLED, false});
        else if (r >= 0 && i.flow == FLOW_NEXT && i.reference)
            r = table_append(targets, &(EntryPoint){i.reference, EVIDENCE_NAMED, false});
        s->builder->failed |= r < 0;
        if (i.flow != FLOW_PADDING)
            can_start = i.flow != FLOW_NEXT && i.flow != FLOW_BRANCH;
        address += i.size;
    }
}

static int compare_addresses(const void *left, const void *right) {
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static void add_found_entries(Survey *s) {
    AUTO(table_done) Table starts = TABLE_OF(uint64_t);
    AUTO(table_done) Table targets = TABLE_KEYED(EntryPoint, evidence);
    for (uint32_t i = 0; i < s->gaps.count; i++)
        if (load_gap(s, table_row(&s->gaps, i)))
            sweep(s, table_row(&s->gaps, i), &starts, &targets);
    if (!starts.count)
        return;
    qsort(starts.rows, starts.count, starts.row_size, compare_addresses);
    for (uint32_t i = 0; i < targets.count; i++) {
        const EntryPoint *target = table_row(&targets, i);
        if (bsearch(&target->address, starts.rows, starts.count, starts.row_size,
                    compare_addresses))
            add_entry(s, target->address, target->evidence);
    }
}

static int compare_entries(const void *left, const void *right) {
    const EntryPoint *a = left, *b = right;
    return compare_addresses(&a->address, &b->address) ?: (int)a->evidence - (int)b->evidence;
}

static void settle_entries(Survey *s) {
    size_t count = 0;
    if (s->entry_count)
        qsort(s->entries, s->entry_count, sizeof *s->entries, compare_entries);
    for (size_t i = 0; i < s->entry_count; i++) {
        if (count == 0 || s->entries[i].address != s->entries[count - 1].address)
            s->entries[count++] = s->entries[i];
        s->entries[count - 1].never_returns |= s->entries[i].never_returns;
    }
    s->flow.entries = s->entries;
    s->flow.entry_count = count;
}

static void add_function(Builder *b, uint64_t start, const FlowResult *function) {
    if (!builder_begin_span(b, SOURCE_CODE, start, function->end - start))
        return;
    for (uint32_t i = 0; i < function->points.count; i++) {
        const FlowPoint *point = table_row(&function->points, i);
        UnwindRule rule = frame_rule(b->binary->arch, &point->state);
        uint64_t end = point->address + point->instruction.size;
        builder_add_rule(b, point->address, &rule);
        if (i + 1 < function->points.count && point[1].address > end)
            builder_add_rule(b, end, &(UnwindRule){.kind = RULE_NONE});
    }
    builder_add_function(b, start, function->end - start, "", RANK_NAMELESS);
}

static uint64_t add_clone_tail(Survey *s, const Gap *gap) {
    if (s->flow.arch != ARCH_X86_64 || s->code.size < CLONE_TAIL_BYTES ||
        memcmp(s->code.data, CLONE_TAIL, strlen(CLONE_TAIL)) != 0)
        return gap->start;
    UnwindRule rule = rule_at_entry(ARCH_X86_64);
    rule.flags = RULE_CLONING;
    builder_add_span(s->builder, SOURCE_CODE, gap->start, CLONE_TAIL_BYTES, &rule);
    return gap->start + CLONE_TAIL_BYTES;
}

static void fill_gap(Survey *s, const Gap *gap) {
    trampolines_add(s->builder, gap->start, gap->end - gap->start);
    for (uint64_t address = add_clone_tail(s, gap); address < gap->end && s->flow.budget > 0;) {
        const EntryPoint *known = flow_next_entry(&s->flow, address);
        uint64_t limit = known ? MIN(known->address, gap->end) : gap->end;
        EntryPoint entry = {.address = flow_next_instruction(&s->flow, address, limit),
                            .evidence = EVIDENCE_NONE};
        if (entry.address >= limit) {
            if (limit == gap->end || !known)
                return;
            entry = *known;
            known = flow_next_entry(&s->flow, entry.address + 1);
            limit = known ? MIN(known->address, gap->end) : gap->end;
        }
        FlowResult function;
        if (flow_follow(&s->flow, entry, limit, &function))
            add_function(s->builder, entry.address, &function);
        address = function.end > entry.address ? MIN(function.end, limit) : limit;
        table_done(&function.points);
    }
}

void gaps_fill(Builder *b) {
    Survey s = {.builder = b,
                .gaps = TABLE_OF(Gap),
                .flow = {.arch = b->binary->arch, .budget = INSTRUCTIONS_MAX}};
    find_gaps(&s);
    add_declared_entries(&s);
    add_found_entries(&s);
    settle_entries(&s);
    /* The sweep must not have used up the budget of the start-up code. */
    s.flow.budget = INSTRUCTIONS_MAX;
    for (uint32_t i = 0; i < s.gaps.count && !b->failed; i++)
        if (load_gap(&s, table_row(&s.gaps, i)))
            fill_gap(&s, table_row(&s.gaps, i));
    table_done(&s.gaps);
    free(s.entries);
    buffer_done(&s.code);
}
