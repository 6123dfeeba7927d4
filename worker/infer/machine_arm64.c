/* Decodes only the classes of instruction that can branch, or write a general register. */
#include "worker/infer/machine.h"

#define FP 29
#define LINK 30
#define SP 31
#define NOP 0xd503201f
#define SVC_0 0xd4000001
#define MOV_X8_CLONE 0xd2801b88

static uint32_t field(uint32_t word, unsigned low, unsigned bits) {
    return word >> low & ((1U << bits) - 1);
}

static int64_t signed_field(uint32_t word, unsigned low, unsigned bits) {
    return (int32_t)(word << (32 - low - bits)) >> (32 - bits);
}

static Kept kept_of(unsigned number) {
    return number == LINK                         ? KEPT_RETURN
           : number == FP                         ? KEPT_FP
           : number == arch_info(ARCH_ARM64)->aux ? KEPT_AUX
                                                  : KEPT_COUNT;
}

static int32_t height_of(const FrameState *s, unsigned number) {
    return number == SP ? s->sp_height : number == FP ? s->fp_height : HEIGHT_UNKNOWN;
}

/* Where register 31 means the stack pointer. */
static void set_height(FrameState *s, unsigned number, int32_t height) {
    frame_overwrite(s, kept_of(number));
    if (number == SP)
        s->sp_height = height;
    else if (number == FP)
        s->fp_height = height;
}

static void transfer(FrameState *s, bool loads, unsigned number, int32_t height) {
    if (loads)
        frame_load(s, kept_of(number), height);
    else
        frame_store(s, kept_of(number), height);
}

static void apply_pair(uint32_t word, FrameState *s) {
    bool is_vector = field(word, 26, 1), loads = field(word, 22, 1);
    unsigned size = field(word, 30, 2), mode = field(word, 23, 2), base = field(word, 5, 5);
    int64_t offset = signed_field(word, 15, 7) * (4 << (is_vector ? size : size / 2));
    int32_t before = height_of(s, base), after = height_plus(before, -offset);
    int32_t height = size != 2 ? HEIGHT_UNKNOWN : mode == 1 ? before : after;
    if (mode & 1)
        set_height(s, base, after);
    if (!is_vector) {
        transfer(s, loads, field(word, 0, 5), height);
        transfer(s, loads, field(word, 10, 5), height_plus(height, -8));
    }
}

static void apply_single(uint32_t word, FrameState *s) {
    bool is_scaled = field(word, 24, 1), is_indexed = !is_scaled && field(word, 21, 1);
    bool is_atomic = is_indexed && field(word, 10, 2) == 0;
    unsigned size = field(word, 30, 2), mode = field(word, 10, 2), base = field(word, 5, 5);
    int64_t offset = is_scaled ? field(word, 10, 12) << size : signed_field(word, 12, 9);
    int32_t before = is_indexed ? HEIGHT_UNKNOWN : height_of(s, base);
    int32_t after = height_plus(before, -offset);
    bool writes_back = !is_scaled && !is_indexed && (mode & 1);
    if (writes_back)
        set_height(s, base, after);
    if (size != 3)
        before = after = HEIGHT_UNKNOWN;
    if (!field(word, 26, 1))
        transfer(s, is_atomic || field(word, 22, 2), field(word, 0, 5),
                 writes_back && mode == 1 ? before : after);
}

static void apply(uint32_t word, FrameState *s) {
    unsigned to = field(word, 0, 5);
    if (word == MOV_X8_CLONE && s->life == LIFE_CALLED) {
        s->life = LIFE_BEFORE_CLONE;
    } else if (word == SVC_0 && s->life == LIFE_BEFORE_CLONE) {
        s->life = LIFE_AFTER_CLONE;
    } else if ((word & 0xbf800000) == 0x91000000) { /* add or sub, immediate */
        int64_t amount = field(word, 10, 12) << 12 * field(word, 22, 1);
        set_height(
            s, to,
            height_plus(height_of(s, field(word, 5, 5)), field(word, 30, 1) ? amount : -amount));
    } else if ((word & 0x3a000000) == 0x28000000) {
        apply_pair(word, s);
    } else if ((word & 0x3a000000) == 0x38000000) {
        apply_single(word, s);
    } else if ((word & 0xbfe00000) == 0x8b200000 || /* add or sub, extended register */
               (word & 0xff800000) == 0x92000000) { /* and, immediate */
        set_height(s, to, HEIGHT_UNKNOWN);
    } else if ((word & 0x1c000000) == 0x10000000 || /* other arithmetic */
               (word & 0x0e000000) == 0x0a000000 ||
               (word & 0x3f400000) == 0x08400000 || /* exclusive loads */
               (word & 0x3f000000) == 0x18000000 || /* loads of literals */
               (word & 0xfff00000) == 0xd5300000) { /* mrs */
        frame_overwrite(s, kept_of(to));
    }
}

static void describe_branch(uint32_t word, uint64_t address, Instruction *ret) {
    if ((word & 0x7c000000) == 0x14000000) {
        ret->flow = field(word, 31, 1) ? FLOW_CALL : FLOW_JUMP;
        ret->target = address + 4 * signed_field(word, 0, 26);
    } else if ((word & 0x7e000000) == 0x34000000) {
        ret->flow = FLOW_BRANCH;
        ret->condition = field(word, 24, 1) ? IF_NOT_ZERO : IF_ZERO;
        ret->target = address + 4 * signed_field(word, 5, 19);
    } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x36000000) {
        ret->flow = FLOW_BRANCH;
        ret->target = address + 4 * signed_field(word, 5, field(word, 30, 1) ? 19 : 14);
    } else if ((word & 0xfe000000) == 0xd6000000) {
        static const Flow flows[] = {FLOW_JUMP, FLOW_CALL, FLOW_RETURN, FLOW_TRAP};
        ret->flow = flows[field(word, 21, 2)];
    } else if ((word & 0xffe00000) == 0xd4200000 || field(word, 16, 16) == 0) {
        ret->flow = FLOW_TRAP;
    } else if (word == NOP) {
        ret->flow = FLOW_PADDING;
    }
}

/* An address takes two instructions: adrp for its page, then an add or a load. */
static uint64_t find_reference(uint32_t word, uint32_t next, uint64_t address) {
    if ((word & 0x9f000000) != 0x90000000 || field(next, 5, 5) != field(word, 0, 5))
        return 0;
    uint64_t page =
        (address & ~0xfffULL) + (signed_field(word, 5, 19) * 4 + field(word, 29, 2)) * 4096;
    if ((next & 0xffc00000) == 0x91000000)
        return page + field(next, 10, 12);
    return (next & 0xffc00000) == 0xf9400000 ? page + field(next, 10, 12) * 8 : 0;
}

bool machine_step_arm64(Cursor code, uint64_t address, FrameState *state, Instruction *ret) {
    uint32_t word = cursor_u32(&code);
    if (code.failed || address % 4)
        return false;
    ret->size = 4;
    ret->reference = find_reference(word, cursor_u32(&code), address);
    describe_branch(word, address, ret);
    if (state && ret->flow == FLOW_CALL)
        frame_overwrite(state, KEPT_RETURN);
    else if (state && ret->flow == FLOW_NEXT)
        apply(word, state);
    return true;
}
