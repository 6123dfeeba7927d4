#include "worker/lines/split.h"

#include <dwarf.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef enum Part {
    PART_INFO,
    PART_ABBREV,
    PART_STR_OFFSETS,
    PART_RNGLISTS,
    PART_STR,
    PART_ADDR, /* this and the next are in the binary */
    PART_RANGES,
    PART_COUNT,
} Part;

#define PART_NAME_SIZE 20

static const struct {
    char name[PART_NAME_SIZE];
    uint32_t column; /* of a package's index, DW_SECT_*; 0 if its units share the section */
} parts[PART_COUNT] = {
    {".debug_info", 1}, {".debug_abbrev", 3}, {".debug_str_offsets", 6}, {".debug_rnglists", 8},
    {".debug_str", 0},  {".debug_addr", 0},   {".debug_ranges", 0},
};

/* A file of empty sections: the null one, the parts, and their names. */
typedef struct Image {
    Elf64_Ehdr header;
    Elf64_Shdr sections[PART_COUNT + 2];
    char names[PART_COUNT + 1][PART_NAME_SIZE];
} Image;

struct SplitUnit {
    Image image;
    Cursor parts[PART_COUNT];
    Elf *elf;
    Dwarf *dwarf;
    Dwarf_Die die;
    Dwarf_Half version;
    uint8_t offset_size;
    Dwarf_Addr base;
};

DEFINE_AUTO(SplitUnit, split_unit_free)

/* One that cannot be read has no units. */
static int add_file(SplitFiles *s, Cursor bytes) {
    if (ARRAY_RESERVE(s->files, s->capacity, s->count + 1) < 0)
        return -ENOMEM;
    elf_file_open_memory(&s->files[s->count++], (void *)bytes.data, bytes.size, NULL);
    return 0;
}

int split_files_open(SplitFiles *s, int fd) {
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0 || st.st_size < SELFMAG)
        return 0;
    /* libelf changes a section's header in place when it unpacks the section. */
    void *data = mmap(NULL, st.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    Cursor c = s->mapped = cursor_make(data, st.st_size);
    if (memcmp(data, ELFMAG, SELFMAG) == 0)
        return add_file(s, c);
    int r = 0;
    while (r >= 0 && cursor_left(&c)) {
        r = add_file(s, cursor_slice(&c, cursor_u64(&c)));
        cursor_seek(&c, roundup(c.position, 8));
    }
    return r;
}

void split_files_done(SplitFiles *s) {
    for (size_t i = 0; i < s->count; i++)
        elf_file_done(&s->files[i]);
    free(s->files);
    if (s->mapped.size)
        munmap((void *)s->mapped.data, s->mapped.size);
    *s = (SplitFiles){0};
}

static uint32_t word_at(Cursor c, uint64_t index) {
    cursor_seek(&c, 4 * index);
    return cursor_u32(&c);
}

/* Narrows a package's sections to one unit: DWARF 5, section 7.3.5.3, and GNU's version 2. */
static bool find_in_package(Cursor index, uint64_t id, Cursor *sections) {
    cursor_u32(&index);
    uint64_t columns = cursor_u32(&index), units = cursor_u32(&index), slots = cursor_u32(&index);
    Cursor ids = cursor_slice(&index, 8 * slots), rows = cursor_slice(&index, 4 * slots);
    Cursor kinds = cursor_slice(&index, 4 * columns);
    Cursor offsets = cursor_slice(&index, 4 * columns * units);
    Cursor sizes = cursor_slice(&index, 4 * columns * units);
    uint64_t slot = 0;
    while (!index.failed && slot < slots && cursor_u64(&ids) != id)
        slot++;
    uint64_t row = word_at(rows, slot);
    for (uint64_t column = 0; row && column < columns && !index.failed; column++) {
        for (Part part = 0; part < PART_STR; part++) {
            if (word_at(kinds, column) != parts[part].column)
                continue;
            cursor_seek(&sections[part], word_at(offsets, (row - 1) * columns + column));
            sections[part] =
                cursor_slice(&sections[part], word_at(sizes, (row - 1) * columns + column));
        }
    }
    return row;
}

static bool find_parts(const ElfFile *file, uint64_t id, Cursor *ret) {
    for (Part part = 0; part < PART_ADDR; part++) {
        char name[PART_NAME_SIZE + sizeof ".dwo"];
        snprintf(name, sizeof name, "%.*s.dwo", PART_NAME_SIZE, parts[part].name);
        ret[part] = elf_file_section(file, name).bytes;
    }
    Cursor index = elf_file_section(file, ".debug_cu_index").bytes;
    /* A .dwo file has its ID in the unit's header or in its first DIE. */
    return index.size ? find_in_package(index, id, ret)
                      : ret->size && memmem(ret->data, MIN(ret->size, KIB), &id, sizeof id);
}

