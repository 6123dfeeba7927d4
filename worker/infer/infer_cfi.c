#include "worker/infer/infer_cfi.h"

#include "common/base/text.h"
#include "common/elf/trampolines.h"
#include "worker/infer/flow.h"

#define GAP_BYTES_MAX (16 * MIB)
#define INSTRUCTIONS_MAX 6000000 /* about a second's work */
/* With more code than this to read, the budget would cover too little for any stack to be whole. */
#define HOPELESS_BYTES (64 * MIB)
#define STUB_BYTES_MAX (4 * KIB)
#define ALIGNMENT 16
/* In a binary this small, such as a vDSO, even a range the size of padding may be a trampoline. */
#define TINY_BINARY_BYTES (32 * KIB)
#define BUILT_IN_BYTES_MIN (512 * KIB)

#define NO_RETURN_ROUNDS 4
#define CLONE_TAIL_BYTES 10 /* on x86-64 */

/* A range of code that no unwind rule covers. */
typedef struct Gap {
    uint64_t start, end;
    uint32_t rule_before; /* its number in the builder, or 0 */
} Gap;

typedef struct Inference {
    Builder *builder;
    Table gaps;         /* of Gap */
    uint64_t gap_bytes; /* also of those that are too large to be listed */
    EntryPoint *entries;
    size_t entry_count, entry_capacity;
    Buffer code;
    FlowContext flow;
} Inference;

static void add_gap(Inference *s, uint64_t start, uint64_t end, uint32_t rule_before) {
    uint64_t size = end - start;
    /* Reading the padding after every function would be most of the work. */
    bool is_padding = rule_before && s->builder->extent > TINY_BINARY_BYTES &&
                      s->flow.arch != ARCH_I386 && size < ALIGNMENT && end % ALIGNMENT == 0 &&
                      size != CLONE_TAIL_BYTES;
    s->gap_bytes += is_padding ? 0 : size;
    if (!is_padding && size <= GAP_BYTES_MAX &&
        table_append(&s->gaps, &(Gap){start, end, rule_before}) < 0)
        s->builder->failed = true;
}

/* `*next` is the first span that has not been passed, since ranges mostly come in order. */
static void find_gaps_in(Inference *s, uint64_t address, uint64_t size, size_t *next) {
    const Builder *b = s->builder;
    uint32_t start;
    if (!builder_position(b, address, &size, &start))
        return;
    if (*next > 0 && b->spans[*next - 1].end > start)
        *next = 0;
    uint32_t position = start, end = start + size, rule = 0;
    for (; *next < b->span_count && b->spans[*next].start < end; ++*next) {
        const Span *span = &b->spans[*next];
        if (span->start > position)
            add_gap(s, address + (position - start), address + (span->start - start), rule);
        if (span->end > position && span->row_count)
            rule = b->rows[span->first_row + span->row_count - 1].rule;
        position = MAX(position, span->end);
    }
    if (position < end)
        add_gap(s, address + (position - start), address + size, 0);
}

static void find_gaps(Inference *s) {
    const ElfFile *binary = s->builder->binary;
    GElf_Shdr header;
    const char *name;
    size_t next = 0, count = 0;
    builder_sort_spans(s->builder);
    for (Elf_Scn *i = NULL; count < 64 && (i = elf_file_next_section(binary, i, &header, &name));) {
        if (header.sh_flags & SHF_EXECINSTR) {
            find_gaps_in(s, header.sh_addr, header.sh_size, &next);
            count++;
        }
    }
    for (size_t i = 0; count == 0 && i < binary->segment_count; i++)
        find_gaps_in(s, binary->segments[i].address, binary->segments[i].size, &next);
}

/* Code that a runtime generated when it was built does not follow C's conventions. */
static bool is_built_in_code(const Builder *b, uint64_t size) {
    for (size_t i = 0; size >= BUILT_IN_BYTES_MIN && b->built_in_code_sign && i < b->function_count;
         i++)
        if (text_after(b->functions[i].name, b->built_in_code_sign))
            return true;
    return false;
}

