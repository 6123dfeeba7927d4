#include "worker/cfi/cfi_program.h"

#include <dwarf.h>

#define REMEMBERED_MAX 32
#define OPERAND_MASK 0x3f

/* More values of SavedHow, which no compact rule can hold. */
enum {
    SAVED_BY_EXPRESSION = SAVED_LOST + 1,
    SAVED_IS_CFA,
};

/* The columns that compact rules depend on. */
typedef enum Column {
    COLUMN_RETURN,
    COLUMN_FP,
    COLUMN_AUX,
    COLUMN_SP,
    COLUMN_OTHER,
    COLUMN_COUNT,
} Column;

typedef struct Saved {
    uint8_t how;
    bool was_on_stack; /* its place has been at or above the stack pointer */
    int32_t offset;
} Saved;

typedef struct Row {
    RuleKind kind;
    uint64_t cfa_register;
    int64_t cfa_offset, cfa_addend;
    Saved saved[COLUMN_COUNT];
} Row;

typedef struct Machine {
    Builder *builder;
    const ArchInfo *arch;
    const Cie *cie;
    uint64_t address;
    Row row, initial;
    size_t depth;
    Row *remembered;
} Machine;

int64_t cfi_read_signed(Cursor *c) {
    size_t start = c->position;
    uint64_t value = cursor_varint(c);
    size_t bits = 7 * (c->position - start);
    if (bits > 0 && bits < 64 && (value >> (bits - 1) & 1))
        value |= UINT64_MAX << bits;
    return (int64_t)value;
}

static Column column_of(const Machine *m, uint64_t number) {
    if (number == m->cie->return_register)
        return COLUMN_RETURN;
    if (number == m->arch->fp)
        return COLUMN_FP;
    if (number == m->arch->aux)
        return COLUMN_AUX;
    return number == m->arch->sp ? COLUMN_SP : COLUMN_OTHER;
}

static void save(Machine *m, uint64_t number, unsigned how, int64_t offset) {
    m->row.saved[column_of(m, number)] =
        (Saved){.how = offset == (int32_t)offset ? how : SAVED_BY_EXPRESSION, .offset = offset};
}

static void restore(Machine *m, uint64_t number) {
    Column column = column_of(m, number);
    m->row.saved[column] = m->initial.saved[column];
}

static int64_t scaled(const Machine *m, uint64_t factor) {
    return (int64_t)(factor * (uint64_t)m->cie->data_alignment);
}

/* Reads "register plus offset". */
static bool read_base(Cursor *c, uint64_t *ret_register, int64_t *ret_offset) {
    uint8_t op = cursor_u8(c);
    *ret_register = op - DW_OP_breg0;
    *ret_offset = cfi_read_signed(c);
    return op >= DW_OP_breg0 && op <= DW_OP_breg31 && !c->failed;
}

/* What linkers write for a PLT: + (((pc & 15) >= N) << log2(word size)). */
static bool read_plt_tail(const Machine *m, Cursor c, int64_t *ret_threshold) {
    uint8_t tail[9];
    cursor_read(&c, tail, sizeof tail);
    bool is_64 = m->arch->word_size == 8;
    const uint8_t expected[] = {
        DW_OP_breg0 + m->cie->return_register, 0,         DW_OP_lit15, DW_OP_and, tail[4], DW_OP_ge,
        is_64 ? DW_OP_lit3 : DW_OP_lit2,       DW_OP_shl, DW_OP_plus};
    *ret_threshold = tail[4] - DW_OP_lit0;
    return !cursor_left(&c) && memcmp(tail, expected, sizeof tail) == 0 && tail[4] >= DW_OP_lit0 &&
           tail[4] <= DW_OP_lit16;
}

static RuleKind read_cfa_expression(Machine *m, Cursor c) {
    Row *row = &m->row;
    if (!read_base(&c, &row->cfa_register, &row->cfa_offset))
        return RULE_COMPLEX;
    if (!cursor_left(&c))
        return RULE_PLAIN;
    if (read_plt_tail(m, c, &row->cfa_addend))
        return RULE_PLT;
    row->cfa_addend = 0;
    if (cursor_u8(&c) != DW_OP_deref)
        return RULE_COMPLEX;
    if (!cursor_left(&c))
        return RULE_INDIRECT;
    if (cursor_u8(&c) != DW_OP_plus_uconst)
        return RULE_COMPLEX;
    row->cfa_addend = (int64_t)cursor_varint(&c);
    return c.failed || cursor_left(&c) ? RULE_COMPLEX : RULE_INDIRECT;
}

