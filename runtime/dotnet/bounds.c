/* From an instruction to IL, by the "bounds" that the compiler keeps for debuggers. The formats are
 * those of debuginfostore.cpp and nativeformatreader.h in dotnet/runtime. */
#include "runtime/dotnet/code.h"
#include "runtime/dotnet/layout.h"
#include "runtime/dotnet/metadata.h"

#define HAS_PATCHPOINTS 1
#define HAS_RICH_INFO 2
#define PATCHPOINT_FIELD_BYTES 24 /* from the number of locals to their list */
#define HAS_ORIGINAL_BOUNDS UINT32_MAX
#define BOUNDS_BYTES_MAX (256 * KIB)
#define IL_BIAS 3 /* below it are the marks for a prologue, an epilogue and code without IL */
#define SOURCE_KIND_BITS 2

#define READY_TO_RUN_MAGIC 0x525452
#define READY_TO_RUN_FIRST_PACKED 16
#define SECTIONS_MAX 64
#define SECTION_DEBUG_INFO 105
#define BLOCK_ROWS 16

/* Read from the low bit of each byte up. */
typedef struct Bits {
    const Target *target;
    uint64_t address, position;
    bool failed;
} Bits;

/* At most 32. */
static uint32_t take_bits(Bits *b, unsigned count) {
    uint64_t word = 0, skip = b->position % 8;
    b->failed |=
        !target_peek(b->target, b->address + b->position / 8, &word, (skip + count + 7) / 8);
    b->position += count;
    return word >> skip & ((1ULL << count) - 1);
}

static uint64_t end_of(const Bits *b) {
    return b->address + (b->position + 7) / 8;
}

/* Three bits from each nibble, the highest first. */
static uint32_t take_number(Bits *b) {
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 3) {
        uint32_t nibble = take_bits(b, 4);
        value = value << 3 | (nibble & 7);
        if (nibble < 8)
            return value;
    }
    b->failed = true;
    return 0;
}

/* ReadyToRun's kind, which starts with a 1 for each further byte. */
static uint32_t take_image_number(Bits *b) {
    unsigned size = 1;
    while (size <= 4 && take_bits(b, 1))
        size++;
    if (size <= 4)
        return take_bits(b, 7 * size);
    take_bits(b, 4);
    return take_bits(b, 32);
}

/* A sparse array has a binary tree for each block of rows. Returns the item's address, or 0. */
static uint64_t find_item(const Target *t, uint64_t array, uint32_t row) {
    Bits b = {t, array};
    uint32_t head = take_image_number(&b);
    uint64_t blocks = end_of(&b), width = 1 << MIN(head & 3, 2);
    if (row >= head >> 2)
        return 0;
    uint64_t node = blocks + dotnet_peek_uint(t, blocks + width * (row / BLOCK_ROWS), width);
    for (uint32_t bit = BLOCK_ROWS / 2; bit; bit /= 2) {
        b = (Bits){t, node};
        uint32_t value = take_image_number(&b);
        if (value == (row % BLOCK_ROWS) << 2) /* the only item below here */
            return end_of(&b);
        if (!(value & (row & bit ? 2 : 1)))
            return 0;
        node = row & bit ? node + (value >> 2) : end_of(&b);
    }
    return node;
}

static uint64_t find_image_info(const Target *t, const Code *code, bool *ret_is_packed) {
    struct {
        uint32_t magic;
        uint16_t major, minor;
        uint32_t flags, section_count;
    } header;
    struct {
        uint32_t type, rva, size;
    } section;
    uint64_t address = code->ready_to_run.header;
    if (!target_peek(t, address, &header, sizeof header) || header.magic != READY_TO_RUN_MAGIC)
        return 0;
    *ret_is_packed = header.major >= READY_TO_RUN_FIRST_PACKED;
    address += sizeof header;
    for (size_t i = 0; i < MIN(header.section_count, SECTIONS_MAX); i++) {
        if (!target_peek(t, address + i * sizeof section, &section, sizeof section) ||
            section.type != SECTION_DEBUG_INFO)
            continue;
        Bits item = {t,
                     find_item(t, code->ready_to_run.base + section.rva, code->ready_to_run.row)};
        if (!item.address)
            break;
        uint32_t back = take_image_number(&item); /* to another method's, which is the same */
        return back ? item.address - back : end_of(&item);
    }
    return 0;
}

static uint64_t find_jitted_info(const Target *t, const Code *code, bool *ret_is_packed) {
    const DotnetLayout *layout = t->layout;
    if (!code->debug_info)
        return 0;
    *ret_is_packed = layout->major >= 10;
    uint64_t address = code->debug_info;
    uint8_t flags = dotnet_peek_uint(t, address++, 1);
    if (flags & HAS_PATCHPOINTS) {
        address += layout->patchpoint_locals;
        address += PATCHPOINT_FIELD_BYTES + 4ULL * dotnet_peek_uint(t, address, 4);
    }
    if (flags & HAS_RICH_INFO)
        address += 4ULL + dotnet_peek_uint(t, address, 4);
    return address;
}

/* A method's list of places in its code, each with the IL that starts there. */
typedef struct Bounds {
    Bits bits;
    uint64_t end;
    uint32_t left;
    uint32_t offset_bits, il_bits; /* 0 if they are not packed, but in nibbles */
    uint32_t offset, il;           /* of the one that was read last. `il` is biased */
} Bounds;

static Bounds bounds_open(const Target *t, uint64_t info, bool is_packed) {
    Bits head = {t, info};
    uint32_t size = take_number(&head), skip = 0;
    if (size == HAS_ORIGINAL_BOUNDS) { /* an agent has rewritten the IL */
        skip = take_number(&head);
        size = take_number(&head);
    }
    take_number(&head); /* the size of the list of variables */

    Bounds b = {{t, end_of(&head) + skip}, end_of(&head) + skip + size};
    b.left = take_number(&b.bits);
    if (is_packed) {
        b.offset_bits = take_number(&b.bits) % 32 + 1;
        b.il_bits = take_number(&b.bits) % 32 + 1;
        b.bits.position = roundup(b.bits.position, 8);
    }
    b.bits.failed |= head.failed || size > BOUNDS_BYTES_MAX;
    return b;
}

static bool bounds_next(Bounds *b) {
    if (!b->left || b->bits.failed || end_of(&b->bits) > b->end)
        return false;
    b->left--;
    if (b->il_bits) {
        take_bits(&b->bits, SOURCE_KIND_BITS);
        b->offset += take_bits(&b->bits, b->offset_bits);
        b->il = take_bits(&b->bits, b->il_bits);
    } else {
        b->offset += take_number(&b->bits);
        b->il = take_number(&b->bits);
        take_number(&b->bits);
    }
    return true;
}

IlRange dotnet_find_il(const Target *t, const Code *code, uint64_t address) {
    bool is_packed = false;
    uint64_t info = code->ready_to_run.header ? find_image_info(t, code, &is_packed)
                                              : find_jitted_info(t, code, &is_packed);
    const IlRange all = {0, UINT32_MAX};
    if (!info)
        return all;
    Bounds first = bounds_open(t, info, is_packed), b = first;
    uint32_t start = 0, end = UINT32_MAX;
    while (bounds_next(&b) && b.offset <= address - code->entry)
        start = b.il;
    for (b = first; bounds_next(&b);)
        end = b.il > start ? MIN(end, b.il) : end;
    if (start < IL_BIAS || b.bits.failed || b.left || end_of(&b.bits) != b.end)
        return all;
    return (IlRange){start - IL_BIAS, end - IL_BIAS};
}
