/* The bytes of a stack, as they were at a sample. */
#pragma once

#include "common/base/cursor.h"

/* Fills the pages that could not be read. They need not be blank: they may be swapped out. */
#define STACK_ABSENT_BYTE 0xd9
#define STACK_ABSENT_WORD (STACK_ABSENT_BYTE * 0x0101010101010101ULL)

/* A copy of a thread's stack, from its stack pointer, or just below it, up. */
typedef struct StackCopy {
    uint64_t address;
    const uint8_t *data;
    size_t size;
    Cursor items; /* a sample's, if they start with parts of the thread's other stacks */
} StackCopy;

/* At the address, in one of those parts. It has failed if there is none. */
Cursor stack_copy_find_other(const StackCopy *s, uint64_t address);

/* Reads a word of the thread's memory, if the copy has it. */
static inline bool stack_copy_read(const StackCopy *s, uint64_t address, size_t word_size,
                                   uint64_t *ret) {
    Cursor c = cursor_make(s->data, s->size);
    cursor_seek(&c, address - s->address);
    if (address - s->address >= s->size && s->items.size)
        c = stack_copy_find_other(s, address);
    *ret = word_size == 8 ? cursor_u64(&c) : cursor_u32(&c);
    return !c.failed && *ret != (word_size == 8 ? STACK_ABSENT_WORD : (uint32_t)STACK_ABSENT_WORD);
}
