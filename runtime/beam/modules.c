#include "runtime/beam/modules.h"

#include "common/base/text.h"
#include "runtime/beam/layout.h"
#include "runtime/beam/module_list.h"

#define MODULES_MAX 65536
#define DESCRIPTION_BYTES_MAX (8 * MIB)
#define DESCRIBES_MODULE 1

/* Each of these three has a name that starts in its padding, and is followed by as many bytes as
 * the name has. */
typedef struct ModuleHeader {
    uint32_t kind;
    uint64_t start;
    uint32_t range_count, code_size;
    uint16_t name_size;
} ModuleHeader;

typedef struct RangeHeader {
    uint32_t start, end, line_count;
    uint16_t name_size;
} RangeHeader;

typedef struct LineHeader {
    uint32_t start, line;
    uint16_t name_size;
} LineHeader;

#define NAME_OFFSET(Header) (offsetof(Header, name_size) + sizeof(uint16_t))

typedef struct Range {
    uint32_t end, position; /* in the code, and in the description */
} Range;

typedef struct Module {
    uint64_t start, end;
    uint64_t description, size;
    uint64_t identity;
    uint64_t listed_ns, loaded_by_ns;
    Buffer ranges; /* once one is needed */
} Module;

static Module *first_module(const Modules *all) {
    return (Module *)all->rows.data;
}

static size_t module_count(const Modules *all) {
    return all->rows.size / sizeof(Module);
}

void modules_done(Modules *all) {
    for (size_t i = 0; i < module_count(all); i++)
        buffer_done(&first_module(all)[i].ranges);
    buffer_done(&all->rows);
}

