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

static unsigned number_of(ZydisRegister r) {
    r = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, r);
    return ZydisRegisterGetClass(r) == ZYDIS_REGCLASS_GPR64 ? (unsigned)ZydisRegisterGetId(r)
                                                            : X86_NO_REGISTER;
}

bool x86_decode(Cursor code, X86Instruction *ret) {
    ZydisDecoder decoder;
    ZydisDecodedInstruction i;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    size_t size = cursor_left(&code);
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!size ||
        ZYAN_FAILED(
            ZydisDecoderDecodeFull(&decoder, cursor_take(&code, size), size, &i, operands)) ||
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
    for (const ZydisDecodedOperand *o = operands; o < operands + i.operand_count_visible; o++) {
        if (o->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            ret->base = number_of(o->mem.base);
            ret->has_index = o->mem.index != ZYDIS_REGISTER_NONE;
        }
    }
    return true;
}
