#include "common/perf/tracing.h"

#include <inttypes.h>

#include "common/base/cursor.h"

#define TRACING_MAGIC "\x17\x08\x44tracing"

static Cursor take_file(Cursor *c) {
    return cursor_slice(c, cursor_u64(c));
}

/* A format starts with the lines "name: NAME" and "ID: NUMBER". */
static bool find_in_system(Cursor *c, uint64_t id, TracepointFormat *format) {
    for (uint32_t count = cursor_u32(c); count > 0 && !c->failed; count--) {
        Cursor file = take_file(c);
        char start[256] = "", wanted[32];

        format->text = (const char *)file.data;
        format->size = file.size;
        cursor_read(&file, start, MIN(file.size, sizeof(start) - 1));
        snprintf(wanted, sizeof(wanted), "\nID: %" PRIu64 "\n", id);
        if (strstr(start, wanted) && sscanf(start, "name: %127s", format->name) == 1)
            return true;
    }
    return false;
}

bool tracing_data_find(const Buffer *tracing_data, uint64_t id, TracepointFormat *ret) {
    Cursor c = cursor_make(tracing_data->data, tracing_data->size);
    TracepointFormat format = {.system = "ftrace"};
    const void *magic = cursor_take(&c, strlen(TRACING_MAGIC));

    if (!magic || memcmp(magic, TRACING_MAGIC, strlen(TRACING_MAGIC)) != 0)
        return false;
    cursor_string(&c); /* version */
    cursor_u8(&c);     /* byte order */
    cursor_u8(&c);     /* size of a long */
    cursor_u32(&c);    /* page size */
    for (int header = 0; header < 2; header++) {
        cursor_string(&c);
        take_file(&c);
    }

    bool found = find_in_system(&c, id, &format);
    for (uint32_t systems = cursor_u32(&c); !found && systems > 0 && !c.failed; systems--) {
        format.system = cursor_string(&c);
        found = find_in_system(&c, id, &format);
    }
    if (found)
        *ret = format;
    return found;
}
