/* Names and rules from the table that Go's runtime uses for its own tracebacks, which stripping
 * leaves in place. For Go 1.16 and later. */
#pragma once

#include "worker/elf/builder.h"

void go_add(Builder *b);
