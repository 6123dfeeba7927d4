#include "runtime/dotnet/metadata.h"

#include "common/base/text.h"

#define PE_HEADER_PLACE 0x3c
#define PE_HEADER_BYTES 24
#define PE_64_MAGIC 0x20b
#define PE_32_DIRECTORIES 96
#define PE_64_DIRECTORIES 112
#define PE_SECTIONS_MAX 96
#define METADATA_MAGIC 0x424a5342
#define ROOT_BYTES 512
#define HAS_EXTRA_WORD 0x40
#define NESTING_MAX 16
#define COLUMNS_MAX 9

/* A column holds a row of a table, or one of what follows the tables here. */
// clang-format off
typedef enum Column {
    MODULE, TYPE_REF, TYPE_DEF, FIELD_PTR, FIELD, METHOD_PTR, METHOD_DEF, PARAM_PTR, PARAM,
    INTERFACE_IMPL, MEMBER_REF, CONSTANT, CUSTOM_ATTRIBUTE, FIELD_MARSHAL, DECL_SECURITY,
    CLASS_LAYOUT, FIELD_LAYOUT, STAND_ALONE_SIG, EVENT_MAP, EVENT_PTR, EVENT, PROPERTY_MAP,
    PROPERTY_PTR, PROPERTY, METHOD_SEMANTICS, METHOD_IMPL, MODULE_REF, TYPE_SPEC, IMPL_MAP,
    FIELD_RVA, ENC_LOG, ENC_MAP, ASSEMBLY, ASSEMBLY_PROCESSOR, ASSEMBLY_OS, ASSEMBLY_REF,
    ASSEMBLY_REF_PROCESSOR, ASSEMBLY_REF_OS, FILE_TABLE, EXPORTED_TYPE, MANIFEST_RESOURCE,
    NESTED_CLASS, GENERIC_PARAM, METHOD_SPEC, GENERIC_PARAM_CONSTRAINT,
    DOCUMENT = 0x30, METHOD_DEBUG_INFO, /* a PDB has none of the above */

    TABLES_MAX = 64,
    STRING = TABLES_MAX, GUID, BLOB, U16, U32,
    TYPE_DEF_OR_REF, HAS_CONSTANT, HAS_ATTRIBUTE, HAS_MARSHAL, HAS_SECURITY, MEMBER_PARENT,
    HAS_SEMANTICS, METHOD_DEF_OR_REF, MEMBER_FORWARDED, IMPLEMENTATION, ATTRIBUTE_TYPE,
    RESOLUTION_SCOPE,
    COLUMN_KINDS,
} Column;
// clang-format on

#define IN(table) (1ULL << (table))

/* Columns that hold a row of one of several tables, and a tag that says which. */
static const struct {
    uint8_t tag_bits;
    uint64_t tables;
} choices[COLUMN_KINDS] = {
    [TYPE_DEF_OR_REF] = {2, IN(TYPE_DEF) | IN(TYPE_REF) | IN(TYPE_SPEC)},
    [HAS_CONSTANT] = {2, IN(FIELD) | IN(PARAM) | IN(PROPERTY)},
    [HAS_ATTRIBUTE] = {5, IN(METHOD_DEF) | IN(FIELD) | IN(TYPE_REF) | IN(TYPE_DEF) | IN(PARAM) |
                              IN(INTERFACE_IMPL) | IN(MEMBER_REF) | IN(MODULE) | IN(DECL_SECURITY) |
                              IN(PROPERTY) | IN(EVENT) | IN(STAND_ALONE_SIG) | IN(MODULE_REF) |
                              IN(TYPE_SPEC) | IN(ASSEMBLY) | IN(ASSEMBLY_REF) | IN(FILE_TABLE) |
                              IN(EXPORTED_TYPE) | IN(MANIFEST_RESOURCE) | IN(GENERIC_PARAM) |
                              IN(GENERIC_PARAM_CONSTRAINT) | IN(METHOD_SPEC)},
    [HAS_MARSHAL] = {1, IN(FIELD) | IN(PARAM)},
    [HAS_SECURITY] = {2, IN(TYPE_DEF) | IN(METHOD_DEF) | IN(ASSEMBLY)},
    [MEMBER_PARENT] = {3, IN(TYPE_DEF) | IN(TYPE_REF) | IN(MODULE_REF) | IN(METHOD_DEF) |
                              IN(TYPE_SPEC)},
    [HAS_SEMANTICS] = {1, IN(EVENT) | IN(PROPERTY)},
    [METHOD_DEF_OR_REF] = {1, IN(METHOD_DEF) | IN(MEMBER_REF)},
    [MEMBER_FORWARDED] = {1, IN(FIELD) | IN(METHOD_DEF)},
    [IMPLEMENTATION] = {2, IN(FILE_TABLE) | IN(ASSEMBLY_REF) | IN(EXPORTED_TYPE)},
    [ATTRIBUTE_TYPE] = {3, IN(METHOD_DEF) | IN(MEMBER_REF)},
    [RESOLUTION_SCOPE] = {2, IN(MODULE) | IN(MODULE_REF) | IN(ASSEMBLY_REF) | IN(TYPE_REF)},
};

