/* Mends arm64 unwind information that does not keep up with the code. That of clang before 15, and
 * of some assembly, holds only at calls. Elsewhere it would give a wrong caller. */
#pragma once

#include "common/elf/builder.h"

void cfi_fixup_arm64(Builder *b);
