/* What a selector that matched nothing may have been meant for. */
#pragma once

#include "common/query/result.h"
#include "common/query/selector.h"

/* Appends a sentence about the first term that matches no task of `all`. Nothing is escaped. */
void describe_near_names(const Selector *selector, const Result *all, Buffer *out);
