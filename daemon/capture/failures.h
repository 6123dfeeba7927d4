/* A capture's cut samples, raw, as a perf.data stream that `perfd --replay` reads. They hold the
 * bytes of stacks, so they are for root alone. */
#pragma once

#include "daemon/source/source.h"
#include "daemon/track/process.h"

#define FAILURES_BYTES_MAX (64 * MIB)

typedef struct Failures Failures;

int failures_new(Failures **ret);
void failures_free(Failures *f);

/* Past the cap, or while the client is behind, the sample is written as lost. */
void failures_add(Failures *f, const RawSample *sample, const SampleContext *context);

/* Appends what was written since the last call, in hex. */
void failures_take_hex(Failures *f, Buffer *out);
