#include "worker/marks.h"

#include "daemon/unwind/interpreters/interpreter.h"
#include "worker/elf/symbols.h"

static IndexMark find_mark(const ElfFile *const *files, const MarkRequest *request) {
    GElf_Sym symbol;
    SymbolTable table = symbols_dynamic(files[0]);
    bool is_found = symbols_find(&table, request->symbol, &symbol);
    for (size_t i = 0; files[i] && !is_found; i++) {
        table = symbols_static(files[i]);
        is_found = symbols_find(&table, request->symbol, &symbol);
    }
    if (!is_found)
        return (IndexMark){0};
    Cursor bytes = elf_file_at(files[0], symbol.st_value + request->offset).bytes;
    return (IndexMark){symbol.st_value, symbol.st_size, cursor_u64(&bytes)};
}

void marks_add(Builder *b, const ElfFile *const *files) {
    for (unsigned kind = INTERPRETER_NONE + 1; kind < INTERPRETER_KIND_COUNT; kind++) {
        const MarkRequest *requests = interpreter_of_kind(kind)->marks;
        if (!find_mark(files, requests).address)
            continue;
        b->interpreter = kind;
        for (size_t i = 0; i < INDEX_MARKS_MAX && requests[i].symbol; i++)
            b->marks[i] = find_mark(files, &requests[i]);
        return;
    }
}
