#include "runtime/dotnet/code.h"

#include "runtime/dotnet/layout.h"

/* RangeSectionMap: a radix tree with a byte of the address at each level. */
#define MAP_FIRST_SHIFT 49
#define MAP_LAST_SHIFT 17
#define MAP_FLAG 1ULL /* in its pointers */
#define FRAGMENTS_MAX 64

#define SECTION_IS_COLLECTIBLE 1
#define SECTION_IS_CODE_HEAP 2

/* A heap's map has a nibble for each bucket, which says where in it a method starts. */
#define BUCKET_BYTES 32
#define UNIT_BUCKETS 8
#define UNITS_BACK_MAX 65536
#define NIBBLE_MAX 8
#define STUB_KIND_MAX 15

/* The runtime patches a copy of its write barrier, which has a page to itself. The page starts with
 * a `ret`, and the barrier, a little later, with `mov [rdi], rsi`. */
#define BARRIER_PAGE_BYTES 4096
#define BARRIER_PAGE_START 0xc3
#define BARRIER_STORE "\x48\x89\x37"
#define BARRIER_END_MAX 512

#define READY_TO_RUN_HEADER 16
#define READY_TO_RUN_COMPOSITE 40
#define READY_TO_RUN_FUNCTIONS 80
#define HANDLERS_MAX 1024 /* of one method */
#define PROBES_MAX 64
#define BUCKET_HAS_OVERFLOWED (1ULL << 63)

/* The runtime's structures, as far as they are needed. */
typedef struct Fragment {
    uint64_t next, start, end, section;
} Fragment;

typedef struct Section {
    uint64_t start, end;
    uint32_t flags;
    uint64_t manager, module, heap;
} Section;

typedef struct Heap {
    uint64_t next, heap, start, end, map_base, map;
} Heap;

typedef struct CodeHeader {
    uint64_t debug_info, handlers, gc_info, method;
    uint32_t function_count; /* they follow at once */
} CodeHeader;

typedef struct Function {
    uint32_t start, end, unwind_info; /* from the start of the section */
} Function;

typedef struct Bucket {
    uint64_t keys[4], values[4];
} Bucket;

static bool find_section(const Target *t, uint64_t address, Section *ret) {
    const DotnetLayout *layout = t->layout;
    uint64_t node = target_peek_word(t, t->bias + layout->debugger_table); /* g_codeRangeMap */
    for (int shift = MAP_FIRST_SHIFT; node && shift >= MAP_LAST_SHIFT; shift -= 8)
        node = target_peek_word(t, node + 8 * (address >> shift & 0xff)) & ~MAP_FLAG;

    Fragment f;
    for (int i = 0; node && i < FRAGMENTS_MAX && target_peek(t, node, &f, sizeof f); i++) {
        if (address >= f.start && address < f.end)
            return target_peek(t, f.section, ret, sizeof *ret) && ret->start == f.start;
        node = f.next & ~MAP_FLAG;
    }
    return false;
}

/* The last start that a unit has at or before `limit`, or -1. Both count from the heap's base. */
static int64_t start_in_unit(uint32_t unit, uint64_t number, uint64_t limit) {
    for (uint64_t bucket = (number + 1) * UNIT_BUCKETS; unit; unit >>= 4) {
        uint64_t start = --bucket * BUCKET_BYTES + 4 * ((uint64_t)(unit & 15) - 1);
        if ((unit & 15) && start <= limit)
            return (int64_t)start;
    }
    return -1;
}

static uint64_t find_method_start(const Target *t, const Heap *heap, uint64_t address) {
    uint64_t offset = address - heap->map_base, number = offset / BUCKET_BYTES / UNIT_BUCKETS;
    uint32_t unit;
    for (uint64_t back = 0; back <= MIN(number, UNITS_BACK_MAX); back++) {
        if (!target_peek(t, heap->map + sizeof unit * (number - back), &unit, sizeof unit))
            break;
        /* From .NET 10 on, a unit that lies wholly within a method points at its start. */
        if ((unit & 15) > NIBBLE_MAX)
            return heap->map_base + (unit & ~15U) + 4ULL * ((unit & 15) - NIBBLE_MAX - 1);
        int64_t start = start_in_unit(unit, number - back, offset);
        if (start >= 0)
            return heap->map_base + start;
    }
    return 0;
}

