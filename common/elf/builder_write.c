/* Settles what a builder's sources disagree about, and streams the index out. */
#include "common/base/file.h"
#include "common/elf/builder.h"

#define FLUSH_BYTES (64 * KIB)
#define NESTING_MAX 16

typedef struct Writer {
    Builder *builder;
    int fd, error;
    Buffer pending;
    uint64_t size;
    IndexHeader header;
    IndexPart part;

    /* The page table of the part that is being written. */
    uint32_t *pages;
    size_t page_count, pages_filled;
    uint32_t item_count;

    uint16_t last_rule;
} Writer;

static void flush(Writer *w) {
    if (w->error == 0)
        w->error =
            w->pending.failed ? -ENOMEM : file_write_all(w->fd, w->pending.data, w->pending.size);
    buffer_clear(&w->pending);
}

static void put(Writer *w, const void *data, size_t size) {
    w->size += size;
    if (w->size > INDEX_BYTES_MAX)
        w->error = -EFBIG;
    w->header.parts[w->part].size += size;
    if (size < FLUSH_BYTES)
        buffer_append(&w->pending, data, size);
    if (MAX(size, w->pending.size) >= FLUSH_BYTES)
        flush(w);
    if (size >= FLUSH_BYTES && w->error == 0)
        w->error = file_write_all(w->fd, data, size);
}

static void begin_part(Writer *w, IndexPart part) {
    for (; w->size % 8; w->size++)
        buffer_uint(&w->pending, 0, 1);
    w->part = part;
    w->header.parts[part].offset = w->size;
    w->header.parts[part].size = 0;
}

static void count_item(Writer *w, uint32_t position) {
    while (w->pages_filled <= position >> INDEX_PAGE_BITS)
        w->pages[w->pages_filled++] = w->item_count;
    w->item_count++;
}

static void put_pages(Writer *w, IndexPart part) {
    while (w->pages_filled < w->page_count)
        w->pages[w->pages_filled++] = w->item_count;
    begin_part(w, part);
    put(w, w->pages, w->page_count * sizeof *w->pages);
    w->pages_filled = w->item_count = 0;
}

static void put_row(Writer *w, uint32_t position, uint16_t rule) {
    if (rule == w->last_rule)
        return;
    w->last_rule = rule;
    count_item(w, position);
    put(w, &(IndexRow){position & ((1U << INDEX_PAGE_BITS) - 1), rule}, sizeof(IndexRow));
}

/* Writes a span's rows from `start` to `end`, and uses up those that end there. */
static void put_span(Writer *w, Span *span, uint32_t start, uint32_t end) {
    const BuilderRow *rows = w->builder->rows;
    if (!span || !span->row_count) {
        put_row(w, start, 0);
        return;
    }
    for (;; span->first_row++, span->row_count--) {
        uint32_t next = span->row_count > 1 ? rows[span->first_row + 1].position : UINT32_MAX;
        if (next > start)
            put_row(w, MAX(start, rows[span->first_row].position), rows[span->first_row].rule);
        if (next >= end)
            return;
    }
}

static void put_rows(Writer *w) {
    Builder *b = w->builder;
    Span *open[SOURCE_COUNT] = {0};
    builder_sort_spans(b);
    begin_part(w, INDEX_ROWS);
    size_t next = 0;
    for (uint32_t position = 0; position < b->extent;) {
        for (; next < b->span_count && b->spans[next].start <= position; next++)
            open[b->spans[next].source] = &b->spans[next];
        Span *best = NULL;
        for (unsigned source = 0; source < SOURCE_COUNT && !best; source++)
            if (open[source] && open[source]->end > position)
                best = open[source];
        uint32_t end = next < b->span_count ? b->spans[next].start : b->extent;
        end = best ? MIN(end, best->end) : end;
        put_span(w, best, position, end);
        position = end;
    }
    put_row(w, b->extent, 0);
    put_pages(w, INDEX_ROW_PAGES);
}

/* The vDSO's plain names would pass for the C library's. */
static int obscurity(const char *name) {
    return strncmp(name, "__vdso_", strlen("__vdso_")) == 0 ? -1 : (int)strspn(name, "_");
}

/* Of a function's aliases, people know the exported one, without underscores, and the shortest:
 * malloc, rather than __libc_malloc or __GI___libc_malloc. */
static int compare_functions(const void *left, const void *right) {
    const BuilderFunction *a = left, *b = right;
    if (a->position != b->position)
        return a->position < b->position ? -1 : 1;
    return (a->rank - b->rank) ?: (obscurity(a->name) - obscurity(b->name))
                               ?: (a->length - b->length) ?: strncmp(a->name, b->name, a->length);
}

/* Keeps one function for each start, and gives a size to those without. */
static void merge_aliases(Builder *b) {
    size_t count = 0;
    for (size_t i = 0; i < b->function_count; i++) {
        BuilderFunction *kept = count ? &b->functions[count - 1] : NULL, *f = &b->functions[i];
        if (kept && kept->position == f->position) {
            kept->size = kept->size ?: f->size;
            kept->room = MAX(kept->room, f->room);
            continue;
        }
        if (kept && !kept->size)
            kept->size = MIN(kept->room, f->position - kept->position);
        b->functions[count++] = *f;
    }
    if (count && !b->functions[count - 1].size)
        b->functions[count - 1].size = b->functions[count - 1].room;
    b->function_count = count;
}

