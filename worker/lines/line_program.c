/* DWARF 5, section 6.2, and the same in versions 2 to 4. */
#include "worker/lines/line_program.h"

#include <dwarf.h>
#include <sys/param.h>

typedef struct Header {
    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    const uint8_t *operand_counts; /* of the standard opcodes, from 1 */
} Header;

typedef struct Machine {
    LineRange row, last; /* `end` is unused */
    bool has_last, is_dropped;
    void (*visit)(void *userdata, const LineRange *range);
    void *userdata;
} Machine;

static const LineRange first_row = {.file = 1, .line = 1};

/* Gives the opcodes. */
static Cursor read_header(Cursor c, Header *h) {
    uint64_t length = cursor_u32(&c);
    size_t offset_size = length == UINT32_MAX ? 8 : 4;
    Cursor unit = cursor_slice(&c, offset_size == 8 ? cursor_u64(&c) : length);
    uint16_t version = cursor_u16(&unit);
    cursor_take(&unit, version >= 5 ? 2 : 0); /* the sizes of an address and of a segment */
    Cursor fields = cursor_slice(&unit, cursor_uint(&unit, offset_size));
    h->instruction_size = cursor_u8(&fields);
    cursor_take(&fields, version >= 4 ? 2 : 1); /* operations in an instruction; is_stmt */
    h->line_base = (int8_t)cursor_u8(&fields);
    h->line_range = cursor_u8(&fields);
    h->opcode_base = cursor_u8(&fields);
    h->operand_counts = cursor_take(&fields, (uint64_t)h->opcode_base - 1);
    if (fields.failed || !h->line_range)
        cursor_fail(&unit);
    return unit;
}

static void add_row(Machine *m) {
    m->last.end = m->row.start;
    if (m->has_last && !m->is_dropped && m->last.start < m->last.end)
        m->visit(m->userdata, &m->last);
    m->last = m->row;
    m->has_last = true;
}

static void run_extended(Machine *m, Cursor operands) {
    uint8_t opcode = cursor_u8(&operands);
    if (opcode == DW_LNE_end_sequence) {
        add_row(m);
        m->row = first_row;
        m->has_last = m->is_dropped = false;
    } else if (opcode == DW_LNE_set_address) {
        m->row.start = cursor_uint(&operands, MIN(cursor_left(&operands), sizeof(uint64_t)));
        m->is_dropped |= address_is_dropped(m->row.start);
    }
}

static uint64_t read_signed(Cursor *c) {
    size_t start = c->position;
    uint64_t value = cursor_varint(c), bits = 7 * (c->position - start);
    return bits && bits < 64 && value >> (bits - 1) ? value | UINT64_MAX << bits : value;
}

static void run_standard(Machine *m, const Header *h, uint8_t opcode, Cursor *c) {
    switch (opcode) {
    case DW_LNS_copy:
        add_row(m);
        break;
    case DW_LNS_advance_pc:
        m->row.start += cursor_varint(c) * h->instruction_size;
        break;
    case DW_LNS_advance_line:
        m->row.line += read_signed(c);
        break;
    case DW_LNS_set_file:
        m->row.file = cursor_varint(c);
        break;
    case DW_LNS_const_add_pc:
        m->row.start +=
            (uint64_t)(UINT8_MAX - h->opcode_base) / h->line_range * h->instruction_size;
        break;
    case DW_LNS_fixed_advance_pc:
        m->row.start += cursor_u16(c);
        break;
    default:
        for (unsigned i = 0; i < h->operand_counts[opcode - 1]; i++)
            cursor_varint(c);
    }
}

void line_program_run(Cursor program, void (*visit)(void *userdata, const LineRange *range),
                      void *userdata) {
    Header h;
    Machine m = {.row = first_row, .visit = visit, .userdata = userdata};
    for (Cursor c = read_header(program, &h); !c.failed && h.line_range && cursor_left(&c);) {
        uint8_t opcode = cursor_u8(&c);
        if (opcode == 0) {
            run_extended(&m, cursor_slice(&c, cursor_varint(&c)));
        } else if (opcode < h.opcode_base) {
            run_standard(&m, &h, opcode, &c);
        } else {
            unsigned special = opcode - h.opcode_base;
            m.row.start += (uint64_t)special / h.line_range * h.instruction_size;
            m.row.line += h.line_base + special % h.line_range;
            add_row(&m);
        }
    }
}
