#include "fleet/anonymous.h"

#include "common/query/aggregate.h"

void anonymous_chunk_done(AnonymousChunk *chunk) {
    result_done(&chunk->result);
    batch_done(&chunk->batch);
}

static int copy_to_result(const Delivery *d, Result *ret) {
    Query query = {.window = {MIN(d->info.start_wall_ns, d->info.first_wall_ns),
                              MAX(d->info.end_wall_ns, d->info.last_wall_ns) + 1},
                   .detail = DETAIL_EVERYTHING,
                   .slice_limit = 1};
    Chunk chunk = {.origin = d->origin, d->profile, d->batch, query.window};
    AUTO(aggregator_free_at) Aggregator *aggregator = NULL;
    int r = aggregator_new(&query, &aggregator);
    if (r >= 0)
        r = aggregator_add(aggregator, &chunk);
    return r < 0 ? r : aggregator_take(aggregator, ret);
}

int anonymous_chunk_make(AnonymousChunk *chunk, const Anonymizer *anonymizer, Delivery *delivery) {
    Result *result = &chunk->result;
    int r = copy_to_result(delivery, result);
    if (r >= 0)
        r = anonymize_result(anonymizer, result);
    for (uint32_t i = 0; r >= 0 && i < result->sums.count; i++) {
        Sample sample = sum_as_sample(result_sum(result, i));
        r = batch_add(&chunk->batch, &sample);
    }
    for (CounterKind kind = 0; r >= 0 && kind < COUNTER_KIND_COUNT; kind++)
        r = batch_count(&chunk->batch, kind, 0, result_counter(result, kind));
    if (r < 0)
        return r;
    chunk->batch.start_ns = delivery->info.start_wall_ns;
    chunk->batch.end_ns = delivery->info.end_wall_ns;
    delivery->origin = &result->origin;
    delivery->profile = result->profile;
    delivery->batch = &chunk->batch;
    return 0;
}