static void save_by_expression(Machine *m, uint64_t number, Cursor c) {
    uint64_t base;
    int64_t offset;
    bool at_fp = read_base(&c, &base, &offset) && !cursor_left(&c) && base == m->arch->fp;
    save(m, number, at_fp ? SAVED_AT_FP : SAVED_BY_EXPRESSION, at_fp ? offset : 0);
}

/* Compilers do not say that a popped register is back, since its old place is still good. But that
 * place is now below the stack pointer, where the copy of a stack does not reach. */
static void compile_saved(Machine *m, Column column, uint8_t *ret_how, int32_t *ret_offset) {
    Row *row = &m->row;
    Saved *saved = &row->saved[column];
    unsigned how = saved->how > SAVED_LOST ? SAVED_LOST : saved->how;
    if (how == SAVED_AT_CFA) {
        if (row->kind != RULE_PLAIN || row->cfa_register != m->arch->sp ||
            saved->offset + row->cfa_offset >= 0)
            saved->was_on_stack = true;
        else if (saved->was_on_stack)
            how = SAVED_SAME;
    }
    *ret_how = how;
    *ret_offset = how == SAVED_SAME || how == SAVED_LOST ? 0 : saved->offset;
}

static UnwindRule compile_row(Machine *m) {
    const Row *row = &m->row;
    Saved back = row->saved[COLUMN_RETURN];
    unsigned sp_how = row->saved[COLUMN_SP].how;
    if (back.how == SAVED_LOST)
        return (UnwindRule){.kind = RULE_OUTERMOST};
    if (row->kind == RULE_NONE)
        return (UnwindRule){.kind = RULE_NONE};
    if (back.how == SAVED_SAME && m->cie->return_register != m->arch->link)
        back = (Saved){.how = SAVED_IN_REGISTER, .offset = MIN(m->cie->return_register, INT32_MAX)};
    if (row->kind == RULE_COMPLEX || back.how > SAVED_LOST || back.how == SAVED_AT_FP ||
        (sp_how != SAVED_SAME && sp_how != SAVED_IS_CFA) || row->cfa_register >= REGISTERS_MAX ||
        row->cfa_offset != (int32_t)row->cfa_offset || row->cfa_addend != (int16_t)row->cfa_addend)
        return (UnwindRule){.kind = RULE_COMPLEX};

    UnwindRule rule = {.kind = row->kind,
                       .flags = m->cie->is_signal ? RULE_INJECTED : 0,
                       .cfa_register = row->cfa_register,
                       .cfa_offset = row->cfa_offset,
                       .cfa_addend = row->cfa_addend,
                       .return_how = back.how,
                       .return_offset = back.offset};
    compile_saved(m, COLUMN_FP, &rule.fp_how, &rule.fp_offset);
    compile_saved(m, COLUMN_AUX, &rule.aux_how, &rule.aux_offset);
    return rule;
}

static void advance(Machine *m, uint64_t delta) {
    UnwindRule rule = compile_row(m);
    builder_add_rule(m->builder, m->address, &rule);
    m->address += delta * m->cie->code_alignment;
}

static void define_cfa(Machine *m, uint64_t number, int64_t offset) {
    m->row.kind = RULE_PLAIN;
    m->row.cfa_register = number;
    m->row.cfa_offset = offset;
    m->row.cfa_addend = 0;
}

