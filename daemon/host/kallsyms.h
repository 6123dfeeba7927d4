/* The kernel's function symbols, from text in the form of /proc/kallsyms. */
#pragma once

#include "common/base/buffer.h"

/* The type of a line that only ends the function before it, in a list that lacks functions. Its
 * symbol has no name. */
#define KALLSYMS_END "e"

typedef struct Kallsym {
    uint64_t address;
    uint32_t name, module; /* offsets in `names`; module 0 is the kernel itself */
} Kallsym;

/* Works when zeroed. */
typedef struct Kallsyms {
    Kallsym *symbols; /* sorted, one for an address */
    size_t count, capacity;
    Buffer names;
    uint64_t text_start, text_end; /* 0 where the addresses are hidden */
} Kallsyms;

int kallsyms_read(FILE *text, Kallsyms *ret);
void kallsyms_done(Kallsyms *k);

/* The last symbol at or before the address, or NULL. */
const Kallsym *kallsyms_find(const Kallsyms *k, uint64_t address);

static inline const char *kallsyms_text(const Kallsyms *k, uint32_t offset) {
    return (const char *)k->names.data + offset;
}
