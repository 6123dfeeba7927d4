#include "daemon/source/bpf/assembly.h"

typedef struct Piece {
    PieceHeader header;
    const uint8_t *items, *stack;
} Piece;

void assembly_done(Assembly *a) {
    buffer_done(&a->stack);
    buffer_done(&a->items);
    *a = (Assembly){0};
}

static bool decode_piece(const void *payload, size_t size, Piece *ret) {
    Cursor c = cursor_make(payload, size);
    cursor_read(&c, &ret->header, sizeof ret->header);
    ret->items = cursor_take(&c, ret->header.items_size);
    ret->stack = cursor_take(&c, ret->header.stack_size);
    return !c.failed && ret->header.stack_offset <= STACK_CAP_MAX;
}

static void append_absent(Buffer *stack, size_t size) {
    uint8_t *space = buffer_extend(stack, size);
    if (space)
        memset(space, STACK_ABSENT_BYTE, size);
}

static void add_piece(Assembly *a, const Piece *piece) {
    const PieceHeader *header = &piece->header;
    if (header->index == 0) {
        buffer_clear(&a->stack);
        buffer_clear(&a->items);
        a->is_broken = false;
    } else if (header->index != a->next_index || header->stack_offset < a->stack.size) {
        a->is_broken = true;
    }
    a->next_index = header->index + 1;
    if (a->is_broken)
        return;
    buffer_append(&a->items, piece->items, header->items_size);
    append_absent(&a->stack, header->stack_offset - a->stack.size);
    buffer_append(&a->stack, piece->stack, header->stack_size);
    a->is_broken = a->stack.failed || a->items.failed;
}

void assembly_add(Assembly *a, const void *payload, size_t size) {
    Piece piece;
    if (decode_piece(payload, size, &piece))
        add_piece(a, &piece);
    else
        a->is_broken = true;
}

int assembly_finish(Assembly *a, const void *payload, size_t size, RawSample *sample) {
    Piece last;
    if (!decode_piece(payload, size, &last))
        return -EBADMSG;
    const PieceHeader *header = &last.header;
    if (header->index == 0 && header->stack_offset == 0) {
        sample->stack = (StackCopy){header->stack_address, last.stack, header->stack_size};
        sample->items = last.items;
        sample->items_size = header->items_size;
    } else {
        add_piece(a, &last);
        if (a->is_broken)
            return -EBADMSG;
        sample->stack = (StackCopy){header->stack_address, a->stack.data, a->stack.size};
        sample->items = a->items.data;
        sample->items_size = a->items.size;
    }
    /* An exiting task has no stack left, though some kernels still give its registers. */
    if (!header->stack_address)
        sample->registers = (Registers){0};
    sample->has_uid = true;
    sample->uid = header->uid;
    a->next_index = 0;
    a->period = header->period;
    a->count = header->count;
    return 0;
}
