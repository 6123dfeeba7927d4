/* Tells the builds of CRuby apart, and finds what a stripped one has no symbols for. */
#include "runtime/decoder.h"
#include "runtime/reader.h"
#include "runtime/ruby/layout.h"

#define LOOP_BYTES_MIN (8 * KIB)
#define TLS_WORDS_SEARCHED 32
#define SYMBOLS_IDS 16
/* The table of symbols starts with the count of those that are built in. */
#define BUILT_IN_SYMBOLS_MIN 200
#define BUILT_IN_SYMBOLS_MAX 400
#define X86_CALL 0xe8
#define X86_JUMP 0xe9

typedef struct Version {
    const char *prefix;
    RubyOffsets offsets;
} Version;

/* tests/runtimes/test_ruby.py compares these with the headers, which end with 3.2. */
static const Version versions[] = {
    {"3.1.", {64, 120, 136, 144, .has_old_objects = true}},
    {"3.2.", {64, 112, 128, 136}},
    {"3.3.", {56, 112, 128, 136}},
    {"3.4.", {56, 112, 128, 136, .class_attached = 128}},
    {"4.0.", {56, 112, 128, 136, .class_attached = 136}},
};

static RubyCode function_named(const Detection *d, const char *name) {
    GElf_Sym symbol = detection_symbol(d, name);
    return (RubyCode){symbol.st_value, symbol.st_size};
}

static Cursor code_of(const Detection *d, RubyCode function) {
    Cursor bytes = detection_bytes(d, function.start);
    return cursor_slice(&bytes, function.size);
}

/* What the four bytes at an offset of a function lead to, as a relative address. */
static uint64_t target_at(RubyCode function, Cursor code, size_t offset) {
    cursor_seek(&code, offset);
    return function.start + offset + sizeof(int32_t) + (int32_t)cursor_u32(&code);
}

/* Bytes that only look like a call hardly ever lead to the start of a function. */
static RubyCode largest_callee(const Detection *d, RubyCode caller) {
    const Builder *b = d->builder;
    RubyCode largest = {0};
    for (Cursor code = code_of(d, caller); cursor_left(&code);) {
        unsigned opcode = cursor_u8(&code);
        uint64_t target = target_at(caller, code, code.position), size = 1;
        uint32_t position;
        if ((opcode != X86_CALL && opcode != X86_JUMP) ||
            !builder_position(b, target, &size, &position))
            continue;
        for (const BuilderFunction *f = b->functions; f < b->functions + b->function_count; f++)
            if (f->position == position && f->size > largest.size)
                largest = (RubyCode){target, f->size};
    }
    return largest;
}

static bool find_evaluator(const Detection *d, RubyLayout *l) {
    const RuntimeChain *chain = ruby_driver.chain;
    l->evaluator = function_named(d, chain->evaluator);
    if (!l->evaluator.start)
        l->evaluator = largest_callee(d, function_named(d, "rb_iseq_eval"));
    l->loop = largest_callee(d, l->evaluator);
    if (l->loop.size < LOOP_BYTES_MIN)
        return false;
    builder_add_function(d->builder, l->evaluator.start, l->evaluator.size, chain->evaluator,
                         RANK_LOCAL);
    builder_add_function(d->builder, l->loop.start, l->loop.size, chain->loop, RANK_LOCAL);
    detection_set_evaluator(
        d, (GElf_Sym){.st_value = l->evaluator.start, .st_size = l->evaluator.size});
    return true;
}

/* Looks for "mov ids(%rip), %register". */
static uint64_t find_symbols_in(const Detection *d, RubyCode function) {
    Cursor code = code_of(d, function);
    for (unsigned last = 0; cursor_left(&code);) {
        last = last << 8 | cursor_u8(&code);
        if ((last & 0xfbffc7) != 0x488b05)
            continue;
        uint64_t address = target_at(function, code, code.position) - SYMBOLS_IDS;
        Cursor table = detection_bytes(d, address);
        uint64_t count = cursor_u64(&table);
        if (count >= BUILT_IN_SYMBOLS_MIN && count <= BUILT_IN_SYMBOLS_MAX)
            return address;
    }
    return 0;
}

static uint64_t find_symbols(const Detection *d) {
    RubyCode user = function_named(d, "rb_id2str");
    return detection_symbol(d, "ruby_global_symbols").st_value
               ?: find_symbols_in(d, user)
                  ?: find_symbols_in(d, largest_callee(d, user));
}

static bool find_thread_storage(const Detection *d, RubyLayout *l) {
    GElf_Sym context = detection_symbol(d, "ruby_current_ec");
    l->tls_first = context.st_value / sizeof(uint64_t);
    l->tls_count = context.st_size ? 1 : TLS_WORDS_SEARCHED;
    if (elf_file_segment(d->files[0], PT_INTERP).bytes.size)
        return true;

    Cursor table = elf_file_section(d->files[0], ".rela.dyn").bytes;
    for (Elf64_Rela row; !l->tls_module && cursor_left(&table);) {
        cursor_read(&table, &row, sizeof row);
        if (row.r_info == ELF64_R_INFO(STN_UNDEF, R_X86_64_DTPMOD64))
            l->tls_module = row.r_offset;
    }
    return l->tls_module;
}

static bool detect(const Detection *d) {
    uint64_t address = detection_symbol(d, "ruby_version").st_value;
    if (!address || !detection_symbol(d, "rb_yield").st_value)
        return false;
    Cursor bytes = detection_bytes(d, address);
    const char *text = cursor_string(&bytes);
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%s", text);

    const Version *v = versions;
    while (v < versions + ARRAY_SIZE(versions) && strncmp(text, v->prefix, strlen(v->prefix)) != 0)
        v++;
    if (v == versions + ARRAY_SIZE(versions))
        return detection_refuse(d, "perfd reads only Ruby 3.1 to 4.0");
    if (!detection_has_known_threads(d))
        return detection_refuse(d, "perfd reads Ruby only on x86-64 with glibc");

    RubyLayout *l = d->layout;
    l->offsets = v->offsets;
    if (!find_evaluator(d, l) || !(l->symbols = find_symbols(d)))
        return detection_refuse(d, "perfd cannot find its way in this build without symbols");
    if (!find_thread_storage(d, l))
        return detection_refuse(d, "perfd cannot find this build's thread-local variables");
    const Segment *all = elf_file_code_segment(d->files[0], l->loop.start);
    if (all && strcmp(text, "3.3") < 0)
        l->other_jit_callers = (RubyCode){all->address, all->size};
    return true;
}

READER_SIGNATURE(ruby_read);

const RuntimeDecoder ruby_decoder = {
    .detect = detect, .resolve = resolve_named_frame, .read = ruby_read};
