/* Recognizes CoreCLR, and names its methods. The structures are those of dotnet/runtime's
 * src/coreclr/vm, which its docs/design/datacontracts describe. */
#include "common/base/clock.h"
#include "common/base/hash.h"
#include "runtime/dotnet/layout.h"
#include "runtime/dotnet/pdb.h"

#define VERSION_MARK "@(#)Version "
#define FOREIGN_TRUST_NS (5 * NS_PER_SEC)
#define SIGHTINGS_MAX 4096

#define TOKEN_PART_BITS 12 /* a method has the low bits of its row, and its chunk the high ones */
#define TOKEN_PART_MASK ((1U << TOKEN_PART_BITS) - 1)
#define KIND_MASK 7
#define KIND_DYNAMIC 7
#define IS_NOT_CANONICAL 1ULL
#define NET8_HAS_MODULE_SLOT 0x10
#define NET8_FIRST_SLOT 48
#define ASSEMBLY_IMAGE 8
#define IMAGE_IS_MAPPED 1

static const DotnetLayout versions[] = {
    {.major = 8, 272, 1152, 120, 448, 24, 8},
    {.major = 9, 280, 984, 120, 448, 32, 8},
    {.major = 10, 216, 704, 128, 376, 32, 16},
};

typedef struct MethodDesc {
    uint16_t token_low;
    uint8_t chunk_index, unused;
    uint16_t slot, flags;
} MethodDesc;

typedef struct MethodChunk {
    uint64_t type, next;
    uint16_t size_and_count, token_high;
} MethodChunk;

typedef struct MethodTable {
    uint32_t flags, base_size;
    uint32_t more_flags; /* and its row of the metadata */
    uint16_t virtual_count, interface_count;
    uint64_t parent, module, auxiliary, canonical, slots[2];
} MethodTable;

typedef struct ImageLayout {
    uint64_t functions, base;
    uint32_t size, flags;
} ImageLayout;

/* Of code that can be freed. */
typedef struct Sighting {
    uint64_t identity, since_ns;
} Sighting;

typedef struct State {
    Map sightings, pdbs;
} State;

/* Where metadata has a method. A dynamic one's row is 0. */
typedef struct Definition {
    Image image;
    uint32_t row;
} Definition;

static bool detect(const Detection *d) {
    uint64_t table = detection_symbol(d, "g_dacTable").st_value;
    if (!table)
        return false;
    Cursor data = elf_file_section(d->files[0], ".data").bytes;
    const uint8_t *mark =
        data.size ? memmem(data.data, data.size, VERSION_MARK, strlen(VERSION_MARK)) : NULL;
    cursor_seek(&data, mark ? mark - data.data + strlen(VERSION_MARK) : data.size);
    unsigned long major = strtoul(cursor_string(&data), NULL, 10);
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%u", (uint16_t)major);
    if (d->files[0]->arch != ARCH_X86_64)
        return detection_refuse(d, "perfd reads .NET only on x86-64");
    for (const DotnetLayout *v = versions; v < versions + ARRAY_SIZE(versions); v++) {
        if (v->major == major) {
            DotnetLayout *layout = memcpy(d->layout, v, sizeof *v);
            layout->debugger_table = table;
            return true;
        }
    }
    return detection_refuse(d, "perfd reads only .NET 8 to 10");
}

/* .NET 8 keeps a generic type with one of its arguments' modules. Its own is then in one of the
 * optional slots: two are in the structure, and the rest follow the virtual methods' pointers. */
static uint64_t net8_module(const Target *t, uint64_t address, MethodTable type) {
    if (type.canonical & IS_NOT_CANONICAL) {
        address = type.canonical & ~IS_NOT_CANONICAL;
        if (!target_peek(t, address, &type, sizeof type))
            return 0;
    }
    if (!(type.more_flags & NET8_HAS_MODULE_SLOT))
        return type.module;
    uint64_t slot = __builtin_popcount(type.more_flags & (NET8_HAS_MODULE_SLOT - 1));
    if (slot >= ARRAY_SIZE(type.slots))
        slot += (type.virtual_count + 7) / 8;
    return target_peek_word(t, address + NET8_FIRST_SLOT + 8 * slot);
}

static bool find_image(const Target *t, uint64_t module, Image *ret) {
    const DotnetLayout *layout = t->layout;
    uint64_t assembly = target_peek_word(t, module + layout->module_assembly);
    uint64_t image = target_peek_word(t, assembly + ASSEMBLY_IMAGE);
    ImageLayout loaded;
    if (!target_peek(t, target_peek_word(t, image + layout->image_layout), &loaded, sizeof loaded))
        return false;
    *ret = (Image){loaded.base, loaded.flags & IMAGE_IS_MAPPED};
    return true;
}