/* The tables lie end to end, so the last one that is needed takes the sizes of all before it. No
 * column refers to MODULE, so that ends a list. */
static const uint8_t schema[METHOD_DEBUG_INFO + 1][COLUMNS_MAX + 1] = {
    [MODULE] = {U16, STRING, GUID, GUID, GUID},
    [TYPE_REF] = {RESOLUTION_SCOPE, STRING, STRING},
    [TYPE_DEF] = {U32, STRING, STRING, TYPE_DEF_OR_REF, FIELD, METHOD_DEF},
    [FIELD_PTR] = {FIELD},
    [FIELD] = {U16, STRING, BLOB},
    [METHOD_PTR] = {METHOD_DEF},
    [METHOD_DEF] = {U32, U16, U16, STRING, BLOB, PARAM},
    [PARAM_PTR] = {PARAM},
    [PARAM] = {U16, U16, STRING},
    [INTERFACE_IMPL] = {TYPE_DEF, TYPE_DEF_OR_REF},
    [MEMBER_REF] = {MEMBER_PARENT, STRING, BLOB},
    [CONSTANT] = {U16, HAS_CONSTANT, BLOB},
    [CUSTOM_ATTRIBUTE] = {HAS_ATTRIBUTE, ATTRIBUTE_TYPE, BLOB},
    [FIELD_MARSHAL] = {HAS_MARSHAL, BLOB},
    [DECL_SECURITY] = {U16, HAS_SECURITY, BLOB},
    [CLASS_LAYOUT] = {U16, U32, TYPE_DEF},
    [FIELD_LAYOUT] = {U32, FIELD},
    [STAND_ALONE_SIG] = {BLOB},
    [EVENT_MAP] = {TYPE_DEF, EVENT},
    [EVENT_PTR] = {EVENT},
    [EVENT] = {U16, STRING, TYPE_DEF_OR_REF},
    [PROPERTY_MAP] = {TYPE_DEF, PROPERTY},
    [PROPERTY_PTR] = {PROPERTY},
    [PROPERTY] = {U16, STRING, BLOB},
    [METHOD_SEMANTICS] = {U16, METHOD_DEF, HAS_SEMANTICS},
    [METHOD_IMPL] = {TYPE_DEF, METHOD_DEF_OR_REF, METHOD_DEF_OR_REF},
    [MODULE_REF] = {STRING},
    [TYPE_SPEC] = {BLOB},
    [IMPL_MAP] = {U16, MEMBER_FORWARDED, STRING, MODULE_REF},
    [FIELD_RVA] = {U32, FIELD},
    [ENC_LOG] = {U32, U32},
    [ENC_MAP] = {U32},
    [ASSEMBLY] = {U32, U16, U16, U16, U16, U32, BLOB, STRING, STRING},
    [ASSEMBLY_PROCESSOR] = {U32},
    [ASSEMBLY_OS] = {U32, U32, U32},
    [ASSEMBLY_REF] = {U16, U16, U16, U16, U32, BLOB, STRING, STRING, BLOB},
    [ASSEMBLY_REF_PROCESSOR] = {U32, ASSEMBLY_REF},
    [ASSEMBLY_REF_OS] = {U32, U32, U32, ASSEMBLY_REF},
    [FILE_TABLE] = {U32, STRING, BLOB},
    [EXPORTED_TYPE] = {U32, U32, STRING, STRING, IMPLEMENTATION},
    [MANIFEST_RESOURCE] = {U32, U32, STRING, IMPLEMENTATION},
    [NESTED_CLASS] = {TYPE_DEF, TYPE_DEF},
    [DOCUMENT] = {BLOB, GUID, BLOB, GUID},
    [METHOD_DEBUG_INFO] = {DOCUMENT, BLOB},
};

