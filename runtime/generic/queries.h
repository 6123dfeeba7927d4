/* What the driver for generated code asks. */
#pragma once

#include "runtime/query.h"

enum {
    QUERY_HAS_MAP = QUERY_OWN, /* an error if the process has no perf map */
    QUERY_NAME,                /* words: an address. One frame */
    QUERY_RULE,                /* words: a CodePoint's members. An UnwindRule */
};
