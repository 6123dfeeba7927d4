/* Overrules unwind information that the code contradicts. Some assembly, glibc's and GMP's among
 * it, has an FDE that leaves its pushes out, so a saved register would pass for a caller. */
#pragma once

#include "common/elf/builder.h"

void repair_rules(Builder *b);
