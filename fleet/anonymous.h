/* A chunk with its names hashed. Works when zeroed. */
#pragma once

#include "common/export/anonymizer.h"
#include "fleet/sink.h"

typedef struct AnonymousChunk {
    Result result;
    Batch batch;
} AnonymousChunk;

/* Points the delivery at `chunk`. */
int anonymous_chunk_make(AnonymousChunk *chunk, const Anonymizer *anonymizer, Delivery *delivery);
void anonymous_chunk_done(AnonymousChunk *chunk);
