/* libdw's lookups by address need .debug_aranges, which clang leaves out, and search a whole unit
 * for each address. So this visits each unit that has any of the addresses, once. */
#include "worker/lines/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "common/base/file.h"
#include "common/base/sorted.h"
#include "common/base/text.h"
#include "common/elf/elf_file.h"
#include "common/protocol/worker_lines.h"

#define REQUEST_BYTES_MAX (256 * MIB)
#define NESTING_MAX 256

/* A function, or an inlined copy of one. */
typedef struct Scope {
    Dwarf_Die die;
    uint32_t caller; /* a scope's number + 1, or 0 */
} Scope;

typedef struct Place {
    uint64_t address;
    Dwarf_Die unit; /* zeroed if none has the address */
    uint32_t scope; /* the innermost one's number + 1, or 0 */
} Place;

typedef struct Search {
    Place *places;
    size_t count;
    Table scopes;
    bool failed;
} Search;

/* Visits the places that a DIE's code has. */
typedef struct PlaceIterator {
    Dwarf_Die *die;
    ptrdiff_t position;
    Dwarf_Addr base, end;
    size_t next;
} PlaceIterator;

DEFINE_AUTO(Dwarf, dwarf_end)

static Place *next_place(const Search *s, PlaceIterator *i) {
    while (i->next == s->count || s->places[i->next].address >= i->end) {
        Dwarf_Addr start;
        i->position = dwarf_ranges(i->die, i->position, &i->base, &start, &i->end);
        if (i->position <= 0)
            return NULL;
        /* Linkers move the ranges of discarded functions to 0 or 1. */
        i->next = start <= 1 ? s->count : SORTED_COUNT_BELOW(s->places, s->count, address, start);
    }
    return &s->places[i->next++];
}

/* Returns the scope's number + 1, or 0 if it has none of the places. */
static uint32_t enter_scope(Search *s, Dwarf_Die *die, uint32_t caller) {
    uint32_t scope = 0;
    PlaceIterator i = {.die = die};
    for (Place *place; (place = next_place(s, &i));) {
        if (!scope && table_append(&s->scopes, &(Scope){*die, caller}) < 0) {
            s->failed = true;
            return 0;
        }
        scope = s->scopes.count;
        /* Of the functions that a linker has folded into one, the first has the place. */
        if (place->scope == caller)
            place->scope = scope;
    }
    return scope;
}

