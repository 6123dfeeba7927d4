#include "runtime/decoder.h"

#include <stdarg.h>

#include "common/elf/symbols.h"

#define DECODER_OF(name) &name##_decoder,
const RuntimeDecoder *const runtime_decoders[RUNTIME_COUNT] = {RUNTIME_TABLE(DECODER_OF)};

GElf_Sym detection_symbol(const Detection *d, const char *name) {
    GElf_Sym symbol;
    SymbolTable table = symbols_dynamic(d->files[0]);
    bool is_found = symbols_find(&table, name, &symbol);
    for (size_t i = 0; d->files[i] && !is_found; i++) {
        table = symbols_static(d->files[i]);
        is_found = symbols_find(&table, name, &symbol);
    }
    return is_found ? symbol : (GElf_Sym){0};
}

bool detection_has_known_threads(const Detection *d) {
    Cursor names = elf_file_section(d->files[0], ".dynstr").bytes;
    return d->files[0]->arch == ARCH_X86_64 && names.size &&
           memmem(names.data, names.size, "libc.so.6", sizeof "libc.so.6");
}

bool detection_refuse(const Detection *d, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(d->claim->problem, sizeof d->claim->problem, format, arguments);
    va_end(arguments);
    return true;
}

void detection_set_evaluator(const Detection *d, GElf_Sym symbol) {
    const Segment *segment = elf_file_code_segment(d->files[0], symbol.st_value);
    if (symbol.st_value && segment) {
        d->claim->evaluator_offset = symbol.st_value - segment->address + segment->offset;
        d->claim->evaluator_size = symbol.st_size;
    }
}

/* Returns whether the search is over. */
static bool offer(Builder *b, const ElfFile *const *files, RuntimeId id) {
    const RuntimeDriver *driver = runtime_drivers[id];
    b->runtime = (IndexRuntime){id, driver->version};
    buffer_clear(&b->runtime_layout);
    Detection d = {files, b, buffer_extend(&b->runtime_layout, driver->layout_size + 1),
                   &b->runtime};
    b->failed |= !d.layout;
    if (!d.layout)
        return true;
    memset(d.layout, 0, --b->runtime_layout.size);
    if (!runtime_decoders[id]->detect || !runtime_decoders[id]->detect(&d))
        return false;
    if (driver->chain)
        detection_set_evaluator(&d, detection_symbol(&d, driver->chain->evaluator));
    if (files[0]->arch != ARCH_NATIVE)
        detection_refuse(&d, "perfd cannot read a 32-bit build, or one for another machine");
    return true;
}

void runtime_detect(Builder *b, const ElfFile *const *files) {
    /* A binary may have two runtimes, of which one can be read. */
    for (RuntimeId id = 0; id < RUNTIME_COUNT; id++)
        if (id != RUNTIME_unread && offer(b, files, id))
            return;
    if (offer(b, files, RUNTIME_unread))
        return;
    b->runtime = (IndexRuntime){RUNTIME_FALLBACK, .ids_tried = RUNTIME_COUNT};
    buffer_clear(&b->runtime_layout);
}
