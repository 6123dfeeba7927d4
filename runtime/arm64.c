/* Decodes only the classes of instruction that can branch, or write a general register. */
#include "runtime/arm64.h"

static uint32_t field(uint32_t word, unsigned low, unsigned bits) {
    return word >> low & ((1U << bits) - 1);
}

static int64_t signed_field(uint32_t word, unsigned low, unsigned bits) {
    return (int32_t)(word << (32 - low - bits)) >> (32 - bits);
}

/* Where number 31 means zero, and not the stack pointer. */
static unsigned data_register(uint32_t word, unsigned low) {
    return field(word, low, 5) == ARM64_SP ? ARM64_NO_REGISTER : field(word, low, 5);
}

static Arm64Instruction operation(Arm64Kind kind, unsigned first, unsigned base, int64_t offset) {
    return (Arm64Instruction){kind, first, ARM64_NO_REGISTER, base, offset};
}

/* Mode 1 adds the offset to the base after the access, and mode 3 before it. */
static Arm64Instruction transfer(uint32_t word, bool loads, int64_t offset, unsigned mode) {
    Arm64Instruction i = operation(loads ? ARM64_LOAD : ARM64_STORE,
                                   field(word, 26, 1) ? ARM64_NO_REGISTER : data_register(word, 0),
                                   field(word, 5, 5), mode == 1 ? 0 : offset);
    i.base_step = mode & 1 ? offset : 0;
    return i;
}

static Arm64Instruction transfer_of_pair(uint32_t word) {
    bool is_vector = field(word, 26, 1);
    unsigned size = field(word, 30, 2);
    int64_t offset = signed_field(word, 15, 7) * (4 << (is_vector ? size : size / 2));
    Arm64Instruction i = transfer(word, field(word, 22, 1), offset, field(word, 23, 2));
    i.second = is_vector ? ARM64_NO_REGISTER : data_register(word, 10);
    i.is_wide = !is_vector && size == 2;
    return i;
}

static Arm64Instruction transfer_of_one(uint32_t word) {
    bool is_scaled = field(word, 24, 1), has_index = !is_scaled && field(word, 21, 1);
    unsigned size = field(word, 30, 2), mode = field(word, 10, 2);
    bool is_atomic = has_index && mode == 0;
    int64_t offset = is_scaled ? field(word, 10, 12) << size : signed_field(word, 12, 9);
    Arm64Instruction i =
        transfer(word, is_atomic || field(word, 22, 2), offset, is_scaled || has_index ? 0 : mode);
    i.has_index = has_index;
    i.is_wide = !field(word, 26, 1) && size == 3;
    return i;
}

static Arm64Instruction decode_calculation(uint32_t word) {
    unsigned to = field(word, 0, 5);
    if ((word & 0xbf800000) == 0x91000000) { /* add or sub, immediate */
        int64_t amount = field(word, 10, 12) << 12 * field(word, 22, 1);
        return operation(ARM64_ADD, to, field(word, 5, 5), field(word, 30, 1) ? -amount : amount);
    }
    if ((word & 0xffe0ffe0) == 0xaa0003e0) /* mov */
        return operation(ARM64_ADD, data_register(word, 0), data_register(word, 16), 0);
    if ((word & 0xfffffc00) == 0x927cec00) /* and with -16 */
        return operation(ARM64_ALIGN, to, data_register(word, 5), 0);

    if ((word & 0xbe800000) == 0x0c800000) /* a load or store of vectors that steps its base */
        return operation(ARM64_OTHER, field(word, 5, 5), ARM64_NO_REGISTER, 0);

    bool may_write_sp = (word & 0xbfe00000) == 0x8b200000 || /* add or sub, extended register */
                        (word & 0xffa0f800) == 0x04205000 || /* addvl or addpl */
                        (word & 0xff800000) == 0x92000000;   /* and, immediate */
    bool writes = (word & 0x1c000000) == 0x10000000 ||       /* other arithmetic */
                  (word & 0x0e000000) == 0x0a000000 ||
                  (word & 0x3f400000) == 0x08400000 || /* exclusive loads */
                  (word & 0x3f000000) == 0x18000000 || /* loads of literals */
                  (word & 0xfff00000) == 0xd5300000;   /* mrs */
    if (!may_write_sp)
        to = writes ? data_register(word, 0) : ARM64_NO_REGISTER;
    return operation(ARM64_OTHER, to, ARM64_NO_REGISTER, 0);
}

static Arm64Instruction relative(Arm64Kind kind, uint32_t word, unsigned low, unsigned bits) {
    return operation(kind, ARM64_NO_REGISTER, ARM64_NO_REGISTER,
                     ARM64_INSTRUCTION_BYTES * signed_field(word, low, bits));
}

Arm64Instruction arm64_decode(uint32_t word) {
    static const Arm64Kind to_register[] = {ARM64_JUMP, ARM64_CALL, ARM64_RETURN, ARM64_TRAP};
    if ((word & 0x7c000000) == 0x14000000)
        return relative(field(word, 31, 1) ? ARM64_CALL : ARM64_JUMP, word, 0, 26);
    if ((word & 0x7e000000) == 0x34000000 || (word & 0xff000000) == 0x54000000)
        return relative(ARM64_BRANCH, word, 5, 19);
    if ((word & 0x7e000000) == 0x36000000)
        return relative(ARM64_BRANCH, word, 5, 14);
    if ((word & 0xfe000000) == 0xd6000000)
        return operation(to_register[field(word, 21, 2)], ARM64_NO_REGISTER, field(word, 5, 5), 0);
    /* brk, dcps, hlt and udf */
    if ((word & 0xff600000) == 0xd4200000 || word >> 21 == 0xd4400000 >> 21 || word >> 16 == 0)
        return operation(ARM64_TRAP, ARM64_NO_REGISTER, ARM64_NO_REGISTER, 0);
    if ((word & 0x3a000000) == 0x28000000)
        return transfer_of_pair(word);
    return (word & 0x3a000000) == 0x38000000 ? transfer_of_one(word) : decode_calculation(word);
}

uint64_t arm64_reference(uint32_t word, uint32_t next, uint64_t address) {
    if ((word & 0x9f000000) != 0x90000000 || field(next, 5, 5) != field(word, 0, 5))
        return 0;
    uint64_t page =
        (address & ~0xfffULL) + (signed_field(word, 5, 19) * 4 + field(word, 29, 2)) * 4096;
    if ((next & 0xffc00000) == 0x91000000)
        return page + field(next, 10, 12);
    return (next & 0xffc00000) == 0xf9400000 ? page + field(next, 10, 12) * 8 : 0;
}
