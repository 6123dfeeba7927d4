#include "daemon/capture/slab_layout.h"

#include <pthread.h>
#include <traceevent/event-parse.h>

#include "common/base/text.h"

#define FORMAT_BYTES_MAX (8 * KIB)

const char *const slab_tracepoints[] = {
    "kfree",        "kmem_cache_free",       "kmalloc", "kmem_cache_alloc",
    "kmalloc_node", "kmem_cache_alloc_node", NULL,
};

typedef struct tep_handle TepHandle;
DEFINE_AUTO(TepHandle, tep_free)

static bool is_slab_format(const char *format) {
    const char *name = text_after(format, "name: ");
    for (const char *const *known = slab_tracepoints; name && *known; known++)
        if (text_after(name, *known) && name[strlen(*known)] == '\n')
            return true;
    return false;
}

static int read_fields(Buffer *format, SlabLayout *ret) {
    static const char *const names[SLAB_FIELD_COUNT] = {
        [SLAB_POINTER] = "ptr",
        [SLAB_CALL_SITE] = "call_site",
        [SLAB_REQUESTED] = "bytes_req",
        [SLAB_ALLOCATED] = "bytes_alloc",
    };
    AUTO(tep_free_at) TepHandle *parser = tep_alloc();
    struct tep_event *event = NULL;
    if (!parser || format->failed)
        return -ENOMEM;
    if (tep_parse_format(parser, &event, buffer_string(format), format->size, "kmem") != 0)
        return -EBADMSG;

    SlabLayout layout = {.allocates = strstr(event->name, "alloc") != NULL};
    for (size_t i = 0; i < (layout.allocates ? SLAB_FIELD_COUNT : 1); i++) {
        const struct tep_format_field *field = tep_find_field(event, names[i]);
        if (!field || field->offset < 0 || field->size < 1 || field->size > 8)
            return -EBADMSG;
        layout.fields[i].offset = field->offset;
        layout.fields[i].size = field->size;
    }
    *ret = layout;
    return 0;
}

int slab_layout_parse(const char *format, size_t size, SlabLayout *ret) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* the parser's state is global */
    AUTO(buffer_done) Buffer text = {0};
    buffer_append(&text, format, MIN(size, FORMAT_BYTES_MAX));
    if (!is_slab_format(buffer_string(&text)))
        return -ENOENT;

    /* The print format is a C expression that we have no use for, so it is not parsed. */
    const char *print = strstr(buffer_string(&text), "\nprint fmt:");
    if (print)
        text.size = print - buffer_string(&text);
    buffer_puts(&text, "\nprint fmt: \"\"\n");

    pthread_mutex_lock(&lock);
    int r = read_fields(&text, ret);
    pthread_mutex_unlock(&lock);
    return r;
}
