/* Names the stubs of the procedure linkage table, as name@plt, and gives them rules: only GNU ld
 * writes unwind information for them, and only on x86. */
#pragma once

#include "common/elf/builder.h"

/* Call it once the symbols are in. */
void plt_add(Builder *b);

/* Names the vDSO's own functions after the exported ones that only jump to them. */
void plt_name_vdso(Builder *b);
