/* Unwind rules for Go's functions. */
#pragma once

#include "runtime/decoder.h"

typedef struct GoFunction {
    const char *name;
    uint64_t start, end;
    uint8_t flags;
    unsigned quantum; /* the unit of lengths in `sizes` */
    Cursor sizes;     /* pairs: the change in the frame's size, and how long that size lasts */
} GoFunction;

/* Also notes in the layout what the driver needs to know of the function. */
void go_add_rules(const Detection *d, const GoFunction *f);
