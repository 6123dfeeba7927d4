/* Turns the reader's description of a code into its functions, and a V8Code. */
#pragma once

#include "runtime/decoder.h"

int v8_resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply);
