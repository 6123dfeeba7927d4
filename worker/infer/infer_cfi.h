/* Rules for code without unwind information, such as start-up files, musl and some assembly. */
#pragma once

#include "common/elf/builder.h"

/* Call it once all other rules and the symbols are in. */
void infer_cfi(Builder *b);
