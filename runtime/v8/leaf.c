#include "runtime/v8/leaf.h"

#include "runtime/arm64.h"
#include "runtime/driver.h"

#define WORD 8
#define R8 8
#define REGEXP_SAVED_BYTES 80 /* on arm64: x19 to x28 */

/* The x86-64 instructions at which a function has no frame, apart from its first ones. Bytes are in
 * the order of a little-endian word. */
static const struct Frameless {
    uint64_t bytes, mask;
    uint8_t pushed;      /* bytes above the return address */
    uint8_t register_at; /* the byte that names the register that has it instead; or 0 */
} frameless[] = {
    {0xe5894855, 0xffffffff},                       /* push rbp; mov rbp, rsp */
    {0xec8b4855, 0xffffffff},                       /* likewise */
    {0xe58948, 0xffffff, WORD},                     /* mov rbp, rsp */
    {0xec8b48, 0xffffff, WORD},                     /* likewise */
    {0xc2, 0xfe},                                   /* ret */
    {0xc2037f00f88348, 0xffffff00f8fffe},           /* cmp count, n; jg +3; ret n */
    {0x00038f0f00f88348, 0xffffffff00f8fffe},       /* likewise */
    {0xc2037f, 0xffffff},                           /* jg +3; ret n */
    {0xc2000000038f0f, 0xffffffffffffff},           /* likewise */
    {0x248d485841, 0xbffffdf8ff},                   /* pop r; lea rsp, [rsp + count * 8] */
    {0xc3504100248d48, 0xfff8ff00fffffd, 0, 5},     /* lea rsp, ...; push r; ret */
    {0xc350410000648d48, 0xfff8ff0000fffffd, 0, 6}, /* likewise */
    {0xc35041, 0xfff8ff, 0, 1},                     /* push r; ret */
};

static UnwindRule x86_rule(uint64_t bytes, bool is_in_prologue) {
    static const struct Frameless on_top;
    const struct Frameless *found = is_in_prologue ? &on_top : NULL;
    for (size_t i = 0; !found && i < ARRAY_SIZE(frameless); i++)
        if ((bytes & frameless[i].mask) == frameless[i].bytes)
            found = &frameless[i];
    if (!found)
        return frame_pointer_rule(ARCH_X86_64);

    UnwindRule rule = {
        .kind = RULE_PLAIN, .cfa_register = arch_info(ARCH_X86_64)->sp, .aux_how = SAVED_LOST};
    if (found->register_at) {
        rule.return_how = SAVED_IN_REGISTER;
        rule.return_offset = R8 + (int)(bytes >> 8 * found->register_at & 7);
    } else {
        rule.cfa_offset = found->pushed + WORD;
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = -WORD;
    }
    return rule;
}

/* It has no frame if it is about to link one, or to return. A jump from one WebAssembly function to
 * another counts as part of the caller, whose frame is the innermost. */
static bool is_frameless_on_arm64(Cursor code) {
    while (cursor_left(&code)) {
        Arm64Instruction i = arm64_decode(cursor_u32(&code));
        if (i.kind == ARM64_RETURN || arm64_links_frame(&i))
            return true;
        if (i.kind > ARM64_BRANCH || arm64_transfers(&i, ARM64_LOAD, ARM64_FP))
            break;
    }
    return false;
}

/* On arm64 it saves registers above its frame record. */
UnwindRule v8_regexp_rule(Arch arch) {
    UnwindRule rule = frame_pointer_rule(arch);
    int saved = arch == ARCH_ARM64 ? REGEXP_SAVED_BYTES : 0;
    rule.cfa_offset += saved;
    rule.return_offset -= saved;
    rule.fp_offset -= saved;
    return rule;
}

UnwindRule v8_leaf_rule(Arch arch, const V8Leaf *leaf, bool is_in_prologue) {
    if (arch != ARCH_ARM64)
        return x86_rule(leaf->first_bytes, is_in_prologue);
    bool is_frameless = is_in_prologue || is_frameless_on_arm64(leaf->code);
    if (leaf->tier == V8_TIER_REGEXP) /* C++ may have called it, and needs its stack pointer */
        return is_frameless ? (UnwindRule){0} : v8_regexp_rule(arch);
    UnwindRule rule = {.kind = RULE_PLAIN, .cfa_register = ARM64_SP, .aux_how = SAVED_LOST};
    return is_frameless ? rule : frame_pointer_rule(arch);
}