static bool name_method(const Target *t, uint64_t address, Buffer *name, Buffer *file,
                        Definition *ret) {
    const DotnetLayout *layout = t->layout;
    MethodDesc method;
    if (!target_peek(t, address, &method, sizeof method))
        return false;
    if ((method.flags & KIND_MASK) == KIND_DYNAMIC)
        return dotnet_append_string(t, target_peek_word(t, address + layout->dynamic_name), name);

    MethodChunk chunk;
    MethodTable type;
    bool is_net8 = layout->major == 8;
    if (!target_peek(t, address - 8ULL * method.chunk_index - sizeof chunk, &chunk, sizeof chunk) ||
        !target_peek(t, chunk.type, &type, sizeof type) ||
        !find_image(t, is_net8 ? net8_module(t, chunk.type, type) : type.module, &ret->image))
        return false;
    ret->row = (chunk.token_high & TOKEN_PART_MASK) << TOKEN_PART_BITS |
               (method.token_low & TOKEN_PART_MASK);
    return dotnet_name_method(t, ret->image, type.more_flags >> (is_net8 ? 16 : 8), ret->row, name,
                              file);
}

static void forget_sightings(Map *sightings) {
    size_t position = 0;
    for (Sighting *s; (s = map_next(sightings, &position));)
        free(s);
    map_done(sightings);
    *sightings = (Map){0};
}

static void free_state(void *userdata) {
    State *state = userdata;
    forget_sightings(&state->sightings);
    dotnet_forget_pdbs(&state->pdbs);
    free(state);
}

/* Other code may have been in its place, so it counts only from when it was first seen there. */
static uint64_t first_seen_ns(const Target *t, Map *sightings, const Code *code,
                              const Buffer *name) {
    if (sightings->count >= SIGHTINGS_MAX)
        forget_sightings(sightings);
    Sighting *s = map_ensure(sightings, code->start, sizeof *s);
    uint64_t identity =
        hash_pair(hash_pair(code->method, code->end), hash_bytes(name->data, name->size));
    if (s && s->identity != identity)
        *s = (Sighting){identity, t->asked_ns};
    return s ? s->since_ns : UINT64_MAX;
}

static int resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)payload;
    uint64_t address = query->words[0];
    bool is_in_call = query->words[1];
    if (!t->state && !(t->state = calloc(1, sizeof(State))))
        return -ENOMEM;
    State *state = t->state;
    AUTO(buffer_done) Buffer name = {0}, file = {0};
    Code code = {0};
    Definition definition = {0};
    bool is_owned = dotnet_find_code(t, address, &code);
    UnwindRule rule = {.kind = RULE_NONE};
    if (!is_owned && !is_in_call && dotnet_is_in_write_barrier(t, address)) {
        buffer_append(&reply->data, &rule, sizeof rule);
        reply_add_frame(reply, &(RuntimeFrame){"JIT_WriteBarrier", "", .kind = FRAME_JIT});
        reply->until_ns = UINT64_MAX;
        return 0;
    }
    if (!is_owned || (code.method && !name_method(t, code.method, &name, &file, &definition))) {
        reply->until_ns += t->is_live ? FOREIGN_TRUST_NS : 0;
        return -ENOENT;
    }

    RuntimeFrame frame = {buffer_string(&name), .kind = FRAME_JIT};
    const Metadata *pdb =
        definition.row ? dotnet_find_pdb(t, &state->pdbs, definition.image) : NULL;
    if (pdb)
        dotnet_find_line(pdb, definition.row, dotnet_find_il(t, &code, address), &file, &frame);
    frame.file = buffer_string(&file);

    if (code.method) {
        rule = dotnet_find_rule(t, &code, address + is_in_call, is_in_call);
        reply_add_frame(reply, &frame);
    }
    buffer_append(&reply->data, &rule, sizeof rule);
    if (!code.can_be_freed)
        reply->until_ns = UINT64_MAX;
    else if (code.method)
        reply->since_ns = first_seen_ns(t, &state->sightings, &code, &name);
    return name.failed || file.failed ? -ENOMEM : 0;
}

const RuntimeDecoder dotnet_decoder = {
    .detect = detect, .resolve = resolve, .free_state = free_state};