/* The instructions whose first operand is a register. */
static bool run_register_instruction(Machine *m, uint8_t op, Cursor *c) {
    uint64_t number = cursor_varint(c);
    int64_t offset;
    switch (op) {
    case DW_CFA_offset_extended:
        save(m, number, SAVED_AT_CFA, scaled(m, cursor_varint(c)));
        return true;
    case DW_CFA_offset_extended_sf:
        save(m, number, SAVED_AT_CFA, scaled(m, cfi_read_signed(c)));
        return true;
    case DW_CFA_GNU_negative_offset_extended:
        save(m, number, SAVED_AT_CFA, scaled(m, -cursor_varint(c)));
        return true;
    case DW_CFA_restore_extended:
        restore(m, number);
        return true;
    case DW_CFA_undefined:
    case DW_CFA_same_value:
        save(m, number, op == DW_CFA_undefined ? SAVED_LOST : SAVED_SAME, 0);
        return true;
    case DW_CFA_register:
        save(m, number, SAVED_IN_REGISTER, (int64_t)cursor_varint(c));
        return true;
    case DW_CFA_expression:
        save_by_expression(m, number, cursor_slice(c, cursor_varint(c)));
        return true;
    case DW_CFA_val_expression:
        cursor_take(c, cursor_varint(c));
        save(m, number, SAVED_BY_EXPRESSION, 0);
        return true;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        offset = cfi_read_signed(c);
        save(m, number, offset ? SAVED_BY_EXPRESSION : SAVED_IS_CFA, 0);
        return true;
    case DW_CFA_def_cfa:
        define_cfa(m, number, (int64_t)cursor_varint(c));
        return true;
    case DW_CFA_def_cfa_sf:
        define_cfa(m, number, scaled(m, cfi_read_signed(c)));
        return true;
    case DW_CFA_def_cfa_register:
        /* After an expression DWARF does not say what the offset is. */
        if (m->row.kind == RULE_PLAIN)
            m->row.cfa_register = number;
        else
            m->row.kind = RULE_COMPLEX;
        return true;
    default:
        return false;
    }
}

static bool run_instruction(Machine *m, Cursor *c) {
    uint8_t op = cursor_u8(c);
    switch (op > OPERAND_MASK ? op & ~OPERAND_MASK : op) {
    case DW_CFA_advance_loc:
        advance(m, op & OPERAND_MASK);
        return true;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        advance(m, cursor_uint(c, 1 << (op - DW_CFA_advance_loc1)));
        return true;
    case DW_CFA_offset:
        save(m, op & OPERAND_MASK, SAVED_AT_CFA, scaled(m, cursor_varint(c)));
        return true;
    case DW_CFA_restore:
        restore(m, op & OPERAND_MASK);
        return true;
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
        m->row.cfa_offset =
            op == DW_CFA_def_cfa_offset ? (int64_t)cursor_varint(c) : scaled(m, cfi_read_signed(c));
        if (m->row.kind != RULE_PLAIN)
            m->row.kind = RULE_COMPLEX;
        return true;
    case DW_CFA_def_cfa_expression:
        m->row.cfa_addend = 0;
        m->row.kind = read_cfa_expression(m, cursor_slice(c, cursor_varint(c)));
        return true;
    case DW_CFA_remember_state:
        if (m->depth == REMEMBERED_MAX)
            return false;
        m->remembered[m->depth++] = m->row;
        return true;
    case DW_CFA_restore_state:
        if (m->depth == 0)
            return false;
        m->row = m->remembered[--m->depth];
        return true;
    case DW_CFA_GNU_args_size:
        cursor_varint(c);
        return true;
    case DW_CFA_nop:
    case DW_CFA_AARCH64_negate_ra_state: /* rule_step strips every return address */
        return true;
    default:
        return run_register_instruction(m, op, c);
    }
}

static bool run(Machine *m, Cursor c) {
    while (cursor_left(&c))
        if (!run_instruction(m, &c))
            return false;
    return !c.failed;
}

void cfi_program_run(Builder *b, const Cie *cie, Cursor program, uint64_t address) {
    Row remembered[REMEMBERED_MAX];
    Machine m = {.builder = b,
                 .arch = arch_info(b->binary->arch),
                 .cie = cie,
                 .address = address,
                 .remembered = remembered};
    bool understood = run(&m, cie->program);
    m.initial = m.row;
    if (understood && run(&m, program))
        advance(&m, 0);
    else
        builder_add_rule(b, m.address, &(UnwindRule){.kind = RULE_NONE});
}
