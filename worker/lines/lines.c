/* libdw's lookups by address need .debug_aranges, which clang leaves out, and search a whole unit
 * for each address. So this visits each unit that has any of the addresses, once. */
#include "worker/lines/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "common/base/sorted.h"
#include "common/base/text.h"
#include "common/protocol/worker_lines.h"
#include "worker/lines/line_program.h"
#include "worker/lines/split.h"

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
    uint32_t line;
    const char *file;
} Place;

typedef struct Search {
    const ElfFile *file;
    Cursor line_programs;
    SplitFiles split_files;
    Place *places;
    size_t count;
    Table scopes;
    Table split_units; /* of pointers */
    Buffer missing;    /* the paths of .dwo files */
    bool failed;

    Dwarf_Die unit;         /* that is being visited */
    const SplitUnit *split; /* the rest of it, if it is a skeleton */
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
        i->position =
            s->split ? split_unit_ranges(s->split, i->die, i->position, &i->base, &start, &i->end)
                     : dwarf_ranges(i->die, i->position, &i->base, &start, &i->end);
        if (i->position <= 0)
            return NULL;
        i->next = address_is_dropped(start)
                      ? s->count
                      : SORTED_COUNT_BELOW(s->places, s->count, address, start);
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
        if (place->scope == caller && place->unit.addr == s->unit.addr)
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

static const char *file_of(Dwarf_Die *unit, uint64_t number) {
    Dwarf_Files *files = NULL;
    dwarf_getsrcfiles(unit, &files, NULL);
    return dwarf_filesrc(files, number, NULL, NULL);
}

static void on_line(void *userdata, const LineRange *range) {
    Search *s = userdata;
    for (Place *place = s->places + SORTED_COUNT_BELOW(s->places, s->count, address, range->start);
         place < s->places + s->count && place->address < range->end; place++) {
        if (place->unit.addr == s->unit.addr && !place->file) {
            place->file = file_of(&s->unit, range->file);
            place->line = range->line;
        }
    }
}

static void visit_split_unit(Search *s) {
    SplitUnit *split = split_unit_new(&s->split_files, s->file, &s->unit);
    if (split && table_append(&s->split_units, &split) < 0) {
        split_unit_free(split);
        s->failed = true;
    } else if (split) {
        s->split = split;
        visit_children(s, split_unit_die(split), 0, 0);
        s->split = NULL;
    } else {
        const char *name =
            text_of(&s->unit, DW_AT_dwo_name) ?: text_of(&s->unit, DW_AT_GNU_dwo_name);
        if (!name || *name != '/')
            buffer_printf(&s->missing, "%.*s/", PATH_MAX, text_of(&s->unit, DW_AT_comp_dir) ?: ".");
        put_text(&s->missing, name ?: "");
    }
}

/* Takes the places in the unit's code that no other has, and returns whether there are any. */
static bool claim_places(Search *s) {
    bool has_any = false;
    PlaceIterator i = {.die = &s->unit};
    for (Place *place; s->unit.addr && (place = next_place(s, &i));) {
        if (!place->unit.addr) {
            place->unit = s->unit;
            has_any = true;
        }
    }
    return has_any;
}

static void visit_units(Search *s, Dwarf *dwarf) {
    uint8_t type;
    for (Dwarf_CU *cu = NULL; dwarf_get_units(dwarf, cu, &cu, NULL, &type, &s->unit, NULL) == 0;) {
        if (!claim_places(s))
            continue;
        Cursor program = s->line_programs;
        cursor_seek(&program, number_of(&s->unit, DW_AT_stmt_list));
        if (dwarf_hasattr(&s->unit, DW_AT_stmt_list))
            line_program_run(program, on_line, s);
        if (type == DW_UT_skeleton)
            visit_split_unit(s);
        else
            visit_children(s, &s->unit, 0, 0);
    }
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
    const char *file = place->file;
    uint32_t line = place->line;

    size_t skipped = depth > LINES_FRAMES_MAX ? depth - LINES_FRAMES_MAX : 0;
    buffer_varint(out, MAX(depth - skipped, 1));
    if (depth == 0)
        put_frame(out, &place->unit, NULL, file, line);
    for (size_t i = 0; i < depth; i++) {
        Dwarf_Die *die = &chain[i]->die;
        if (i >= skipped)
            put_frame(out, &place->unit, die, file, line);
        file = file_of(&place->unit, number_of(die, DW_AT_call_file));
        line = number_of(die, DW_AT_call_line);
    }
}

static void search_done(Search *s) {
    for (uint32_t i = 0; i < s->split_units.count; i++)
        split_unit_free(*(SplitUnit **)table_row(&s->split_units, i));
    table_done(&s->split_units);
    table_done(&s->scopes);
    split_files_done(&s->split_files);
    buffer_done(&s->missing);
    free(s->places);
}

static int put_lines(const ElfFile *file, Dwarf *dwarf, int split_fd, Cursor addresses,
                     Buffer *out) {
    AUTO(search_done) Search s = {
        .file = file,
        .line_programs = elf_file_section(file, ".debug_line").bytes,
        .count = cursor_left(&addresses) / sizeof(uint64_t),
        .scopes = TABLE_OF(Scope),
        .split_units = TABLE_OF(SplitUnit *),
    };
    /* libdw has unpacked a section of this older form in place. */
    if (!s.line_programs.size)
        s.line_programs = elf_file_section(file, ".zdebug_line").bytes;
    s.places = calloc(s.count + 1, sizeof *s.places);
    int r = s.places ? split_files_open(&s.split_files, split_fd) : -ENOMEM;
    if (r < 0)
        return r;
    for (size_t i = 0; i < s.count; i++)
        s.places[i].address = cursor_u64(&addresses);
    visit_units(&s, dwarf);
    buffer_varint(out, LINES_FOUND);
    buffer_append(out, s.missing.data, s.missing.size);
    put_text(out, "");
    for (size_t i = 0; i < s.count; i++)
        put_place(&s, &s.places[i], out);
    return s.failed || s.missing.failed ? -ENOMEM : 0;
}

/* libdw takes a section that it cannot unpack for one that is absent. */
static int open_dwarf(const ElfFile *file, Dwarf **ret, Problem *problem) {
    bool has_dwarf = false;
    GElf_Shdr header;
    const char *name;
    for (Elf_Scn *s = NULL; (s = elf_file_next_section(file, s, &header, &name));) {
        if (header.sh_type == SHT_NOBITS || !strstr(name, "debug_"))
            continue;
        has_dwarf |= text_ends_with(name, "debug_info");
        int r = elf_file_unpack_section(file, s);
        if (r < 0)
            return problem_set(problem, r, "its %.32s %s", name,
                               r == -ENOTSUP  ? "is compressed in an unknown way"
                               : r == -ENOMEM ? "is too large"
                                              : "is damaged");
    }
    if (!has_dwarf)
        return -ENODATA;
    *ret = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    return *ret ? 0
                : problem_set(problem, -EBADMSG, "its DWARF cannot be read: %s", dwarf_errmsg(-1));
}

int lines_find(const ElfFile *file, int companion_fd, Cursor addresses, Buffer *out,
               Problem *problem) {
    AUTO(elf_file_done) ElfFile supplement = {0};
    AUTO(dwarf_end_at) Dwarf *shared = NULL;
    AUTO(dwarf_end_at) Dwarf *dwarf = NULL;
    int r = open_dwarf(file, &dwarf, problem);
    if (r < 0)
        return r;
    Dwarf_CU *first;
    Dwarf_Die unit;
    if (dwarf_get_units(dwarf, NULL, &first, NULL, NULL, &unit, NULL) != 0 || !unit.addr)
        return problem_set(problem, -EBADMSG, "its DWARF is damaged, or of a later version");

    const char *path;
    const void *id;
    char hex[sizeof file->build_id];
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &id);
    if (size <= 0 || (size_t)size > sizeof hex / 2)
        return put_lines(file, dwarf, companion_fd, addresses, out);
    text_hex(hex, id, size);
    if (companion_fd < 0 || elf_file_open(&supplement, companion_fd, NULL) < 0 ||
        !text_equal(hex, supplement.build_id)) {
        buffer_varint(out, LINES_NEED_SUPPLEMENT);
        put_text(out, hex);
        put_text(out, path);
        return 0;
    }
    r = open_dwarf(&supplement, &shared, problem);
    if (r < 0)
        return r == -ENODATA ? problem_set(problem, -ENOTSUP, "its dwz file has only strings") : r;
    dwarf_setalt(dwarf, shared);
    return put_lines(file, dwarf, -1, addresses, out);
}
