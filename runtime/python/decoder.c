/* Tells the builds of CPython 3.9 to 3.15 apart, and decodes their tables of lines. */
#include "runtime/decoder.h"

#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "runtime/python/layout.h"
#include "runtime/reader.h"

#define OLDEST 9
#define NEWEST 15

#define GREENLET_START "_ZN8greenlet12UserGreenlet15inner_bootstrap"
#define GREENLET_CODE_BYTES_MAX MIB

#define FIRST_TO_PUBLISH 13
#define OBJECT_BYTES 16
#define FREE_THREADED_OBJECT_BYTES 32

/* For 64-bit machines. tests/runtimes/test_python.py compares both tables with the headers. */
static const PythonOffsets offsets[FIRST_TO_PUBLISH] = {
    [9] = {.runtime_interpreters = 32,
           .interpreter_threads = 8,
           .thread_id = 176,
           .thread_frame = 24,
           .frame_bytes = 108,
           .frame_previous = 24,
           .frame_code = 32,
           .frame_instruction = 104,
           .instruction_bytes = 1,
           .code_bytes = 128,
           .code_name = 112,
           .code_file = 104,
           .code_first_line = 40,
           .code_lines = 120,
           .ascii_text = 48,
           .unicode_text = 72},
    [10] = {.runtime_interpreters = 32,
            .interpreter_threads = 8,
            .thread_id = 176,
            .thread_frame = 24,
            .frame_bytes = 100,
            .frame_previous = 24,
            .frame_code = 32,
            .frame_instruction = 96,
            .instruction_bytes = 2,
            .code_bytes = 128,
            .code_name = 112,
            .code_file = 104,
            .code_first_line = 40,
            .code_lines = 120,
            .ascii_text = 48,
            .unicode_text = 72},
    [11] = {.runtime_interpreters = 40,
            .interpreter_threads = 16,
            .thread_id = 152,
            .thread_frame = 56,
            .cframe_frame = 8,
            .cframe_previous = 16,
            .frame_bytes = 72,
            .frame_previous = 48,
            .frame_code = 32,
            .frame_instruction = 56,
            .code_bytes = 184,
            .code_name = 120,
            .code_file = 112,
            .code_first_line = 72,
            .code_lines = 136,
            .code_first_traceable = 168,
            .ascii_text = 48,
            .unicode_text = 72},
    [12] = {.runtime_interpreters = 40,
            .interpreter_threads = 72,
            .thread_id = 136,
            .thread_frame = 56,
            .cframe_previous = 8,
            .frame_bytes = 72,
            .frame_previous = 8,
            .frame_instruction = 56,
            .frame_owner = 70,
            .code_bytes = 192,
            .code_name = 120,
            .code_file = 112,
            .code_first_line = 68,
            .code_lines = 136,
            .code_first_traceable = 176,
            .ascii_text = 40,
            .unicode_text = 56},
};

/* From 3.13 on _PyRuntime starts with offsets for debuggers. These say, in words, where. */
static const struct Published {
    uint8_t thread, thread_id, frame, code, object;
} published[NEWEST + 1] = {
    [13] = {.thread = 19, .thread_id = 24, .frame = 28, .code = 34, .object = 44},
    [14] = {.thread = 22, .thread_id = 27, .frame = 31, .code = 39, .object = 50},
    [15] = {.thread = 22, .thread_id = 30, .frame = 39, .code = 47, .object = 58},
};

static uint64_t word_at(const Detection *d, uint64_t address) {
    Cursor bytes = detection_bytes(d, address);
    return cursor_u64(&bytes);
}

/* The minor version, or 0 if that cannot be told. */
static unsigned find_version(const Detection *d) {
    char *text = d->claim->version_text;
    size_t size = sizeof d->claim->version_text;
    uint64_t address = detection_symbol(d, "Py_Version").st_value; /* from 3.11 on */
    if (address) {
        uint32_t hex = word_at(d, address);
        unsigned major = hex >> 24, minor = hex >> 16 & 0xff;
        snprintf(text, size, "%u.%u.%u", major, minor, hex >> 8 & 0xff);
        return major == 3 ? minor : 0;
    }
    unsigned minor = detection_symbol(d, "Py_NewRef").st_value       ? 10
                     : detection_symbol(d, "PyCMethod_New").st_value ? 9
                                                                     : 0;
    snprintf(text, size, minor ? "3.%u" : "3.8 or older", minor);
    return minor;
}

/* False if they are not in the order of the version's release. */
static bool read_published(Cursor runtime, unsigned minor, PythonOffsets *ret) {
    uint64_t words[64];
    cursor_read(&runtime, words, sizeof words);
    const struct Published *at = &published[minor];
    const uint64_t *thread = words + at->thread, *frame = words + at->frame;
    const uint64_t *code = words + at->code, *object = words + at->object;
    bool is_free_threaded = words[2], has_copies = is_free_threaded && minor >= 14;
    *ret = (PythonOffsets){
        .runtime_interpreters = words[5],
        .interpreter_next = words[8],
        .interpreter_threads = words[9],
        .thread_id = words[at->thread_id],
        .thread_frame = thread[4],
        .thread_base_frame = minor >= 15 ? thread[5] : 0,
        .frame_previous = frame[1],
        .frame_code = frame[2],
        .frame_instruction = frame[3],
        .frame_bytes = frame[4],
        .frame_owner = frame[5],
        .frame_copy = has_copies ? frame[7] : 0,
        .code_file = code[1],
        .code_name = code[2],
        .code_lines = code[4],
        .code_first_line = code[5],
        .code_bytes = code[9],
        .code_copies = has_copies ? code[10] : 0,
        /* The rest is not published, or not by every version. */
        .code_first_traceable = code[has_copies ? 10 : 9] - 16,
        .object_bytes = object[0],
        .ascii_text = object[0] + 24,
        .unicode_text = object[0] + 40,
        .text_interned_bits = has_copies ? 8 : 2,
    };
    return !runtime.failed && memcmp(words, "xdebugpy", sizeof *words) == 0 &&
           object[0] == (is_free_threaded ? FREE_THREADED_OBJECT_BYTES : OBJECT_BYTES) &&
           object[1] == object[0] - 8 && frame[4] <= UINT8_MAX && code[9] <= UINT8_MAX;
}

