/* `perfctl report --memory`. Levels are not sums, so they do not go through the pipeline. */
#pragma once

#include "client/cli/options.h"
#include "client/formats/formats.h"

/* Refuses the options and formats that need stacks. */
int report_memory_format(const Options *o, const Format **ret);

/* As text or JSON. */
int report_memory(Options *o, const Format *format);