/* The places of the columns that are read. */
enum {
    MODULE_NAME = 1,
    TYPE_FLAGS = 0,
    TYPE_NAME = 1,
    TYPE_NAMESPACE = 2,
    TYPE_FIRST_METHOD = 5,
    METHOD_NAME = 3,
    NESTED_INNER = 0,
    NESTED_OUTER = 1,
    DOCUMENT_NAME = 0,
    METHOD_DOCUMENT = 0,
    METHOD_POINTS = 1,
};

#define TYPE_VISIBILITY_MASK 7
#define TYPE_FIRST_NESTED 2

struct Metadata {
    const Target *target; /* if NULL, addresses are offsets in `file` */
    Cursor file;
    uint64_t strings, blobs, pdb_id;
    uint32_t row_counts[TABLES_MAX];
    uint8_t widths[COLUMN_KINDS];
    uint8_t row_sizes[ARRAY_SIZE(schema)];
    uint64_t tables[ARRAY_SIZE(schema)];
};

uint32_t dotnet_peek_uint(const Target *t, uint64_t address, size_t size) {
    uint32_t value = 0;
    return target_peek(t, address, &value, size) ? value : 0;
}

static bool read_at(const Metadata *m, uint64_t address, void *out, size_t size) {
    if (m->target)
        return target_peek(m->target, address, out, size);
    Cursor c = m->file;
    cursor_seek(&c, address);
    cursor_read(&c, out, size);
    return !c.failed;
}

static uint32_t uint_at(const Metadata *m, uint64_t address, size_t size) {
    uint32_t value = 0;
    return read_at(m, address, &value, size) ? value : 0;
}

size_t dotnet_append_string(const Target *t, uint64_t address, Buffer *out) {
    char part[64];
    size_t length = 0;
    for (bool goes_on = true; goes_on && length < RUNTIME_NAME_MAX;) {
        size_t size = sizeof part - (address + length) % sizeof part; /* within one page */
        size_t used = target_peek(t, address + length, part, size) ? strnlen(part, size) : 0;
        buffer_append(out, part, used);
        length += used;
        goes_on = used == size;
    }
    return length;
}

static uint64_t find_pe_header(const Target *t, Image image) {
    return image.base + dotnet_peek_uint(t, image.base + PE_HEADER_PLACE, 4);
}

uint64_t dotnet_image_address(const Target *t, Image image, uint32_t rva) {
    if (image.is_mapped)
        return image.base + rva;
    struct {
        char name[8];
        uint32_t size, rva, file_size, file_offset, unused[4];
    } s;
    uint64_t pe_header = find_pe_header(t, image);
    uint64_t sections = pe_header + PE_HEADER_BYTES + dotnet_peek_uint(t, pe_header + 20, 2);
    uint32_t count = MIN(dotnet_peek_uint(t, pe_header + 6, 2), PE_SECTIONS_MAX);
    for (size_t i = 0; i < count && target_peek(t, sections + i * sizeof s, &s, sizeof s); i++)
        if (rva - s.rva < s.file_size)
            return image.base + s.file_offset + (rva - s.rva);
    return 0;
}

