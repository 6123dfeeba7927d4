#include "runtime/go/lines.h"

#include "runtime/go/layout.h"

#define ENTRIES_PER_READ 256
#define VALUES_BYTES_MAX (256 * KIB)
#define FUNCTION_BYTES 128 /* with the offsets that follow it */
#define VALUES_OF_INLINING 2
#define DATA_OF_INLINING 3
#define NO_OFFSET UINT32_MAX

typedef struct FunctionEntry {
    uint32_t start, offset;
} FunctionEntry;

typedef struct Function {
    const Target *target;
    const GoLayout *layout;
    uint32_t start, size, unit;
    uint32_t calls;                /* the offset of its inlined calls, or NO_OFFSET */
    Buffer files, lines, inlining; /* tables of values */
    int64_t file;                  /* that `file_name` is of, or -1 */
    char file_name[RUNTIME_NAME_MAX + 1];
} Function;

static void function_done(Function *f) {
    buffer_done(&f->files);
    buffer_done(&f->lines);
    buffer_done(&f->inlining);
}

/* As much as is there. */
static Cursor read_some(const Function *f, uint64_t address, void *room, size_t size) {
    ssize_t got =
        room ? pread(f->target->memory_fd, room, size, (off_t)(f->target->bias + address)) : 0;
    return cursor_make(room, MAX(got, 0));
}

static bool read_all(const Function *f, uint64_t address, void *out, size_t size) {
    return target_read(f->target, f->target->bias + address, out, size);
}

/* Sets its extent, and gives the offset of its record; or 0. */
static uint32_t find_function(Function *f, uint32_t place) {
    const GoLayout *l = f->layout;
    FunctionEntry entries[ENTRIES_PER_READ + 1];
    unsigned next = 1;
    while (next < GO_LANDMARKS && l->landmarks[next] <= place)
        next++;
    uint64_t low = go_landmark(l, next - 1), high = go_landmark(l, next);
    while (high - low > ENTRIES_PER_READ) {
        uint64_t middle = (low + high) / 2;
        if (!read_all(f, l->functions + middle * sizeof *entries, entries, sizeof *entries))
            return 0;
        *(entries->start <= place ? &low : &high) = middle;
    }
    if (!read_all(f, l->functions + low * sizeof *entries, entries,
                  (high - low + 1) * sizeof *entries))
        return 0;
    for (const FunctionEntry *e = entries; e < entries + (high - low); e++) {
        f->start = e->start;
        f->size = e[1].start - e->start;
        if (place - f->start < f->size)
            return e->offset;
    }
    return 0;
}

/* A table does not say how long it is, but is shorter than its function. */
static void read_values(const Function *f, uint32_t offset, Buffer *out) {
    size_t size = MIN((size_t)f->size + 64, VALUES_BYTES_MAX);
    if (offset)
        out->size = read_some(f, f->layout->values + offset, buffer_extend(out, size), size).size;
}

static bool read_function(Function *f, uint32_t place) {
    uint8_t room[FUNCTION_BYTES];
    uint32_t offset = find_function(f, place);
    Cursor c = read_some(f, f->layout->functions + offset, room, sizeof room);
    bool is_own = offset && cursor_u32(&c) == f->start;
    cursor_take(&c, 16); /* name, arguments, deferred return, frame sizes */
    uint32_t files = cursor_u32(&c), lines = cursor_u32(&c), table_count = cursor_u32(&c);
    f->unit = cursor_u32(&c);
    cursor_take(&c, f->layout->magic == GO_MAGIC_1_20 ? 7 : 3); /* first line, ID, flags */
    unsigned data_count = cursor_u8(&c);
    Cursor tables = cursor_slice(&c, table_count * sizeof(uint32_t));
    cursor_seek(&tables, VALUES_OF_INLINING * sizeof(uint32_t));
    f->calls = NO_OFFSET;
    if (data_count > DATA_OF_INLINING) {
        cursor_take(&c, DATA_OF_INLINING * sizeof(uint32_t));
        f->calls = cursor_u32(&c);
    }
    if (!is_own || c.failed)
        return false;
    read_values(f, files, &f->files);
    read_values(f, lines, &f->lines);
    read_values(f, f->calls == NO_OFFSET ? 0 : cursor_u32(&tables), &f->inlining);
    return true;
}

/* The table has pairs: the change in the value, and how long that value lasts. */
static bool find_value(const Function *f, const Buffer *table, uint32_t offset, int64_t *ret) {
    Cursor c = cursor_make(table->data, table->size);
    *ret = -1;
    for (uint64_t end = 0; table->size && end <= offset;) {
        int32_t change = cursor_zigzag(&c);
        if (!change && end) { /* the padding after the function */
            *ret = -1;
            break;
        }
        *ret += change;
        end += (uint64_t)(uint32_t)cursor_varint(&c) * f->layout->quantum;
        if (c.failed)
            return false;
    }
    return true;
}

/* NULL unless a string starts there, so that a table of an unknown format gives no names. */
static const char *read_name(const Function *f, uint64_t address, char room[RUNTIME_NAME_MAX + 2]) {
    size_t size = read_some(f, address - 1, room, RUNTIME_NAME_MAX + 1).size;
    room[size] = '\0';
    return size > 1 && !room[0] ? room + 1 : NULL;
}

static bool find_source(Function *f, uint32_t offset, RuntimeFrame *frame) {
    const GoLayout *l = f->layout;
    int64_t file, line;
    if (!find_value(f, &f->files, offset, &file) || !find_value(f, &f->lines, offset, &line) ||
        file < 0 || line < 0)
        return false;
    if (file != f->file) {
        uint32_t name;
        if (!read_all(f, l->units + (f->unit + file) * sizeof name, &name, sizeof name))
            return false;
        f->file_name[read_some(f, l->files + name, f->file_name, RUNTIME_NAME_MAX).size] = '\0';
        f->file = file;
    }
    frame->file = f->file_name;
    frame->line = line;
    return true;
}

/* Names an inlined function, and moves `offset` to an instruction that stands for its call. */
static bool read_call(const Function *f, int64_t number, char *room, RuntimeFrame *frame,
                      uint32_t *offset) {
    bool is_new = f->layout->magic == GO_MAGIC_1_20;
    uint32_t words[5];
    size_t size = (is_new ? 4 : 5) * sizeof *words;
    if (!read_all(f, f->layout->function_data + f->calls + number * size, words, size))
        return false;
    frame->kind = FRAME_INLINED;
    frame->name = read_name(f, f->layout->names + words[is_new ? 1 : 3], room);
    frame->first_line = is_new ? words[3] : 0;
    *offset = words[is_new ? 2 : 4];
    return frame->name && *offset < f->size;
}

int go_resolve_lines(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)payload;
    AUTO(function_done) Function f = {.target = t, .layout = t->layout, .file = -1};
    uint32_t place = query->words[0] - f.layout->text;
    if (query->kind != QUERY_GO_LINES || !read_function(&f, place))
        return -ENOENT;

    reply->until_ns = UINT64_MAX;
    char name[RUNTIME_NAME_MAX + 2];
    for (uint32_t offset = place - f.start; reply->frame_count < ANSWER_FRAMES_MAX;) {
        RuntimeFrame frame = {.name = "", .kind = FRAME_NATIVE};
        int64_t call;
        if (!find_source(&f, offset, &frame) || !find_value(&f, &f.inlining, offset, &call) ||
            (call >= 0 && !read_call(&f, call, name, &frame, &offset)))
            break;
        reply_add_frame(reply, &frame);
        if (call < 0)
            return 0;
    }
    return -EBADMSG;
}
