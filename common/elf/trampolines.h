/* Recognises code that is returned to without having made a call. That of signal handlers has no
 * unwind information in musl, Go and arm64's vDSO, and elsewhere one too complex for a compact
 * rule. That of a coroutine's first function does not say that the stack ends there. */
#pragma once

#include "common/elf/builder.h"

/* Adds rules and names for those in a range of code. */
void trampolines_add(Builder *b, uint64_t address, uint64_t size);
