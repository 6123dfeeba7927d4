/* The formats are those of PortablePdb-Metadata.md and PE-COFF.md in dotnet/runtime. */
#include "runtime/dotnet/pdb.h"

#include <sys/stat.h>
#include <zlib.h>

#include "common/base/hash.h"

#define DEBUG_ENTRIES_MAX 16
#define ENTRY_CODE_VIEW 2
#define ENTRY_EMBEDDED_PDB 17
#define PORTABLE_VERSION 0x504d
#define PDBS_MAX 4096            /* of a process */
#define PDB_BYTES_MAX (16 * MIB) /* of one */
#define ALL_BYTES_MAX (32 * MIB) /* of all processes' */

typedef struct DebugEntry {
    uint32_t flags, stamp;
    uint16_t major, minor;
    uint32_t type, size, rva, file_offset;
} DebugEntry;

/* A copy, since the next build may overwrite the file. */
typedef struct Pdb {
    uint8_t *bytes;
    size_t size;
    Metadata *tables; /* NULL if the assembly has none */
} Pdb;

static size_t all_bytes;

static bool find_entry(const Target *t, Image image, uint32_t type, DebugEntry *ret) {
    uint32_t size;
    uint64_t entries = dotnet_find_directory(t, image, PE_DIRECTORY_DEBUG, &size);
    for (size_t i = 0; i < MIN(size / sizeof *ret, DEBUG_ENTRIES_MAX); i++)
        if (target_peek(t, entries + i * sizeof *ret, ret, sizeof *ret) && ret->type == type &&
            (type != ENTRY_CODE_VIEW || ret->minor == PORTABLE_VERSION))
            return true;
    return false;
}

static bool find_id(const Target *t, Image image, PdbId *ret) {
    DebugEntry entry;
    if (!find_entry(t, image, ENTRY_CODE_VIEW, &entry))
        return false;
    ret->stamp = entry.stamp;
    return target_peek(t, dotnet_image_address(t, image, entry.rva) + 4, ret->guid,
                       sizeof ret->guid);
}

/* No byte more than it needs, since the worker's limit also counts those that are not touched. */
static bool make_room(Pdb *pdb, uint64_t size) {
    pdb->size = size;
    return size <= MIN(PDB_BYTES_MAX, ALL_BYTES_MAX - all_bytes) && (pdb->bytes = malloc(size));
}

static bool read_companion(int fd, Pdb *pdb) {
    struct stat st;
    return fstat(fd, &st) == 0 && make_room(pdb, st.st_size) &&
           pread(fd, pdb->bytes, pdb->size, 0) == st.st_size;
}

/* After a magic number and its size, it is deflated. */
static bool read_embedded(const Target *t, Image image, DebugEntry entry, Pdb *pdb) {
    uint64_t address = dotnet_image_address(t, image, entry.rva);
    uint32_t size = dotnet_peek_uint(t, address + 4, 4), packed_size = entry.size - 8;
    if (packed_size > PDB_BYTES_MAX || !make_room(pdb, size))
        return false;
    AUTO_FREE uint8_t *packed = malloc(packed_size);
    z_stream z = {
        .next_in = packed, .avail_in = packed_size, .next_out = pdb->bytes, .avail_out = size};
    if (!packed || !target_read(t, address + 8, packed, packed_size) ||
        inflateInit2(&z, -MAX_WBITS) != Z_OK)
        return false;
    bool is_whole = inflate(&z, Z_FINISH) == Z_STREAM_END && !z.avail_out;
    inflateEnd(&z);
    return is_whole;
}

static void load(Pdb *pdb, const Target *t, Image image, const DebugEntry *embedded, PdbId id) {
    if (embedded ? read_embedded(t, image, *embedded, pdb) : read_companion(t->companion_fd, pdb))
        pdb->tables = dotnet_open_pdb(cursor_make(pdb->bytes, pdb->size), id);
    if (!pdb->tables) {
        free(pdb->bytes);
        *pdb = (Pdb){0};
    }
    all_bytes += pdb->size;
}

