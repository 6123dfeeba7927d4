/* Reads the items of a sample's interpreter bytes. */
#pragma once

#include "common/base/cursor.h"
#include "daemon/source/bpf/format.h"

/* False at the end, and for an item that is cut short. */
static inline bool items_next(Cursor *items, Item *ret, Cursor *ret_bytes) {
    cursor_read(items, ret, sizeof *ret);
    *ret_bytes = cursor_slice(items, ret->size);
    return !items->failed;
}
