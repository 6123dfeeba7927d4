/* The compiler puts a block after those that jump to it, so one pass from the function's start is
 * enough. What a jump says counts over the instruction before, which may be a call that never
 * returns. */
#include "runtime/beam/frame.h"

#include "runtime/x86.h"

#define WORD 8
#define X86_RBX 3
#define X86_R13 13
#define FUNCTION_BYTES_MAX (256 * KIB)
#define FRAME_BYTES_MAX (64 * KIB)
#define TABLE_ROWS_MAX 4096
#define CALL_BYTES_MAX 8

/* The operations of opcodes 0x81, 0x83 and 0xff. */
enum {
    ADD = 0,
    SUBTRACT = 5,
    COMPARE = 7,
    INCREMENT = 0,
    DECREMENT = 1,
    CALL = 2,
    JUMP = 4,
    PUSH = 6,
};

typedef struct Pass {
    const Target *target;
    uint64_t start, size; /* of the code that matters */
    uint64_t end;         /* of the function */
    FrameState *labels;   /* by offset */
    uint64_t pc;          /* after the instruction */
    FrameState now;
    X86Instruction before;
    bool has_kept_pointer; /* it has been copied into rbp, for the next call of C code */
    uint64_t table, table_rows;
    FrameState in_try;
    int64_t catch_count; /* its offset in the process */
} Pass;

static void note_label(Pass *p, uint64_t address) {
    uint64_t offset = address - p->start;
    if (offset <= p->size && p->labels[offset].pointer == POINTER_UNKNOWN)
        p->labels[offset] = p->now;
}

static void grow(Pass *p, int64_t bytes) {
    if (llabs(p->now.size + bytes) > (int64_t)FRAME_BYTES_MAX)
        p->now.pointer = POINTER_UNKNOWN;
    else if (p->now.pointer == POINTER_IN_SP)
        p->now.size += bytes;
}

static void calculate(Pass *p, const X86Instruction *i) {
    unsigned operation = i->reg & 7;
    if (operation == COMPARE)
        p->table_rows = MIN((uint64_t)i->immediate, TABLE_ROWS_MAX);
    else if (i->rm == X86_RSP && (operation == ADD || operation == SUBTRACT))
        grow(p, operation == ADD ? -i->immediate : i->immediate);
}

static void load_address(Pass *p, const X86Instruction *i) {
    if (i->reg == X86_RSP && i->base == X86_RSP) {
        grow(p, -i->displacement);
    } else if (i->reg == X86_RSP && i->base == X86_RBX) {
        if (p->now.pointer == POINTER_IN_SP)
            p->now.pointer = p->has_kept_pointer ? POINTER_IN_FP : POINTER_IN_PROCESS;
        p->has_kept_pointer = false;
    } else if (i->base == X86_NO_REGISTER && !i->has_index) {
        /* A jump table, or where a helper is to go on. */
        p->table = p->pc + i->displacement;
        if (p->now.pointer == POINTER_IN_SP)
            note_label(p, p->table);
    }
}

static void move(Pass *p, unsigned to, unsigned from) {
    bool builds_frame = p->before.opcode == 0x55; /* with +JPperf true */
    p->has_kept_pointer |= to == X86_RBP && from == X86_RSP && !builds_frame;
    if (to == X86_RSP && p->now.pointer != POINTER_UNKNOWN)
        p->now.pointer = p->now.pointer == POINTER_IN_SP ? POINTER_UNKNOWN : POINTER_IN_SP;
}

/* No jump leads to an exception handler. It has the frame of its `try`, and starts by taking back
 * the count that this has raised. */
static void count_catches(Pass *p, const X86Instruction *i) {
    if ((i->reg & 7) == DECREMENT && i->displacement == p->catch_count) {
        p->now = p->in_try;
    } else if ((i->reg & 7) == INCREMENT) {
        bool agrees = !p->catch_count || p->in_try.size == p->now.size;
        p->in_try = agrees ? p->now : (FrameState){-1, POINTER_UNKNOWN};
        p->catch_count = i->displacement;
    }
}