static void set_gaps_aside(Inference *s) {
    for (uint32_t i = 0; i < s->gaps.count; i++) {
        Gap *gap = table_row(&s->gaps, i);
        if (is_built_in_code(s->builder, gap->end - gap->start)) {
            builder_add_span(s->builder, SOURCE_CODE, gap->start, gap->end - gap->start,
                             &(UnwindRule){.kind = RULE_NONE, .flags = RULE_BUILT_IN});
            gap->end = gap->start;
        }
        if (s->gap_bytes > HOPELESS_BYTES && gap->end - gap->start > STUB_BYTES_MAX)
            gap->end = gap->start;
    }
}

static void add_entry(Inference *s, uint64_t address, Evidence evidence) {
    if (!elf_file_code_segment(s->builder->binary, address))
        return;
    if (ARRAY_RESERVE(s->entries, s->entry_capacity, s->entry_count + 1) < 0)
        s->builder->failed = true;
    else
        s->entries[s->entry_count++] = (EntryPoint){address, evidence, false};
}

static void add_entries_of_array(Inference *s, uint64_t tag, uint64_t size_tag) {
    const ElfFile *binary = s->builder->binary;
    Cursor all = elf_file_at(binary, elf_file_dynamic(binary, tag)).bytes;
    Cursor array = cursor_slice(&all, elf_file_dynamic(binary, size_tag));
    while (cursor_left(&array))
        add_entry(s, cursor_uint(&array, binary->word_size), EVIDENCE_CALLED);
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

static void add_declared_entries(Inference *s) {
    const Builder *b = s->builder;
    const ElfFile *binary = b->binary;
    /* Old linkers give a library the start of its text as an entry point. */
    if (elf_file_segment(binary, PT_INTERP).bytes.size || !elf_file_dynamic(binary, DT_NEEDED))
        add_entry(s, binary->header.e_entry, EVIDENCE_PROGRAM_ENTRY);
    add_entry(s, elf_file_dynamic(binary, DT_INIT), EVIDENCE_CALLED);
    add_entry(s, elf_file_dynamic(binary, DT_FINI), EVIDENCE_CALLED);
    add_entries_of_array(s, DT_INIT_ARRAY, DT_INIT_ARRAYSZ);
    add_entries_of_array(s, DT_FINI_ARRAY, DT_FINI_ARRAYSZ);
    for (const BuilderFunction *f = b->functions; f < b->functions + b->function_count; f++) {
        size_t count = s->entry_count;
        /* A symbol without a type can be a label in the middle of a function. */
        if (f->length && f->rank != RANK_RESOLVER)
            add_entry(s, builder_address(b, f->position),
                      f->rank == RANK_EXPORTED || f->is_stub ? EVIDENCE_CALLED : EVIDENCE_NAMED);
        if (s->entry_count > count)
            s->entries[count].never_returns = never_returns(f->name);
    }
}

static bool load_gap(Inference *s, const Gap *gap) {
    if (s->flow.budget <= 0 || gap->start == gap->end ||
        !elf_file_read_code(s->builder->binary, gap->start, gap->end - gap->start, &s->code))
        return false;
    s->flow.code = (Region){cursor_make(s->code.data, s->code.size), gap->start};
    return true;
}

/* Notes what a gap's code calls or points at, and where its functions can start: only where the
 * instruction before does not plainly run on. */
static void sweep(Inference *s, const Gap *gap, Table *starts, Table *targets) {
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

static void add_found_entries(Inference *s) {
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

static void settle_entries(Inference *s) {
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
    flow_add_rules(b, SOURCE_CODE, function);
    builder_add_function(b, start, function->end - start, "", RANK_NAMELESS);
}

/* glibc ends clone's FDE just before the system call, since no rule is right for both parent and
 * child. Returns where the rest of the gap starts. */
static uint64_t add_clone_tail(Inference *s, const Gap *gap) {
    Arch arch = s->flow.arch;
    Cursor code = s->flow.code.bytes;
    const UnwindRule *before = table_row(&s->builder->rules, gap->rule_before);
    if (arch == ARCH_ARM64 || cursor_u16(&code) != (arch == ARCH_I386 ? 0x80cd : 0x050f) ||
        before->kind != RULE_PLAIN || before->cfa_register != arch_info(arch)->sp)
        return gap->start;
    FrameState state = frame_at_entry(arch);
    state.life = LIFE_BEFORE_CLONE;
    state.sp_height = height_plus(0, before->cfa_offset);
    state.places[KEPT_FP] = before->fp_how == SAVED_SAME ? PLACE_REGISTER : PLACE_LOST;
    state.places[KEPT_AUX] = arch == ARCH_I386 ? PLACE_LOST : PLACE_REGISTER;
    FlowResult tail;
    bool is_good = flow_continue(&s->flow, gap->start, &state, gap->end, &tail);
    if (is_good)
        add_function(s->builder, gap->start, &tail);
    table_done(&tail.points);
    return is_good ? tail.end : gap->start;
}

static uint64_t next_entry_or_end(const Inference *s, const Gap *gap, uint64_t address) {
    const EntryPoint *next = flow_next_entry(&s->flow, address);
    return next ? MIN(next->address, gap->end) : gap->end;
}

/* Without names, only its code tells that a function such as exit does not return, which may in
 * turn be because of what it calls. Returns whether it found any more. */
static bool find_noreturn_functions(Inference *s, const Gap *gap) {
    const EntryPoint *first = flow_next_entry(&s->flow, gap->start);
    if (!first || first->address >= gap->end || !load_gap(s, gap))
        return false;
    bool found = false;
    for (EntryPoint *e = s->entries + (first - s->entries);
         e < s->entries + s->flow.entry_count && e->address < gap->end; e++) {
        if (e->evidence == EVIDENCE_CALLED && !e->never_returns &&
            flow_never_returns(&s->flow, e->address, next_entry_or_end(s, gap, e->address + 1)))
            e->never_returns = found = true;
    }
    return found;
}

static void fill_gap(Inference *s, const Gap *gap) {
    trampolines_add(s->builder, gap->start, gap->end - gap->start);
    for (uint64_t address = add_clone_tail(s, gap); address < gap->end && s->flow.budget > 0;) {
        const EntryPoint *known = flow_next_entry(&s->flow, address);
        uint64_t limit = next_entry_or_end(s, gap, address);
        EntryPoint entry = {.address = flow_next_instruction(&s->flow, address, limit),
                            .evidence = EVIDENCE_NONE};
        if (entry.address >= limit) {
            if (limit == gap->end || !known)
                return;
            entry = *known;
            limit = next_entry_or_end(s, gap, entry.address + 1);
        }
        FlowResult function;
        if (flow_follow(&s->flow, entry, limit, &function))
            add_function(s->builder, entry.address, &function);
        address = function.end > entry.address ? MIN(function.end, limit) : limit;
        table_done(&function.points);
    }
}

void infer_cfi(Builder *b) {
    Inference s = {.builder = b,
                   .gaps = TABLE_OF(Gap),
                   .flow = {.arch = b->binary->arch, .budget = INSTRUCTIONS_MAX}};
    find_gaps(&s);
    set_gaps_aside(&s);
    add_declared_entries(&s);
    add_found_entries(&s);
    settle_entries(&s);
    for (unsigned round = 0, found = true; found && round < NO_RETURN_ROUNDS; round++) {
        found = false;
        for (uint32_t i = 0; i < s.gaps.count; i++)
            found |= find_noreturn_functions(&s, table_row(&s.gaps, i));
    }
    /* A new budget, so that start-up code gets rules even if the search above used up its own. */
    s.flow.budget = INSTRUCTIONS_MAX;
    for (uint32_t i = 0; i < s.gaps.count && !b->failed; i++)
        if (load_gap(&s, table_row(&s.gaps, i)))
            fill_gap(&s, table_row(&s.gaps, i));
    table_done(&s.gaps);
    free(s.entries);
    buffer_done(&s.code);
}