/* Returns the address of the row that covers `address`, or 0. */
static uint64_t find_function(const Target *t, const Section *section, uint64_t rows,
                              uint32_t count, uint64_t address, Code *ret) {
    Function f;
    for (uint32_t low = 0, high = count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (!target_peek(t, rows + middle * sizeof f, &f, sizeof f))
            break;
        if (address - section->start < f.start) {
            high = middle;
        } else if (address - section->start >= f.end) {
            low = middle + 1;
        } else {
            ret->start = section->start + f.start;
            ret->end = section->start + f.end;
            ret->unwind_info = section->start + f.unwind_info;
            return rows + middle * sizeof f;
        }
    }
    return 0;
}

static bool find_jitted(const Target *t, const Section *section, uint64_t address, Code *ret) {
    Heap heap;
    if (!target_peek(t, section->heap, &heap, sizeof heap) || address < heap.map_base)
        return false;
    uint64_t start = find_method_start(t, &heap, address), place;
    if (!start || !target_peek(t, start - sizeof place, &place, sizeof place))
        return false;
    if (place <= STUB_KIND_MAX)
        return true;

    CodeHeader header;
    uint64_t rows = place + offsetof(CodeHeader, function_count) + sizeof header.function_count;
    if (!target_peek(t, place, &header, sizeof header) ||
        !find_function(t, section, rows, header.function_count, address, ret))
        return false;
    ret->method = header.method;
    ret->entry = start;
    ret->debug_info = header.debug_info;
    return true;
}

/* In the runtime's HashMap, whose first bucket holds the number of the others. */
static uint64_t method_at_entry(const Target *t, uint64_t buckets, uint64_t entry) {
    uint32_t count = target_peek_word(t, buckets), seed = entry >> 2;
    Bucket b;
    for (int i = 0; count > 1 && i < PROBES_MAX; i++) {
        if (!target_peek(t, buckets + sizeof b * (1 + seed % count), &b, sizeof b))
            break;
        for (size_t slot = 0; slot < ARRAY_SIZE(b.keys); slot++)
            if (b.keys[slot] == entry)
                return b.values[slot] << 1;
        if (!(b.values[0] & BUCKET_HAS_OVERFLOWED))
            break;
        seed += 1 + ((uint32_t)(entry >> 5) + 1) % (count - 1);
    }
    return 0;
}

static bool find_ready_to_run(const Target *t, const Section *section, uint64_t address,
                              Code *ret) {
    const DotnetLayout *layout = t->layout;
    uint64_t info = target_peek_word(t, section->module + layout->module_ready_to_run);
    uint64_t rows = target_peek_word(t, info + READY_TO_RUN_FUNCTIONS);
    if (rows < section->start || rows >= section->end)
        return false;
    uint64_t row = find_function(
        t, section, rows, target_peek_word(t, info + READY_TO_RUN_FUNCTIONS + 8), address, ret);
    if (!row)
        return true;

    /* The rows of a method's handlers follow its own. */
    uint64_t composite = target_peek_word(t, info + READY_TO_RUN_COMPOSITE);
    uint64_t buckets = target_peek_word(t, composite + layout->entry_buckets);
    for (int i = 0; i < HANDLERS_MAX && row >= rows && !ret->method; i++, row -= sizeof(Function)) {
        ret->entry = section->start + (uint32_t)target_peek_word(t, row);
        ret->ready_to_run.row = (row - rows) / sizeof(Function);
        ret->method = method_at_entry(t, buckets, ret->entry);
    }
    ret->ready_to_run.base = section->start;
    ret->ready_to_run.header = target_peek_word(t, composite + READY_TO_RUN_HEADER);
    return ret->method;
}

bool dotnet_is_in_write_barrier(const Target *t, uint64_t address) {
    uint8_t code[BARRIER_END_MAX];
    size_t offset = address % BARRIER_PAGE_BYTES, size = offset + strlen(BARRIER_STORE);
    return size <= sizeof code && target_peek(t, address - offset, code, size) &&
           code[0] == BARRIER_PAGE_START &&
           memmem(code, size, BARRIER_STORE, strlen(BARRIER_STORE));
}

bool dotnet_find_code(const Target *t, uint64_t address, Code *ret) {
    Section section;
    if (!find_section(t, address, &section))
        return false;
    *ret = (Code){.can_be_freed = section.flags & SECTION_IS_COLLECTIBLE};
    if (section.flags & SECTION_IS_CODE_HEAP)
        return find_jitted(t, &section, address, ret);
    return !section.module || find_ready_to_run(t, &section, address, ret);
}
