#include "daemon/unwind/jit/x86.h"

#define FURTHER_MAPS 0xffff

/* What follows each opcode. m: ModRM. b, w, z: an immediate of 1, 2 or "operand size" bytes. B, Z:
 * both. q: as z, but 8 bytes if wide. t, T: ModRM, and b or z for TEST. p: a prefix. x: refused. */
static const char first_map[] = "mmmmbzxxmmmmbzxx"
                                "mmmmbzxxmmmmbzxx"
                                "mmmmbzpxmmmmbzpx"
                                "mmmmbzpxmmmmbzpx"
                                "xxxxxxxxxxxxxxxx"
                                "................"
                                "xxxmppppzZbBxxxx"
                                "bbbbbbbbbbbbbbbb"
                                "BZxBmmmmmmmmxmxm"
                                "..........x....."
                                "aaaa....bz......"
                                "bbbbbbbbqqqqqqqq"
                                "BBw.xxBZx.xx.xxx"
                                "mmmmxxxxmmmmmmmm"
                                "xxxxxxxxzzxbxxxx"
                                "pxpp..tT..xx..mm";

static const char second_map[] = "xmxxx.xxxxx.xmxx"
                                 "mmmmmmmmmmmmmmmm"
                                 "xxxxxxxxmmmmmmmm"
                                 "x.xxxxxxxxxxxxxx"
                                 "mmmmmmmmmmmmmmmm"
                                 "mmmmmmmmmmmmmmmm"
                                 "mmmmmmmmmmmmmmmm"
                                 "BBBBmmm.xxxxmmmm"
                                 "zzzzzzzzzzzzzzzz"
                                 "mmmmmmmmmmmmmmmm"
                                 "xx.mBmxxxxxmBmmm"
                                 "mmxmxxmmmxBmmmmm"
                                 "mmBmBBBm........"
                                 "mmmmmmmmmmmmmmmm"
                                 "mmmmmmmmmmmmmmmm"
                                 "mmmmmmmmmmmmmmmx";

enum {
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8,
};

static int64_t read_signed(Cursor *code, size_t size) {
    unsigned unused = 64 - 8 * size;
    return size ? (int64_t)(cursor_uint(code, size) << unused) >> unused : 0;
}

static void read_operands(Cursor *code, unsigned rex, X86Instruction *i) {
    unsigned modrm = cursor_u8(code), mode = modrm >> 6, low = modrm & 7;
    i->reg = (modrm >> 3 & 7) | (rex & REX_R ? 8 : 0);
    if (mode == 3) {
        i->rm = low | (rex & REX_B ? 8 : 0);
        return;
    }
    if (low == X86_RSP) {
        unsigned sib = cursor_u8(code);
        i->has_index = (sib >> 3 & 7) != X86_RSP || (rex & REX_X);
        low = sib & 7;
    }
    bool has_base = mode != 0 || low != X86_RBP;
    if (has_base)
        i->base = low | (rex & REX_B ? 8 : 0);
    i->displacement = read_signed(code, mode == 1 ? 1 : mode == 2 || !has_base ? 4 : 0);
}

/* Reads the opcode of an instruction beyond the first map, and returns its form. */
static char read_escaped(Cursor *code, unsigned escape, unsigned *rex, X86Instruction *i) {
    unsigned map = 1, opcode = cursor_u8(code);
    if (escape == 0x0f && (opcode == 0x38 || opcode == 0x3a)) {
        map = opcode == 0x38 ? 2 : 3;
        opcode = cursor_u8(code);
    } else if (escape != 0x0f) { /* VEX of two or three bytes, or EVEX */
        if (escape != 0xc5) {
            map = opcode & 7;
            *rex = ~opcode >> 5 & 7;
            cursor_take(code, escape == 0x62 ? 2 : 1);
        }
        opcode = cursor_u8(code);
    }
    i->opcode = escape == 0x0f && map == 1 ? 0x0f00 | opcode : FURTHER_MAPS;
    return map == 1 ? second_map[opcode] : map == 2 ? 'm' : map == 3 ? 'B' : 'x';
}

bool x86_decode(Cursor code, X86Instruction *ret) {
    X86Instruction i = {.rm = X86_NO_REGISTER, .base = X86_NO_REGISTER};
    size_t start = code.position, operand_size = 4;
    unsigned byte, rex = 0;
    while (first_map[byte = cursor_u8(&code)] == 'p')
        operand_size = byte == 0x66 ? 2 : operand_size;
    if ((byte & 0xf0) == 0x40) {
        rex = byte;
        byte = cursor_u8(&code);
    }
    i.opcode = byte;
    i.is_wide = rex & REX_W;
    i.reg = (byte & 7) | (rex & REX_B ? 8 : 0);
    bool is_escaped = byte == 0x0f || byte == 0xc4 || byte == 0xc5 || byte == 0x62;
    char form = is_escaped ? read_escaped(&code, byte, &rex, &i) : first_map[byte];
    if (form == 'x' || form == 'p')
        return false;

    if (strchr("mBZtT", form))
        read_operands(&code, rex, &i);
    bool is_test = (i.reg & 7) < 2;
    size_t size = 0;
    if (form == 'b' || form == 'B' || (form == 't' && is_test))
        size = 1;
    else if (form == 'w')
        size = 2;
    else if (form == 'a' || (form == 'q' && i.is_wide))
        size = 8;
    else if (strchr("zZq", form) || (form == 'T' && is_test))
        size = i.is_wide ? 4 : operand_size;
    i.immediate = read_signed(&code, size);
    i.size = code.position - start;
    *ret = i;
    return !code.failed && i.size <= X86_INSTRUCTION_MAX;
}
