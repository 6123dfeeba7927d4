#pragma once

#include "common/base/buffer.h"

/* Appends the name as its source has it: C++ without parameters, Rust without the hash, and any
 * other as it is. A suffix such as "@plt" stays. A symbol and a name count for their first
 * PROFILE_STRING_MAX bytes. */
void demangle(const char *symbol, Buffer *out);