/* The number of the first that ends after the address. */
static size_t search(const Modules *all, uint64_t address) {
    size_t low = 0;
    for (size_t high = module_count(all); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (first_module(all)[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* When the table is full, its first row stands for the oldest changes. */
static void note_change(Modules *all, const Module *m, uint64_t now_ns) {
    if (all->change_count == CHANGES_MAX) {
        all->changes[0].noticed_ns = all->changes[CHANGES_MAX / 2].noticed_ns;
        all->change_count = CHANGES_MAX / 2;
        memmove(all->changes + 1, all->changes + CHANGES_MAX / 2 + 1,
                (CHANGES_MAX / 2 - 1) * sizeof(Change));
    }
    all->changes[all->change_count++] = (Change){m->start, m->end, now_ns};
}

/* Entries come newest first. OTP 25 keeps those of purged modules. Returns whether it was known. */
static bool add_module(Modules *all, Module m, uint64_t now_ns) {
    size_t first = search(all, m.start), end = first;
    for (; end < module_count(all) && first_module(all)[end].start < m.end; end++) {
        Module *other = &first_module(all)[end];
        bool is_same = other->identity == m.identity;
        if (is_same || other->listed_ns == now_ns) {
            other->listed_ns = now_ns;
            return is_same;
        }
    }

    size_t following = module_count(all) - end;
    if (first == end && (module_count(all) == MODULES_MAX || !buffer_extend(&all->rows, sizeof m)))
        return true;
    Module *rows = first_module(all);
    for (size_t i = first; i < end; i++)
        buffer_done(&rows[i].ranges);
    memmove(rows + first + 1, rows + end, following * sizeof m);
    all->rows.size = (first + 1 + following) * sizeof m;
    rows[first] = m;
    if (first != end)
        note_change(all, &m, now_ns);
    return false;
}

static bool read_module(const Target *t, const Entry *entry, size_t number, Module *ret) {
    union {
        ModuleHeader header;
        __u64 words[IDENTITY_WORDS];
    } d;
    if (entry->size < sizeof d || entry->size > DESCRIPTION_BYTES_MAX ||
        !target_read(t, entry->description, &d, sizeof d) || d.header.kind != DESCRIBES_MODULE)
        return false;
    *ret = (Module){.start = d.header.start,
                    .end = d.header.start + d.header.code_size,
                    .description = entry->description,
                    .size = entry->size,
                    .identity = module_identity(entry, d.words),
                    .listed_ns = t->asked_ns,
                    .loaded_by_ns = t->asked_ns - number};
    return ret->start < ret->end;
}

static bool read_list(Modules *all, const Target *t, bool stops_at_known) {
    const BeamLayout *layout = t->layout;
    Entry entry = {target_word(t, t->bias + layout->module_list + LIST_FIRST_ENTRY)};
    if (!entry.next)
        return false;
    Module m;
    for (size_t i = 0; i < MODULES_MAX && entry.next; i++) {
        if (!target_read(t, entry.next, &entry, sizeof entry))
            return false;
        if (read_module(t, &entry, i, &m) && add_module(all, m, t->asked_ns) && stops_at_known)
            break;
    }
    return true;
}

bool modules_update(Modules *all, const Target *t) {
    if (!all->change_count)
        all->changes[all->change_count++] = (Change){0, UINT64_MAX, t->asked_ns};
    if (all->looked_ns != t->asked_ns && !read_list(all, t, true))
        return false;
    all->looked_ns = t->asked_ns;
    return true;
}

uint64_t modules_loaded_by_ns(const Modules *all, uint64_t identity) {
    for (size_t i = 0; i < module_count(all); i++)
        if (first_module(all)[i].identity == identity)
            return first_module(all)[i].loaded_by_ns;
    return 0;
}

static Module *find_module(const Modules *all, uint64_t address) {
    size_t i = search(all, address);
    return i < module_count(all) && first_module(all)[i].start <= address ? &first_module(all)[i]
                                                                          : NULL;
}

/* False if the description is not, or no longer, this module's. */
static bool index_ranges(const Target *t, Module *m) {
    AUTO_FREE uint8_t *bytes = malloc(m->size);
    if (!bytes || !target_read(t, m->description, bytes, m->size))
        return false;
    Cursor c = cursor_make(bytes, m->size);
    ModuleHeader header;
    cursor_read(&c, &header, sizeof header);
    cursor_take(&c, header.name_size);
    for (uint32_t i = 0; i < header.range_count && !c.failed; i++) {
        size_t position = c.position;
        RangeHeader range;
        cursor_read(&c, &range, sizeof range);
        cursor_take(&c, range.name_size);
        buffer_append(&m->ranges, &(Range){range.end, position}, sizeof(Range));
        for (LineHeader line; range.line_count-- > 0 && !c.failed; cursor_take(&c, line.name_size))
            cursor_read(&c, &line, sizeof line);
    }
    if (c.failed || cursor_left(&c) || header.start != m->start || m->ranges.failed)
        buffer_done(&m->ranges);
    return m->ranges.size;
}

static bool read_name(const Target *t, uint64_t address, size_t size, char *out) {
    size = MIN(size, RUNTIME_NAME_MAX - 1);
    out[size] = '\0';
    return target_peek(t, address, out, size);
}

/* A line of another file, such as an inlined function's, is left out. */
static void read_lines(const Target *t, uint64_t address, uint32_t count, uint32_t offset,
                       Function *f) {
    LineHeader line, last = {0};
    uint64_t last_address = 0;
    for (uint32_t i = 0; i < count && target_peek(t, address, &line, sizeof line); i++) {
        if (i == 0 && read_name(t, address + NAME_OFFSET(LineHeader), line.name_size, f->file))
            f->first_line = line.line;
        if (line.start > offset)
            break;
        last = line;
        last_address = address;
        address += sizeof line + line.name_size;
    }
    char file[RUNTIME_NAME_MAX];
    if (last_address &&
        read_name(t, last_address + NAME_OFFSET(LineHeader), last.name_size, file) &&
        strcmp(file, f->file) == 0)
        f->line = last.line;
}

static bool read_function(const Target *t, const Module *m, uint32_t offset, Function *ret) {
    const Range *row = (const Range *)m->ranges.data, *end = row + m->ranges.size / sizeof *row;
    while (row < end && row->end <= offset)
        row++;
    RangeHeader range;
    uint64_t address = row < end ? m->description + row->position : 0;
    if (!address || !target_peek(t, address, &range, sizeof range) || range.end != row->end ||
        range.start > offset)
        return false;
    *ret = (Function){m->start + range.start, m->start + range.end, m->identity, m->loaded_by_ns};
    read_lines(t, address + sizeof range + range.name_size,
               MIN(range.line_count, m->size / sizeof(LineHeader)), offset, ret);
    return read_name(t, address + NAME_OFFSET(RangeHeader), range.name_size, ret->name);
}

bool modules_find_function(Modules *all, const Target *t, uint64_t address, Function *ret) {
    Module *m = find_module(all, address);
    if (!m && all->searched_ns != t->asked_ns) { /* the list may have changed while it was read */
        all->searched_ns = t->asked_ns;
        read_list(all, t, false);
        m = find_module(all, address);
    }
    if (!m || !(m->ranges.size || index_ranges(t, m)) ||
        !read_function(t, m, address - m->start, ret))
        return false;
    /* A function's first instruction is listed with the data before it. */
    return !text_ends_with(ret->name, "-CodeInfoPrologue") ||
           read_function(t, m, ret->end - m->start, ret);
}
