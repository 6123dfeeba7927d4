#include "common/profile/codec/format.h"

void columns_join(Buffer *columns, size_t count, Buffer *out) {
    while (count > 0 && !columns[count - 1].size && !columns[count - 1].failed)
        count--;
    for (size_t i = 0; i < count; i++) {
        buffer_varint(out, columns[i].size);
        buffer_append(out, columns[i].data, columns[i].size);
        out->failed |= columns[i].failed;
        buffer_done(&columns[i]);
    }
}

int columns_split(const Buffer *joined, Cursor *columns, size_t count) {
    Cursor c = cursor_make(joined->data, joined->size);
    for (size_t i = 0; i < count; i++)
        columns[i] = cursor_slice(&c, cursor_left(&c) ? cursor_varint(&c) : 0);
    return c.failed ? -EBADMSG : 0;
}

bool columns_failed(const Cursor *columns, size_t count) {
    bool failed = false;
    for (size_t i = 0; i < count; i++)
        failed |= columns[i].failed;
    return failed;
}

int id_list_add(IdArena *arena, IdList *list, uint32_t id) {
    /* A list has room up to the next power of two. A full one moves to the arena's end. */
    if ((list->count & (list->count - 1)) == 0) {
        size_t room = MAX(2 * (size_t)list->count, 1);
        if (ARRAY_RESERVE(arena->ids, arena->capacity, arena->count + room) < 0)
            return -ENOMEM;
        memcpy(arena->ids + arena->count, arena->ids + list->offset, list->count * sizeof id);
        list->offset = arena->count;
        arena->count += room;
    }
    arena->ids[list->offset + list->count++] = id;
    return 0;
}