static void execute_group(Pass *p, const X86Instruction *i) {
    if ((i->reg & 7) == JUMP) {
        for (uint64_t row = 0; i->has_index && p->table >= p->end && row < p->table_rows; row++)
            note_label(p, target_peek_word(p->target, p->table + WORD * row));
        p->now.pointer = POINTER_UNKNOWN;
    } else if ((i->reg & 7) == PUSH) {
        grow(p, WORD);
    } else if (i->base == X86_R13) {
        count_catches(p, i);
    }
}

static void execute(Pass *p, const X86Instruction *i) {
    switch (i->opcode) {
    case 0x50 ... 0x57:
    case 0x68:
    case 0x6a:
        grow(p, WORD);
        break;
    case 0x58 ... 0x5f:
    case 0x8f:
        grow(p, -WORD);
        break;
    case 0x81:
    case 0x83:
        calculate(p, i);
        break;
    case 0x3d: /* a comparison with rax */
        p->table_rows = MIN((uint64_t)i->immediate, TABLE_ROWS_MAX);
        break;
    case 0x89:
        move(p, i->rm, i->reg);
        break;
    case 0x8b:
        move(p, i->reg, i->rm);
        break;
    case 0x8d:
        load_address(p, i);
        break;
    case 0xc9: /* leave */
        grow(p, -p->now.size);
        break;
    case 0x70 ... 0x7f:
    case 0x0f80 ... 0x0f8f:
        note_label(p, p->pc + i->immediate);
        break;
    case 0xe9:
    case 0xeb:
        note_label(p, p->pc + i->immediate);
        __attribute__((fallthrough));
    case 0xc3:
    case 0x0f0b:
        p->now.pointer = POINTER_UNKNOWN;
        break;
    case 0xff:
        execute_group(p, i);
        break;
    default:
        break;
    }
}

/* Whether it lies across a label, as when a byte of data has been taken for an instruction. */
static bool covers_label(const Pass *p, uint64_t offset, unsigned size) {
    for (uint64_t inside = offset + 1; inside < offset + size && inside <= p->size; inside++)
        if (p->labels[inside].pointer != POINTER_UNKNOWN)
            return true;
    return false;
}

FrameState beam_frame_at(const Target *t, uint64_t start, uint64_t end, uint64_t pc) {
    Pass p = {t, start, pc - start, end, .now = {0, POINTER_IN_SP}};
    if (p.size > FUNCTION_BYTES_MAX)
        return (FrameState){0};
    AUTO_FREE uint8_t *bytes = malloc(p.size + 1);
    AUTO_FREE FrameState *labels = calloc(p.size + 1, sizeof *labels);
    if (!bytes || !labels || !target_peek(t, start, bytes, p.size))
        return (FrameState){0};
    p.labels = labels;

    for (uint64_t offset = 0; offset < p.size;) {
        X86Instruction i;
        if (x86_decode(cursor_make(bytes + offset, p.size - offset), &i) &&
            !covers_label(&p, offset, i.size)) {
            offset += i.size;
            p.pc = start + offset;
            execute(&p, &i);
            p.before = i;
        } else {
            offset++;
            p.now.pointer = POINTER_UNKNOWN;
        }
        if (labels[offset].pointer != POINTER_UNKNOWN)
            p.now = labels[offset];
    }
    return p.now;
}

bool beam_follows_call(const Target *t, uint64_t pc) {
    uint8_t bytes[CALL_BYTES_MAX];
    if (!target_peek(t, pc - sizeof bytes, bytes, sizeof bytes))
        return false;
    if (bytes[sizeof bytes - 5] == 0xe8)
        return true;
    X86Instruction i;
    for (size_t size = 2; size <= sizeof bytes; size++)
        if (x86_decode(cursor_make(bytes + sizeof bytes - size, size), &i) && i.size == size &&
            i.opcode == 0xff && (i.reg & 7) == CALL)
            return true;
    return false;
}