static void visit_children(Search *s, Dwarf_Die *parent, uint32_t caller, unsigned depth) {
    Dwarf_Die die;
    if (depth > NESTING_MAX || dwarf_child(parent, &die) != 0)
        return;
    do {
        int tag = dwarf_tag(&die);
        uint32_t scope = caller;
        if (tag == DW_TAG_subprogram)
            scope = enter_scope(s, &die, 0);
        else if (tag == DW_TAG_inlined_subroutine)
            scope = caller ? enter_scope(s, &die, caller) : 0;
        if (scope || tag != DW_TAG_inlined_subroutine)
            visit_children(s, &die, scope, depth + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
}

static void visit_units(Search *s, Dwarf *dwarf) {
    Dwarf_Die unit;
    for (Dwarf_CU *cu = NULL; dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &unit, NULL) == 0;) {
        bool is_wanted = false;
        PlaceIterator i = {.die = &unit};
        for (Place *place; unit.addr && (place = next_place(s, &i));) {
            if (!place->unit.addr) {
                place->unit = unit;
                is_wanted = true;
            }
        }
        if (is_wanted)
            visit_children(s, &unit, 0, 0);
    }
}

static const char *text_of(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

static void put_text(Buffer *out, const char *text) {
    size_t length = strlen(text);
    buffer_append(out, text, MIN(length, PROFILE_STRING_MAX));
    buffer_uint(out, 0, 1);
}

static void put_frame(Buffer *out, Dwarf_Die *unit, Dwarf_Die *function, const char *file,
                      uint64_t line) {
    const char *name = !function ? NULL
                                 : text_of(function, DW_AT_linkage_name)
                                       ?: text_of(function, DW_AT_MIPS_linkage_name)
                                              ?: text_of(function, DW_AT_name);
    put_text(out, name ?: "");
    /* libdw has put the unit's directory in front only for the files that are right in it. */
    const char *directory = text_of(unit, DW_AT_comp_dir);
    if (file && *file != '/' && directory && !path_is_within(file, directory))
        buffer_printf(out, "%.*s/", PATH_MAX, directory);
    put_text(out, file ?: "");
    buffer_varint(out, line);
}

static void put_place(const Search *s, Place *place, Buffer *out) {
    if (!place->unit.addr) {
        buffer_varint(out, 0);
        return;
    }
    Scope *chain[NESTING_MAX + 1] = {NULL};
    size_t depth = 0;
    for (uint32_t id = place->scope; id; id = chain[depth++]->caller)
        chain[depth] = table_row(&s->scopes, id - 1);
    Dwarf_Line *row = dwarf_getsrc_die(&place->unit, place->address);
    const char *file = dwarf_linesrc(row, NULL, NULL);
    int line = 0;
    dwarf_lineno(row, &line);

    size_t skipped = depth > LINES_FRAMES_MAX ? depth - LINES_FRAMES_MAX : 0;
    buffer_varint(out, MAX(depth - skipped, 1));
    if (depth == 0)
        put_frame(out, &place->unit, NULL, file, (unsigned)line);
    for (size_t i = 0; i < depth; i++) {
        Dwarf_Die *die = &chain[i]->die, unit;
        if (i >= skipped)
            put_frame(out, &place->unit, die, file, (unsigned)line);
        Dwarf_Files *files = NULL;
        dwarf_getsrcfiles(dwarf_diecu(die, &unit, NULL, NULL), &files, NULL);
        file = dwarf_filesrc(files, number_of(die, DW_AT_call_file), NULL, NULL);
        line = number_of(die, DW_AT_call_line);
    }
}

static int put_lines(Dwarf *dwarf, Cursor addresses, Buffer *out) {
    size_t count = cursor_left(&addresses) / sizeof(uint64_t);
    AUTO_FREE Place *places = calloc(count + 1, sizeof *places);
    if (!places)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        places[i].address = cursor_u64(&addresses);
    Search s = {.places = places, .count = count, .scopes = TABLE_OF(Scope)};
    visit_units(&s, dwarf);
    buffer_varint(out, LINES_FOUND);
    for (size_t i = 0; i < count; i++)
        put_place(&s, &places[i], out);
    table_done(&s.scopes);
    return s.failed ? -ENOMEM : 0;
}

static int answer(const ElfFile *file, const ElfFile *supplement, Cursor addresses, Buffer *out) {
    AUTO(dwarf_end_at) Dwarf *shared = NULL;
    AUTO(dwarf_end_at) Dwarf *dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    Dwarf_CU *first;
    if (!dwarf || dwarf_get_units(dwarf, NULL, &first, NULL, NULL, NULL, NULL) != 0) {
        buffer_varint(out, LINES_STRIPPED);
        put_text(out, file->debug_link);
        return 0;
    }
    const char *path;
    const void *id;
    char hex[sizeof file->build_id];
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &id);
    if (size > 0 && (size_t)size <= sizeof hex / 2) {
        text_hex(hex, id, size);
        if (!text_equal(hex, supplement->build_id) ||
            !(shared = dwarf_begin_elf(supplement->elf, DWARF_C_READ, NULL))) {
            buffer_varint(out, LINES_NEED_SUPPLEMENT);
            put_text(out, hex);
            put_text(out, path);
            return 0;
        }
        dwarf_setalt(dwarf, shared);
    }
    return put_lines(dwarf, addresses, out);
}

int lines_resolve(int request_fd, int file_fd, int supplement_fd, int output_fd,
                  Problem *problem) {
    AUTO(buffer_done) Buffer request = {0};
    AUTO(buffer_done) Buffer out = {0};
    AUTO(elf_file_done) ElfFile file = {0};
    AUTO(elf_file_done) ElfFile supplement = {0};
    int r = elf_file_open(&file, file_fd, problem);
    if (r < 0)
        return r;
    if (supplement_fd >= 0)
        elf_file_open(&supplement, supplement_fd, NULL);
    lseek(request_fd, 0, SEEK_SET);
    r = file_read_fd(request_fd, REQUEST_BYTES_MAX, &request);
    Cursor c = cursor_make(request.data, request.size);
    if (r >= 0 && !text_equal(cursor_string(&c), file.build_id))
        return problem_set(problem, -ESTALE, "it is from another build");
    if (r >= 0)
        r = answer(&file, &supplement, c, &out);
    if (r >= 0)
        r = out.failed ? -ENOMEM : file_write_all(output_fd, out.data, out.size);
    return r < 0 ? problem_set(problem, r, "%s", strerror(-r)) : 0;
}
