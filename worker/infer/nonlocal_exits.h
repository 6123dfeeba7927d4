/* Marks the instructions at which a function is leaving for a frame that is not its caller's, and
 * its unwind information no longer holds: GCC's unwinder as it enters a handler, and swapcontext
 * and its like. A step from there would find frames that are gone, or that never were. */
#pragma once

#include "common/elf/builder.h"

void nonlocal_exits_add(Builder *b);
