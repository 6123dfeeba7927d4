/* `perfctl report --memory`. Levels are not sums, so they do not go through the pipeline. */
#pragma once

#include "client/cli/options.h"

int report_memory(Options *o);
