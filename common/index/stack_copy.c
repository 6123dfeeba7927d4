#include "common/index/stack_copy.h"

#include "common/bpf/items.h"

Cursor stack_copy_find_other(const StackCopy *s, uint64_t address) {
    Item item;
    Cursor items = s->items, bytes;
    while (items_next(&items, &item, &bytes) && item.kind == ITEM_STACK) {
        if (address - item.value < bytes.size) {
            cursor_seek(&bytes, address - item.value);
            return bytes;
        }
    }
    return (Cursor){.failed = true};
}
