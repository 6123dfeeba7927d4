/* reader.h's services, in the worker. It has one thread. */
#include "runtime/reader.h"

#include "common/base/map.h"
#include "runtime/decoder.h"

/* A reader takes a few bytes at a time, which in the kernel costs next to nothing. */
static Target target;

bool read_user(void *out, __u32 size, __u64 address) {
    bool is_read = target_peek(&target, address, out, size);
    if (!is_read)
        memset(out, 0, size); /* as the kernel does */
    return is_read;
}

__u64 read_user_word(__u64 address) {
    __u64 word;
    read_user(&word, sizeof word, address);
    return word;
}

__u32 read_user_string(char *out, __u32 size, __u64 address) {
    ssize_t count = pread(target.memory_fd, out, size - 1, (off_t)address);
    return count > 0 ? strnlen(out, count) : 0;
}

bool add_item(const Reader *r, const Item *item, __u64 address) {
    uint8_t bytes[ITEM_BYTES_MAX];
    if (item->size > sizeof bytes || r->items->size + item->size > ITEMS_BYTES_MAX ||
        (item->size && !read_user(bytes, item->size, address)))
        return false;
    buffer_append(r->items, item, sizeof *item);
    buffer_append(r->items, bytes, item->size);
    return !r->items->failed;
}

bool needs_description(const Reader *r, __u64 id) {
    return !map_get(r->context, id);
}

void note_described(const Reader *r, __u64 id) {
    map_put(r->context, id, r->context);
}

void reader_run(void (*read)(Reader *r), size_t state_size, int memory_fd,
                const ReaderProcess *process, const ReaderThread *thread, Buffer *items) {
    AUTO(map_done) Map described = {0};
    AUTO_FREE void *state = calloc(1, state_size);
    target.memory_fd = memory_fd;
    target_forget_peeks();
    if (state)
        read(&(Reader){process, thread, state, &described, items});
}
