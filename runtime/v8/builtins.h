/* V8's builtins: code that it generated when it was built, and that has no unwind information. */
#pragma once

#include "runtime/decoder.h"

/* Gives them rules, and names if the binary is stripped. Returns the ELF address of the first, or 0
 * if they cannot be found. */
uint64_t v8_add_builtins(const Detection *d, unsigned major);
