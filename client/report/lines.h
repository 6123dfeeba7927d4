/* --lines: gives native frames their source file and line, and adds the calls that were inlined. */
#pragma once

#include "client/report/transforms.h"

bool lines_are_wanted(const Options *o);
int lines_apply(const Options *o, Result *result);
