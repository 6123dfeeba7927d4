/* The selected samples as a snapshot of their own. Its clock is the wall clock. */
#include "common/profile/snapshot.h"
#include "client/formats/formats.h"

#define CHUNK_NS (5 * NS_PER_SEC)

typedef struct Writing {
    const Result *result;
    SnapshotWriter *writer;
    Batch batch;
    uint32_t next_sum, next_counter;
} Writing;

static void writing_done(Writing *w) {
    batch_done(&w->batch);
}

static const TimedCounter *next_counter(const Writing *w) {
    return w->next_counter < w->result->counters.count
               ? table_row(&w->result->counters, w->next_counter)
               : NULL;
}

static const Sum *next_sum(const Writing *w) {
    return w->next_sum < w->result->sums.count ? result_sum(w->result, w->next_sum) : NULL;
}

/* Writes `span`, with all that is left from before `limit_ns`. */
static int write_span(Writing *w, Window span, uint64_t limit_ns) {
    batch_clear(&w->batch);
    w->batch.start_ns = span.since;
    w->batch.end_ns = span.until;
    int r = 0;
    for (const TimedCounter *c; r >= 0 && (c = next_counter(w)) && c->wall_ns < limit_ns;
         w->next_counter++)
        r = batch_count(&w->batch, c->kind, c->subject, c->value);
    for (const Sum *sum; r >= 0 && (sum = next_sum(w)) && sum->wall_ns < limit_ns; w->next_sum++) {
        Sample sample = sum_as_sample(sum);
        r = batch_add(&w->batch, &sample);
    }
    return r < 0 ? r : snapshot_writer_add(w->writer, w->result->profile, &w->batch);
}

/* One chunk will do for a stretch with no samples, however long. A wait must end within its
 * chunk. */
static uint64_t chunk_end_ns(const Writing *w, Window rest) {
    if (profile_has_waits(w->result->profile))
        return rest.until;
    uint64_t busy_from_ns = next_sum(w) ? next_sum(w)->wall_ns : rest.until;
    return MIN(MAX(rest.since + CHUNK_NS, busy_from_ns), rest.until);
}

static void free_writer(void *writer) {
    snapshot_writer_free(writer);
}

int format_snapshot(FILE *out, Report *report) {
    const Result *result = report->views[SIDE_AFTER].result;
    AUTO(writing_done) Writing w = {.result = result, .writer = report->state};
    int r = w.writer ? 0 : snapshot_writer_new(out, &result->origin, &w.writer);
    report->state = w.writer;
    report->free_state = free_writer;

    uint64_t end_ns = result->window.since;
    for (uint32_t i = 0; r >= 0 && i < result->coverage.count; i++) {
        Window rest = *(const Window *)table_row(&result->coverage, i);
        for (; r >= 0 && window_length_ns(rest); rest.since = end_ns) {
            end_ns = chunk_end_ns(&w, rest);
            r = write_span(&w, (Window){rest.since, end_ns}, end_ns);
        }
    }
    if (r >= 0 && (next_sum(&w) || next_counter(&w)))
        r = write_span(&w, (Window){end_ns, end_ns}, UINT64_MAX);
    return r >= 0 && report->is_last ? snapshot_writer_finish(w.writer) : r;
}