/* Greenlets take turns on their thread's stack, so what lies above one's first frame is not its
 * caller, but whatever the others have left there. */
static void end_stacks_at_greenlets(Builder *b, SymbolTable table) {
    for (size_t i = 0; i < table.symbols.size / sizeof(Elf64_Sym); i++) {
        const char *name = symbols_name(&table, i);
        GElf_Sym symbol;
        if (text_after(name, GREENLET_START) && symbols_find(&table, name, &symbol))
            builder_add_span(b, SOURCE_RUNTIME, symbol.st_value, symbol.st_size,
                             &(UnwindRule){.kind = RULE_OUTERMOST});
    }
}

static bool detect(const Detection *d) {
    if (d->builder->extent <= GREENLET_CODE_BYTES_MAX) {
        end_stacks_at_greenlets(d->builder, symbols_dynamic(d->files[0]));
        end_stacks_at_greenlets(d->builder, symbols_static(d->files[0]));
    }
    if (!detection_symbol(d, python_driver.chain->evaluator).st_value)
        return false;
    unsigned minor = find_version(d);
    uint64_t runtime = detection_symbol(d, "_PyRuntime").st_value;
    if (minor < OLDEST || minor > NEWEST)
        return detection_refuse(d, "perfd reads only Python 3.%d to 3.%d", OLDEST, NEWEST);
    if (!runtime)
        return detection_refuse(d, "the binary has no symbol _PyRuntime");

    PythonLayout *l = d->layout;
    *l = (PythonLayout){runtime, detection_symbol(d, "PyCode_Type").st_value, minor};
    d->claim->has_anchors = minor >= 11;
    if (minor >= FIRST_TO_PUBLISH) {
        if (!read_published(detection_bytes(d, runtime), minor, &l->offsets))
            return detection_refuse(d, "its offsets for debuggers are not those of a release");
        char *text = d->claim->version_text;
        if (l->offsets.object_bytes == FREE_THREADED_OBJECT_BYTES)
            text[strlen(text)] = 't';
        return true;
    }
    if (detection_symbol(d, "_Py_ForgetReference").st_value)
        return detection_refuse(d, "perfd cannot read a build with Py_TRACE_REFS");
    l->offsets = offsets[minor];
    l->offsets.object_bytes = OBJECT_BYTES;
    l->offsets.text_interned_bits = 2;
    return true;
}

/* Pairs of steps, in offset and in line. The line holds from the new offset on. */
static void add_lines_3_9(Reply *reply, Cursor table, int64_t line) {
    for (uint64_t offset = 0; cursor_left(&table) >= 2; line += (int8_t)cursor_u8(&table))
        reply_add_line(reply, offset += cursor_u8(&table), line);
    if (table.size < LINES_BYTES_MAX)
        reply_add_line(reply, UINT32_MAX, line);
}

/* Pairs of a length and the step to its line. */
static void add_lines_3_10(Reply *reply, Cursor table, int64_t line) {
    for (uint64_t offset = 0; cursor_left(&table) >= 2;) {
        offset += cursor_u8(&table);
        int step = (int)(int8_t)cursor_u8(&table);
        line += step == INT8_MIN ? 0 : step;
        reply_add_line(reply, offset, step == INT8_MIN ? 0 : line);
    }
}

/* Six bits to a byte, the lowest first, and then the sign in the lowest of all. */
static int64_t read_line_step(Cursor *table) {
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x40; (byte & 0x40) && shift < 36; shift += 6) {
        byte = cursor_u8(table);
        value |= (uint64_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Only an entry's first byte has the top bit. It gives the entry's form and its length. */
static void add_lines_3_11(Reply *reply, Cursor table, int64_t line) {
    enum {
        SAME_LINE = 10,
        WITH_STEP = 13,
        NO_LINE = 15
    };
    for (uint64_t offset = 0; cursor_left(&table);) {
        unsigned head = cursor_u8(&table), form = head >> 3 & 0xf;
        if (!(head & 0x80))
            continue;
        if (form >= SAME_LINE && form < WITH_STEP)
            line += form - SAME_LINE;
        else if (form >= WITH_STEP && form < NO_LINE)
            line += read_line_step(&table);
        offset += 2 * (uint64_t)((head & 7) + 1);
        reply_add_line(reply, offset, form == NO_LINE || table.failed ? 0 : line);
    }
}

static int resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    AUTO(code_description_done) CodeDescription code = {0};
    int r = query->kind == QUERY_CODE ? code_description_read(&code, payload, reply) : -EINVAL;
    unsigned minor = ((const PythonLayout *)t->layout)->minor_version;
    (minor == 9 ? add_lines_3_9
     : minor == 10
         ? add_lines_3_10
         : add_lines_3_11)(reply, cursor_make(code.lines.data, code.lines.size), code.first_line);
    return r;
}

READER_SIGNATURE(python_read);

const RuntimeDecoder python_decoder = {.detect = detect, .resolve = resolve, .read = python_read};
