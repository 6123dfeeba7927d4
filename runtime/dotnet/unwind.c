/* Turns UNWIND_INFO into a rule. It describes only the prologue, so an epilogue is told by its
 * instructions. */
#include "runtime/dotnet/code.h"
#include "runtime/x86.h"

#define WORD 8
#define X86_RBX 3
#define FRAME_BYTES_MAX (1 << 30)
#define EPILOGUE_BYTES 48
#define IS_CHAINED (4 << 3)

typedef enum Operation {
    PUSH_REGISTER,
    ALLOCATE_LARGE,
    ALLOCATE_SMALL,
    SET_FRAME,
    SAVE_REGISTER,
    SAVE_REGISTER_FAR,
    SAVE_VECTOR = 8,
    SAVE_VECTOR_FAR,
    SET_FRAME_LARGE = 11, /* .NET's own */
} Operation;

typedef struct UnwindHeader {
    uint8_t version_and_flags, prologue_size, slot_count;
    uint8_t frame; /* its register, and above that its distance from the stack pointer */
} UnwindHeader;

/* A frame that is being taken down. Offsets count from `rule.cfa_register`, until it is finished.
 */
typedef struct Frame {
    UnwindRule rule;
    int64_t base, top;
} Frame;

static Frame frame_start(void) {
    return (Frame){{.kind = RULE_PLAIN,
                    .cfa_register = arch_info(ARCH_X86_64)->sp,
                    .return_how = SAVED_AT_CFA,
                    .return_offset = -WORD,
                    .fp_how = SAVED_SAME,
                    .aux_how = SAVED_SAME}};
}

static void restore(Frame *f, unsigned reg, int64_t offset) {
    if (reg == X86_RBP) {
        f->rule.fp_how = SAVED_AT_CFA;
        f->rule.fp_offset = offset % FRAME_BYTES_MAX;
    } else if (reg == X86_RBX) {
        f->rule.aux_how = SAVED_AT_CFA;
        f->rule.aux_offset = offset % FRAME_BYTES_MAX;
    }
}

static void pop(Frame *f, unsigned reg) {
    restore(f, reg, f->top);
    f->top += WORD;
}

static UnwindRule frame_finish(Frame f) {
    if (f.top < 0 || f.top >= FRAME_BYTES_MAX)
        return (UnwindRule){.kind = RULE_NONE};
    f.rule.cfa_offset = f.top + WORD;
    f.rule.fp_offset -= f.rule.cfa_offset;
    f.rule.aux_offset -= f.rule.cfa_offset;
    return f.rule;
}

/* A jump through a register that has no REX.W is a switch. */
static bool leaves_method(const Code *code, const X86Instruction *i, uint64_t next_pc) {
    enum {
        JUMP = 4
    };
    uint64_t target = next_pc + i->immediate;
    if (i->opcode == 0xe9 || i->opcode == 0xeb)
        return target <= code->start || target >= code->end;
    if (i->opcode == 0xff && (i->reg & 7) == JUMP)
        return i->is_wide || i->rm == X86_NO_REGISTER;
    return i->opcode == 0xc3;
}

static bool undo_epilogue(const Target *t, const Code *code, uint64_t pc, Frame *f) {
    uint8_t bytes[EPILOGUE_BYTES];
    Cursor text = cursor_make(bytes, MIN(sizeof bytes, code->end - pc));
    if (!target_peek(t, pc, bytes, text.size))
        return false;
    for (X86Instruction i; x86_decode(text, &i);) {
        cursor_take(&text, i.size);
        if (i.opcode >= 0x58 && i.opcode <= 0x5f)
            pop(f, i.reg);
        else if ((i.opcode == 0x81 || i.opcode == 0x83) && i.rm == X86_RSP && i.reg == 0)
            f->top += i.immediate;
        else
            return leaves_method(code, &i, pc + text.position);
    }
    return false;
}

static bool undo(Frame *f, Operation operation, unsigned info, uint8_t frame, Cursor *slots) {
    switch (operation) {
    case PUSH_REGISTER:
        pop(f, info);
        return true;
    case ALLOCATE_LARGE:
        f->top += info ? cursor_u32(slots) : WORD * cursor_u16(slots);
        return true;
    case ALLOCATE_SMALL:
        f->top += WORD * (info + 1LL);
        return true;
    case SET_FRAME:
    case SET_FRAME_LARGE:
        f->rule.cfa_register = arch_info(ARCH_X86_64)->fp;
        f->base = f->top = -16LL * (operation == SET_FRAME ? frame >> 4U : cursor_u32(slots));
        return (frame & 15) == X86_RBP;
    case SAVE_REGISTER:
        restore(f, info, f->base + (int64_t)WORD * cursor_u16(slots));
        return true;
    case SAVE_REGISTER_FAR:
        restore(f, info, f->base + cursor_u32(slots));
        return true;
    case SAVE_VECTOR:
    case SAVE_VECTOR_FAR:
        return cursor_take(slots, operation == SAVE_VECTOR ? 2 : 4);
    default:
        return false;
    }
}

/* The operations are listed from the last to the first, each with the offset at which it is done.
 */
static bool undo_prologue(const Target *t, const Code *code, uint64_t pc, Frame *f) {
    UnwindHeader header;
    uint16_t storage[UINT8_MAX];
    if (!target_peek(t, code->unwind_info, &header, sizeof header) ||
        (header.version_and_flags & (IS_CHAINED | 7)) != 1)
        return false;
    Cursor slots = cursor_make(storage, header.slot_count * sizeof *storage);
    bool is_known = target_peek(t, code->unwind_info + sizeof header, storage, slots.size);
    while (is_known && cursor_left(&slots)) {
        Frame unused = frame_start();
        bool is_done = cursor_u8(&slots) <= pc - code->start;
        uint8_t operation = cursor_u8(&slots);
        is_known =
            undo(is_done ? f : &unused, operation & 15, operation >> 4, header.frame, &slots);
    }
    return is_known && !slots.failed;
}

UnwindRule dotnet_find_rule(const Target *t, const Code *code, uint64_t pc, bool pc_is_return) {
    Frame f = frame_start();
    if (!pc_is_return && undo_epilogue(t, code, pc, &f))
        return frame_finish(f);
    f = frame_start();
    return undo_prologue(t, code, pc, &f) ? frame_finish(f) : (UnwindRule){.kind = RULE_NONE};
}
