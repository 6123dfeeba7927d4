/* What a reader must know before trusting a result: why it is empty, and what it lacks. */
#pragma once

#include "client/input/input.h"
#include "client/report/report.h"

/* Each appends text that is not escaped. */

/* The selectors and filters, as flags; nothing if there are none. */
void describe_selection(const Options *o, const Selector *selector, Buffer *out);

/* Clauses for the result's `why_gaps`. */
void explain_gaps(const Input *input, const Result *result, Buffer *out);

/* One sentence. */
void explain_empty(const Input *input, const Result *result, Buffer *out);

/* A line for each kind of loss, and one for the gaps. */
void describe_losses(const Result *result, Buffer *out);

/* The next stretch of the window in which nothing was sampled, from *position = 0. */
bool next_gap(const Result *result, uint32_t *position, Window *ret);
