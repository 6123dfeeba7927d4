#include "runtime/x86.h"

#include <Zydis/Zydis.h>

#define FURTHER_MAPS 0xffff

/* What no generator emits, so that data which is taken for code ends a path soon. */
static bool is_foreign(const ZydisDecodedInstruction *i) {
    ZydisInstructionCategory kind = i->meta.category;
    bool is_loop = i->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && (i->opcode & 0xfc) == 0xe0;
    return (i->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) ||
           i->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR || kind == ZYDIS_CATEGORY_IO ||
           kind == ZYDIS_CATEGORY_IOSTRINGOP || kind == ZYDIS_CATEGORY_INTERRUPT ||
           i->mnemonic == ZYDIS_MNEMONIC_ENTER || is_loop;
}

/* From the raw fields, since decoding the operands would take as long again. */
static void take_address(const ZydisDecodedInstruction *i, X86Instruction *out) {
    bool has_sib = i->attributes & ZYDIS_ATTRIB_HAS_SIB;
    bool is_vex = i->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX;
    bool is_evex = i->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX;
    unsigned b = is_vex ? !i->raw.vex.B : is_evex ? !i->raw.evex.B : i->raw.rex.B;
    unsigned x = is_vex ? !i->raw.vex.X : is_evex ? !i->raw.evex.X : i->raw.rex.X;
    unsigned base = has_sib ? i->raw.sib.base : i->raw.modrm.rm;
    if (i->raw.modrm.mod != 0 || base != X86_RBP)
        out->base = base | b << 3;
    out->has_index = has_sib && (i->raw.sib.index | x << 3) != X86_RSP;
}

bool x86_decode(Cursor code, X86Instruction *ret) {
    ZydisDecoder decoder;
    ZydisDecodedInstruction i;
    size_t size = cursor_left(&code);
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!size ||
        ZYAN_FAILED(
            ZydisDecoderDecodeInstruction(&decoder, NULL, cursor_take(&code, size), size, &i)) ||
        is_foreign(&i))
        return false;

    bool has_modrm = i.attributes & ZYDIS_ATTRIB_HAS_MODRM;
    bool is_legacy = i.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
    *ret = (X86Instruction){
        .size = i.length,
        .opcode = !is_legacy || i.opcode_map > ZYDIS_OPCODE_MAP_0F ? FURTHER_MAPS
                  : i.opcode_map == ZYDIS_OPCODE_MAP_0F            ? 0x0f00 | i.opcode
                                                                   : i.opcode,
        .is_wide = i.raw.rex.W,
        .reg = has_modrm ? i.raw.modrm.reg | i.raw.rex.R << 3 : (i.opcode & 7) | i.raw.rex.B << 3,
        .rm =
            has_modrm && i.raw.modrm.mod == 3 ? i.raw.modrm.rm | i.raw.rex.B << 3 : X86_NO_REGISTER,
        .base = X86_NO_REGISTER,
        .displacement = i.raw.disp.value,
        .immediate = i.raw.imm[0].value.s,
    };
    if (has_modrm && i.raw.modrm.mod != 3)
        take_address(&i, ret);
    return true;
}