/* The binary's section, from where the skeleton says that this unit's part is. */
static Cursor find_own_part(const ElfFile *binary, Dwarf_Die *skeleton, Part part, unsigned base) {
    Dwarf_Attribute attribute;
    Dwarf_Word offset = 0;
    dwarf_formudata(dwarf_attr(skeleton, base, &attribute), &offset);
    Cursor c = elf_file_section(binary, parts[part].name).bytes;
    cursor_seek(&c, offset);
    return cursor_slice(&c, cursor_left(&c));
}

static void fill_image(Image *image) {
    *image = (Image){
        .header = {
            .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
            .e_version = EV_CURRENT,
            .e_shoff = offsetof(Image, sections),
            .e_shentsize = sizeof(Elf64_Shdr),
            .e_shnum = ARRAY_SIZE(image->sections),
            .e_shstrndx = PART_COUNT + 1,
        }};
    for (Part part = 0; part < PART_COUNT; part++) {
        memcpy(image->names[part + 1], parts[part].name, PART_NAME_SIZE);
        image->sections[part + 1] = (Elf64_Shdr){(part + 1) * PART_NAME_SIZE, SHT_PROGBITS};
    }
    image->sections[PART_COUNT + 1] = (Elf64_Shdr){
        .sh_type = SHT_STRTAB, .sh_offset = offsetof(Image, names), .sh_size = sizeof image->names};
}

static bool open_unit(SplitUnit *u, uint64_t id) {
    fill_image(&u->image);
    u->elf = elf_memory((char *)&u->image, sizeof u->image);
    for (Part part = 0; part < PART_COUNT; part++) {
        Elf_Data *data = elf_getdata(elf_getscn(u->elf, part + 1), NULL);
        if (!data)
            return false;
        data->d_buf = (void *)u->parts[part].data;
        data->d_size = u->parts[part].size;
    }
    u->dwarf = dwarf_begin_elf(u->elf, DWARF_C_READ, NULL);
    uint64_t found;
    for (Dwarf_CU *cu = NULL; dwarf_get_units(u->dwarf, cu, &cu, NULL, NULL, NULL, NULL) == 0;)
        if (dwarf_cu_info(cu, &u->version, NULL, &u->die, NULL, &found, NULL, &u->offset_size) ==
                0 &&
            found == id)
            return true;
    return false;
}

SplitUnit *split_unit_new(const SplitFiles *s, const ElfFile *binary, Dwarf_Die *skeleton) {
    AUTO(split_unit_free_at) SplitUnit *u = calloc(1, sizeof *u);
    uint64_t id;
    Dwarf_Half version;
    if (!u || dwarf_cu_info(skeleton->cu, &version, NULL, NULL, NULL, &id, NULL, NULL) != 0)
        return NULL;
    size_t i = 0;
    while (i < s->count && !find_parts(&s->files[i], id, u->parts))
        i++;
    u->parts[PART_ADDR] = find_own_part(binary, skeleton, PART_ADDR,
                                        version < 5 ? DW_AT_GNU_addr_base : DW_AT_addr_base);
    u->parts[PART_RANGES] = find_own_part(binary, skeleton, PART_RANGES, DW_AT_GNU_ranges_base);
    dwarf_lowpc(skeleton, &u->base);
    return i < s->count && open_unit(u, id) ? TAKE(u) : NULL;
}

void split_unit_free(SplitUnit *u) {
    if (!u)
        return;
    dwarf_end(u->dwarf);
    elf_end(u->elf);
    free(u);
}

Dwarf_Die *split_unit_die(SplitUnit *u) {
    return &u->die;
}

/* Where a list of version 5 starts. Given that, libdw keeps the base that it is passed. */
static ptrdiff_t find_list(const SplitUnit *u, Dwarf_Attribute *ranges) {
    Dwarf_Word number = 0;
    dwarf_formudata(ranges, &number);
    if (dwarf_whatform(ranges) != DW_FORM_rnglistx)
        return (ptrdiff_t)number;
    size_t header_size = u->offset_size == 8 ? 20 : 12;
    Cursor c = u->parts[PART_RNGLISTS];
    cursor_seek(&c, header_size + number * u->offset_size);
    return (ptrdiff_t)(header_size + cursor_uint(&c, u->offset_size));
}

ptrdiff_t split_unit_ranges(const SplitUnit *u, Dwarf_Die *die, ptrdiff_t position,
                            Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end) {
    Dwarf_Attribute ranges;
    if (position || !dwarf_attr(die, DW_AT_ranges, &ranges))
        return dwarf_ranges(die, position, base, start, end);
    if (u->version >= 5) {
        *base = u->base;
        return dwarf_ranges(die, find_list(u, &ranges), base, start, end);
    }
    /* An older list counts from the base throughout, unless it starts by naming its own. */
    position = dwarf_ranges(die, 0, base, start, end);
    if (position > 0 && *base == 0) {
        *base = u->base;
        *start += u->base;
        *end += u->base;
    }
    return position;
}
