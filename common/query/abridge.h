/* A long history can have more distinct stacks than fit into memory, nearly all of them rare. The
 * text report shows none of those: it needs only what they add to each function, and where they
 * were cut. */
#pragma once

#include "common/query/result.h"

/* Reduces the rare stacks of CPU time to SUM_ABRIDGED sums and rows of `passed` and `calls`. Every
 * function's self and total stay exact, for symbols that match by object. */
int abridge(Result *result);
