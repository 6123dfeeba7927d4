/* The one path from inputs to output: select, sum, transform, print. Each logs its errors. */
#pragma once

#include "client/cli/output.h"
#include "client/formats/formats.h"
#include "client/input/input.h"
#include "client/report/filter.h"
#include "client/report/late_names.h"

/* Works when zeroed. */
typedef struct Pipeline {
    const Options *options;
    const Format *format;
    const char *event; /* to select, or NULL */
    unsigned detail;
    Filter filter;
    LateNames names;
    Output output;
} Pipeline;

/* Checks the options and opens the output, so that a mistake shows before a capture, not after. */
int pipeline_open(Pipeline *p, const Options *o);
int pipeline_open_as(Pipeline *p, const Options *o, const Format *format);
void pipeline_done(Pipeline *p);

/* Prints the report of one input, or the diff of two, the earlier first. */
int pipeline_run(Pipeline *p, Input *inputs, size_t count);