typedef struct OpenFunction {
    uint32_t end, name;
} OpenFunction;

/* Writes the innermost open functions, from `*position` up to `limit`, and closes those that end
 * by then. */
static void put_open_functions(Writer *w, const OpenFunction *open, size_t *depth,
                               uint32_t *position, uint32_t limit) {
    for (; *depth > 0; --*depth) {
        const OpenFunction *f = &open[*depth - 1];
        uint32_t end = MIN(f->end, limit);
        if (end > *position) {
            count_item(w, *position);
            put(w, &(IndexFunctionRow){*position, end - *position, f->name},
                sizeof(IndexFunctionRow));
            *position = end;
        }
        if (f->end > limit)
            break;
    }
    *position = limit;
}

static void put_functions(Writer *w) {
    Builder *b = w->builder;
    OpenFunction open[NESTING_MAX];
    size_t depth = 0;
    uint32_t position = 0, named_end = 0, names_size = 1;
    begin_part(w, INDEX_FUNCTIONS);
    for (size_t i = 0; i < b->function_count; i++) {
        const BuilderFunction *f = &b->functions[i];
        OpenFunction opened = {f->position + f->size, f->length ? names_size : 0};
        /* Many symbols can share one long name. Refuse that before any name is written. */
        if (names_size > INDEX_BYTES_MAX)
            w->error = -EFBIG;
        if (f->length)
            names_size += f->length + (f->is_stub ? sizeof "@plt" : 1);
        /* One symbol can span several FDEs, as clone's does. */
        if (!f->size || (!f->length && f->position < named_end))
            continue;
        if (f->length)
            named_end = MAX(named_end, opened.end);
        put_open_functions(w, open, &depth, &position, f->position);
        depth = MIN(depth + 1, NESTING_MAX);
        open[depth - 1] = opened;
    }
    put_open_functions(w, open, &depth, &position, b->extent);
    put_pages(w, INDEX_FUNCTION_PAGES);
}

static void put_names(Writer *w) {
    begin_part(w, INDEX_NAMES);
    put(w, "", 1);
    for (size_t i = 0; i < w->builder->function_count && w->error == 0; i++) {
        const BuilderFunction *f = &w->builder->functions[i];
        const char *suffix = f->is_stub ? "@plt" : "";
        if (f->length) {
            put(w, f->name, f->length);
            put(w, suffix, strlen(suffix) + 1);
        }
    }
}

static int compare_entries(const void *left, const void *right) {
    const IndexFrameRow *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

static void put_eh_frame(Writer *w) {
    Builder *b = w->builder;
    if (b->binary->arch != ARCH_NATIVE || !b->entry_count)
        return;
    qsort(b->entries, b->entry_count, sizeof *b->entries, compare_entries);
    begin_part(w, INDEX_FRAME_ENTRIES);
    put(w, b->entries, b->entry_count * sizeof *b->entries);
    begin_part(w, INDEX_EH_FRAME);
    put(w, b->eh_frame.bytes.data, b->eh_frame.bytes.size);
    w->header.eh_frame_address = b->eh_frame.address;
}

static void fill_header(IndexHeader *header, const Builder *b) {
    const ElfFile *binary = b->binary;
    header->magic = INDEX_MAGIC;
    header->version = INDEX_VERSION;
    header->arch = binary->arch;
    header->base = b->base;
    header->runtime = b->runtime;
    header->segment_count = binary->segment_count;
    memcpy(header->segments, binary->segments, sizeof header->segments);
    snprintf(header->build_id, sizeof header->build_id, "%s", binary->build_id);
    snprintf(header->debug_link, sizeof header->debug_link, "%s", binary->debug_link);
}

int builder_write(Builder *b, int fd) {
    size_t page_count = (b->extent >> INDEX_PAGE_BITS) + 2;
    AUTO_FREE uint32_t *pages = calloc(page_count, sizeof *pages);
    if (b->failed || !pages)
        return -ENOMEM;
    Writer w = {.builder = b, .fd = fd, .pages = pages, .page_count = page_count};
    put(&w, &(IndexHeader){0}, sizeof(IndexHeader));
    begin_part(&w, INDEX_RULES);
    put(&w, b->rules.rows, MIN(b->rules.count, UINT16_MAX + 1) * sizeof(UnwindRule));
    put_rows(&w);
    /* Each step frees what it has used, to keep the peak low. */
    free(TAKE(b->rows));
    free(TAKE(b->spans));

    if (b->function_count)
        qsort(b->functions, b->function_count, sizeof *b->functions, compare_functions);
    merge_aliases(b);
    put_functions(&w);
    put_names(&w);
    free(TAKE(b->functions));
    elf_file_release_pages(b->binary);
    begin_part(&w, INDEX_RUNTIME_LAYOUT);
    put(&w, b->runtime_layout.data, b->runtime_layout.size);
    put_eh_frame(&w);
    flush(&w);
    buffer_done(&w.pending);

    fill_header(&w.header, b);
    if (w.error < 0)
        return w.error;
    return pwrite(fd, &w.header, sizeof w.header, 0) < 0 ? -errno : 0;
}
