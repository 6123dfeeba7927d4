/* Recognises the code through which signal handlers return. Its unwind information is missing in
 * musl, Go and arm64's vDSO, and elsewhere is too complex for a compact rule. */
#pragma once

#include "common/elf/builder.h"

/* Adds rules and names for those in a range of code. */
void trampolines_add(Builder *b, uint64_t address, uint64_t size);
