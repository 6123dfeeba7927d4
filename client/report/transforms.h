/* Changes to a result before it is printed, usually through result_rewrite. A new one is a file,
 * its line below, and an entry in the table of transforms.c. */
#pragma once

#include "client/cli/options.h"
#include "common/query/result.h"

typedef struct Transform {
    bool (*is_wanted)(const Options *o);
    /* May be called for several results of one run: pieces, or the sides of a diff. Logs its
     * errors. */
    int (*apply)(const Options *o, Result *result);
    unsigned detail; /* that it needs */
} Transform;

unsigned transforms_detail(const Options *o);
int transforms_apply(const Options *o, Result *result);