uint64_t dotnet_find_directory(const Target *t, Image image, PeDirectory which,
                               uint32_t *ret_size) {
    uint64_t optional = find_pe_header(t, image) + PE_HEADER_BYTES;
    bool is_64 = dotnet_peek_uint(t, optional, 2) == PE_64_MAGIC;
    uint64_t row = optional + (is_64 ? PE_64_DIRECTORIES : PE_32_DIRECTORIES) + 8ULL * which;
    *ret_size = dotnet_peek_uint(t, row + 4, 4);
    return dotnet_image_address(t, image, dotnet_peek_uint(t, row, 4));
}

static uint64_t find_root(const Target *t, Image image) {
    uint64_t clr_header = dotnet_find_directory(t, image, PE_DIRECTORY_CLR, &(uint32_t){0});
    return dotnet_image_address(t, image, dotnet_peek_uint(t, clr_header + 8, 4));
}

/* Notes where the streams are, and returns the address of the tables', or 0. */
static uint64_t read_root(Metadata *m, uint64_t root) {
    uint8_t bytes[ROOT_BYTES];
    Cursor c = cursor_make(bytes, m->target ? sizeof bytes : MIN(sizeof bytes, m->file.size));
    if (!read_at(m, root, bytes, c.size) || cursor_u32(&c) != METADATA_MAGIC)
        return 0;
    cursor_take(&c, 8);
    cursor_take(&c, cursor_u32(&c) + 2ULL); /* a version text, and flags */
    uint64_t tables = 0;
    for (unsigned count = cursor_u16(&c); count > 0 && !c.failed; count--) {
        uint64_t address = root + (uint32_t)cursor_u64(&c);
        const char *name = cursor_string(&c);
        cursor_take(&c, -c.position % 4);
        if (text_equal(name, "#Strings"))
            m->strings = address;
        else if (text_equal(name, "#Blob"))
            m->blobs = address;
        else if (text_equal(name, "#Pdb"))
            m->pdb_id = address;
        else if (text_equal(name, "#~"))
            tables = address;
    }
    return (m->target ? m->strings : m->blobs) ? tables : 0;
}

static void measure_columns(Metadata *m, uint8_t heap_flags) {
    for (unsigned column = 0; column < COLUMN_KINDS; column++) {
        uint32_t rows = column < TABLES_MAX ? m->row_counts[column] : 0;
        for (uint64_t left = choices[column].tables; left; left &= left - 1)
            rows = MAX(rows, m->row_counts[__builtin_ctzll(left)]);
        bool is_large_heap =
            column >= STRING && column <= BLOB && heap_flags >> (column - STRING) & 1;
        m->widths[column] =
            column == U32 || is_large_heap || rows >> (16 - choices[column].tag_bits) ? 4 : 2;
    }
}

static bool read_tables(Metadata *m, uint64_t address) {
    struct {
        uint8_t version[6], heap_flags, unused;
        uint64_t present, sorted;
    } header;
    if (!address || !read_at(m, address, &header, sizeof header))
        return false;
    address += sizeof header;
    for (uint64_t left = header.present; left; left &= left - 1, address += 4)
        m->row_counts[__builtin_ctzll(left)] = uint_at(m, address, 4);
    address += header.heap_flags & HAS_EXTRA_WORD ? 4 : 0;

    measure_columns(m, header.heap_flags);
    for (unsigned table = 0; table < ARRAY_SIZE(schema); table++) {
        for (const uint8_t *column = schema[table]; *column; column++)
            m->row_sizes[table] += m->widths[*column];
        m->tables[table] = address;
        address += (uint64_t)m->row_counts[table] * m->row_sizes[table];
    }
    return true;
}

/* Rows count from 1. Gives 0 for one that is not there. */
static uint32_t cell(const Metadata *m, Column table, uint32_t row, unsigned place) {
    if (row - 1 >= m->row_counts[table])
        return 0;
    uint64_t address = m->tables[table] + (row - 1ULL) * m->row_sizes[table];
    for (unsigned i = 0; i < place; i++)
        address += m->widths[schema[table][i]];
    return uint_at(m, address, m->widths[schema[table][place]]);
}

