/* Tells the builds of V8 apart. Node exports many of its offsets for debuggers, as v8dbg_ numbers.
 * The rest depend on the version. */
#include "runtime/decoder.h"

#include "common/elf/symbols.h"
#include "runtime/reader.h"
#include "runtime/v8/builtins.h"
#include "runtime/v8/code.h"
#include "runtime/v8/layout.h"
#include "runtime/v8/lines.h"

/* Those of node 18, 20, 22, 24 and 26. */
static const unsigned minor_versions[] = {[10] = 2, [11] = 3, [12] = 4, [13] = 6, [14] = 6};

static V8Layout layout_of_version(unsigned major, bool is_arm64) {
    unsigned literals = major < 13 ? 2 : 3;
    return (V8Layout){
        .info_name = major < 13 ? 16 : 24,
        .info_script = major < 13 ? 32 : 40,
        .bytecode_positions = major < 12 ? 32 : 24,
        .stream_header = major == 10   ? (is_arm64 ? 96 : 128)
                         : major == 11 ? 16
                                       : 32,
        .code_data = major < 12 ? 16 : 8,
        .code_positions = major < 12 ? 24 : 16,
        .code_flags = major < 13 ? 48 : 52,
        .code_size = major == 10   ? 40
                     : major == 12 ? 52
                                   : 56,
        .regexp_kind = major < 14 ? 3 : 4,
        .deopt_literals = literals,
        .deopt_id = literals + 3,
        .deopt_info = literals + 4,
        .deopt_inlinings = literals + 5,
        .has_position_flags = major >= 14,
        .has_maglev = major >= 13,
        .maglev_may_lack_positions = major == 13,
        .is_arm64 = is_arm64,
    };
}

/* 0 if the binary does not export it. */
static uint32_t exported_number(const Detection *d, const char *name) {
    SymbolTable table = symbols_dynamic(d->files[0]);
    GElf_Sym symbol;
    if (!symbols_find(&table, name, &symbol))
        return 0;
    Cursor bytes = detection_bytes(d, symbol.st_value);
    return cursor_u32(&bytes);
}

static bool read_exported_layout(const Detection *d, V8Layout *l) {
    l->info_type = exported_number(d, "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE");
    l->script_type = exported_number(d, "v8dbg_type_Script__SCRIPT_TYPE");
    l->scope_type = exported_number(d, "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE");
    l->bytecode_type = exported_number(d, "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE");
    l->code_type = exported_number(d, "v8dbg_type_Code__CODE_TYPE");
    l->stream_type =
        exported_number(d, "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE") ?: l->code_type;
    l->function_info = exported_number(d, "v8dbg_class_JSFunction__shared__SharedFunctionInfo");
    l->info_literal_id =
        exported_number(d, "v8dbg_class_SharedFunctionInfo__flags__int") + sizeof(int32_t);
    l->scope_variables = exported_number(d, "v8dbg_scopeinfo_idx_first_vars");
    l->bytecode_data = exported_number(d, "v8dbg_class_BytecodeArray__data__uintptr_t");
    l->baseline_kind = exported_number(d, "v8dbg_CodeKindBaseline");
    l->wasm_marker = 2 * exported_number(d, "v8dbg_frametype_WasmFrame");
    l->regexp_marker = 2 * exported_number(d, "v8dbg_frametype_IrregexpFrame");
    return l->info_type && l->script_type && l->scope_type && l->bytecode_type && l->code_type &&
           l->function_info && l->scope_variables && l->bytecode_data && l->baseline_kind;
}

/* Without them, baseline code has no lines. */
static void read_bytecode_sizes(const Detection *d, V8Layout *l) {
    GElf_Sym table = detection_symbol(d, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
    Cursor sizes = detection_bytes(d, table.st_value);
    size_t count = table.st_size / V8_OPERAND_SCALES;
    for (size_t scale = 0; scale < V8_OPERAND_SCALES && count <= V8_BYTECODES_MAX; scale++)
        cursor_read(&sizes, l->bytecode_sizes[scale], count);
}

static bool detect(const Detection *d) {
    unsigned major = exported_number(d, "_ZN2v88internal7Version6major_E");
    if (!major)
        return false;
    unsigned minor = exported_number(d, "_ZN2v88internal7Version6minor_E");
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%u.%u", major, minor);
    bool is_arm64 = d->files[0]->arch == ARCH_ARM64;
    if (!is_arm64 && d->files[0]->arch != ARCH_X86_64)
        return detection_refuse(d, "perfd reads V8 only on x86-64 and arm64");
    if (major >= ARRAY_SIZE(minor_versions) || !minor || minor != minor_versions[major])
        return detection_refuse(d, "perfd knows only the V8 of node 18, 20, 22, 24 and 26");

    V8Layout *l = d->layout;
    *l = layout_of_version(major, is_arm64);
    if (exported_number(d, "v8dbg_TaggedSize") != sizeof(uint64_t) || !read_exported_layout(d, l))
        return detection_refuse(d, "it has compressed pointers, or lacks the v8dbg_ symbols");
    uint64_t builtins = v8_add_builtins(d, major);
    const Segment *text = elf_file_code_segment(d->files[0], builtins);
    if (!builtins || !text)
        return detection_refuse(d, "it is stripped, so its builtins cannot be found");
    l->text = text->address;
    l->text_size = text->size;
    l->builtins_offset = builtins - text->address + text->offset;
    read_bytecode_sizes(d, l);
    return true;
}

READER_SIGNATURE(v8_read);

const RuntimeDecoder v8_decoder = {
    .detect = detect, .resolve = v8_resolve, .free_state = v8_free_lines, .read = v8_read};
