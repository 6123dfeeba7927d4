/* Lines and inlined calls, from the .gopclntab that a process has mapped. For Go 1.18 and later. */
#pragma once

#include "runtime/decoder.h"

int go_resolve_lines(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply);