static size_t append_cell(const Metadata *m, Column table, uint32_t row, unsigned place,
                          Buffer *out) {
    return dotnet_append_string(m->target, m->strings + cell(m, table, row, place), out);
}

static uint32_t enclosing_type(const Metadata *m, uint32_t type) {
    if ((cell(m, TYPE_DEF, type, TYPE_FLAGS) & TYPE_VISIBILITY_MASK) < TYPE_FIRST_NESTED)
        return 0;
    for (uint32_t low = 0, high = m->row_counts[NESTED_CLASS]; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        uint32_t inner = cell(m, NESTED_CLASS, middle + 1, NESTED_INNER);
        if (inner == type)
            return cell(m, NESTED_CLASS, middle + 1, NESTED_OUTER);
        if (inner < type)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

static bool append_type(const Metadata *m, uint32_t type, Buffer *out) {
    uint32_t nesting[NESTING_MAX];
    size_t depth = 0;
    for (; type && depth < NESTING_MAX; type = enclosing_type(m, type))
        nesting[depth++] = type;
    while (depth-- > 0) {
        if (append_cell(m, TYPE_DEF, nesting[depth], TYPE_NAMESPACE, out))
            buffer_puts(out, ".");
        if (!append_cell(m, TYPE_DEF, nesting[depth], TYPE_NAME, out))
            return false;
        buffer_puts(out, depth ? "+" : ".");
    }
    return true;
}

static bool type_has_method(const Metadata *m, uint32_t type, uint32_t method) {
    uint32_t first = cell(m, TYPE_DEF, type, TYPE_FIRST_METHOD);
    uint32_t end = cell(m, TYPE_DEF, type + 1, TYPE_FIRST_METHOD) ?: m->row_counts[METHOD_DEF] + 1;
    return first && method >= first && method < end;
}

bool dotnet_name_method(const Target *t, Image image, uint32_t type_row, uint32_t method_row,
                        Buffer *name, Buffer *file) {
    Metadata m = {.target = t};
    return read_tables(&m, read_root(&m, find_root(t, image))) &&
           type_has_method(&m, type_row, method_row) && append_type(&m, type_row, name) &&
           append_cell(&m, METHOD_DEF, method_row, METHOD_NAME, name) &&
           append_cell(&m, MODULE, 1, MODULE_NAME, file);
}

Metadata *dotnet_open_pdb(Cursor file, PdbId id) {
    Metadata m = {.file = file};
    PdbId own;
    if (!file.size || !read_tables(&m, read_root(&m, 0)) ||
        !read_at(&m, m.pdb_id, &own, sizeof own) || memcmp(&own, &id, sizeof id) != 0)
        return NULL;
    Metadata *copy = malloc(sizeof m);
    return copy ? memcpy(copy, &m, sizeof m) : NULL;
}

uint32_t dotnet_take_number(Cursor *c) {
    uint32_t first = cursor_u8(c);
    if (first < 0x80)
        return first;
    uint32_t value = first & 0x3f;
    for (int left = first < 0xc0 ? 1 : 3; left > 0; left--)
        value = value << 8 | cursor_u8(c);
    return value;
}

Cursor dotnet_blob(const Metadata *pdb, uint32_t offset) {
    Cursor c = pdb->file;
    cursor_seek(&c, pdb->blobs + offset);
    return cursor_slice(&c, dotnet_take_number(&c));
}

Cursor dotnet_document_name(const Metadata *pdb, uint32_t document) {
    return dotnet_blob(pdb, cell(pdb, DOCUMENT, document, DOCUMENT_NAME));
}

Cursor dotnet_sequence_points(const Metadata *pdb, uint32_t method_row, uint32_t *ret_document) {
    *ret_document = cell(pdb, METHOD_DEBUG_INFO, method_row, METHOD_DOCUMENT);
    return dotnet_blob(pdb, cell(pdb, METHOD_DEBUG_INFO, method_row, METHOD_POINTS));
}