const Metadata *dotnet_find_pdb(Target *t, Map *pdbs, Image image) {
    PdbId id;
    if (!find_id(t, image, &id))
        return NULL;
    uint64_t key = hash_bytes(&id, sizeof id);
    Pdb *pdb = map_get(pdbs, key);
    if (!pdb) {
        DebugEntry entry;
        bool is_embedded = find_entry(t, image, ENTRY_EMBEDDED_PDB, &entry);
        if (pdbs->count >= PDBS_MAX)
            dotnet_forget_pdbs(pdbs);
        if (!is_embedded && !t->has_sought_companion)
            t->companion_address = image.base;
        else if ((pdb = map_ensure(pdbs, key, sizeof *pdb)))
            load(pdb, t, image, is_embedded ? &entry : NULL, id);
    }
    return pdb ? pdb->tables : NULL;
}

void dotnet_forget_pdbs(Map *pdbs) {
    size_t position = 0;
    for (Pdb *pdb; (pdb = map_next(pdbs, &position));) {
        all_bytes -= pdb->size;
        free(pdb->bytes);
        free(pdb->tables);
        free(pdb);
    }
    map_done(pdbs);
    *pdbs = (Map){0};
}

/* The sign is in the lowest bit, and stands for all bits above those of the encoding. */
static int32_t take_signed(Cursor *c) {
    size_t start = c->position;
    uint32_t value = dotnet_take_number(c);
    size_t size = c->position - start;
    return (int32_t)(value >> 1) - (int32_t)(value & 1) * (1 << (size == 1   ? 6
                                                                 : size == 2 ? 13
                                                                             : 28));
}

typedef struct Place {
    uint32_t document, line; /* the line is 0 for code that the compiler hides */
} Place;

/* A method's sequence points: each says where the IL from an offset on was written. */
typedef struct Points {
    Cursor blob;
    bool has_started;
    bool is_brace; /* one character, which has no code to speak of */
    uint32_t il, last_line;
    Place place;
} Points;

static bool points_next(Points *p) {
    Cursor *c = &p->blob;
    if (!cursor_left(c))
        return false;
    uint32_t distance;
    while (!(distance = dotnet_take_number(c)) && p->has_started && !c->failed)
        p->place.document = dotnet_take_number(c);
    p->has_started = true;
    p->il += distance;
    p->place.line = 0;
    uint32_t lines = dotnet_take_number(c), columns = dotnet_take_number(c);
    p->is_brace = !lines && columns == 1;
    if (lines || columns) {
        p->last_line += p->last_line ? (uint32_t)take_signed(c) : dotnet_take_number(c);
        p->place.line = p->last_line;
        dotnet_take_number(c); /* its column */
    }
    return !c->failed;
}

static void append_document(const Metadata *pdb, uint32_t document, Buffer *out) {
    Cursor name = dotnet_document_name(pdb, document);
    char separator = (char)cursor_u8(&name);
    while (cursor_left(&name) && out->size < RUNTIME_NAME_MAX) {
        Cursor part = dotnet_blob(pdb, dotnet_take_number(&name));
        buffer_append(out, part.data, MIN(part.size, RUNTIME_NAME_MAX));
        buffer_append(out, &separator, separator && cursor_left(&name));
    }
}

void dotnet_find_line(const Metadata *pdb, uint32_t method_row, IlRange il, Buffer *file,
                      RuntimeFrame *frame) {
    Points p = {0};
    p.blob = dotnet_sequence_points(pdb, method_row, &p.place.document);
    dotnet_take_number(&p.blob); /* the signature of its locals */
    p.place.document = p.place.document ?: dotnet_take_number(&p.blob);

    Place first = {0}, found = {0};
    while (points_next(&p) && (p.il < il.end || !first.line)) {
        first = first.line ? first : p.place;
        if (p.il <= il.start)
            found = p.place;
        else if (p.place.line && !p.is_brace && p.il < il.end &&
                 memcmp(&p.place, &found, sizeof found) != 0)
            found.line = 0;
    }
    if (!first.line || p.blob.failed)
        return;
    uint32_t document = found.line ? found.document : first.document;
    buffer_clear(file);
    append_document(pdb, document, file);
    frame->first_line = document == first.document ? first.line : 0;
    frame->line = found.line;
}
