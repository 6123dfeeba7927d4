/* Runs a unit's line number program. libdw sorts the rows of all its sequences into one table,
 * where those of code that the linker dropped, which start at 0, lie among the live ones. */
#pragma once

#include "common/base/cursor.h"

typedef struct LineRange {
    uint64_t start, end;
    uint64_t file; /* its number in the unit's table */
    uint32_t line;
} LineRange;

/* Linkers move what they have dropped to 0 or 1, or to the top of the address space. */
static inline bool address_is_dropped(uint64_t address) {
    return address <= 1 || address >= UINT64_MAX - 1 || address == UINT32_MAX ||
           address == UINT32_MAX - 1;
}

/* `program` starts at the unit's header. Visits the ranges of live code; damage ends that. */
void line_program_run(Cursor program, void (*visit)(void *userdata, const LineRange *range),
                      void *userdata);
