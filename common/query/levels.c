#include "common/query/levels.h"

#include "common/base/hash.h"
#include "common/base/map.h"
#include "common/base/text.h"
#include "common/profile/memory.h"
#include "common/query/merge.h"

/* Without a sample for so long, perfd was not watching the process. */
#define LEVEL_LASTS_NS (2 * RESIDENT_REPEAT_NS)
/* Past so many processes, those that have ended are kept only if they were large. */
#define PROCESSES_FULL 20000
#define LARGE_BYTES (256 * MIB)

typedef struct Reading {
    Levels levels;
    Selector *selector;
    Copier copier;
    Map living; /* of ProcessLevels, by host, boot and PID */
} Reading;

void levels_done(Levels *l) {
    result_done(&l->result);
    table_done(&l->processes);
    *l = (Levels){0};
}

static void reading_done(Reading *r) {
    size_t position = 0;
    for (ProcessLevels *p; (p = map_next(&r->living, &position));)
        free(p);
    map_done(&r->living);
    copier_done(&r->copier);
    levels_done(&r->levels);
}

/* The process's last level has held up to this time. */
static void hold(const Result *result, ProcessLevels *p, uint64_t until_ns) {
    Window span = {p->since_ns, MIN(MAX(until_ns, p->since_ns + 1), p->since_ns + LEVEL_LASTS_NS)};
    span = window_overlap(span, result->window);
    if (!p->since_ns || !window_length_ns(span))
        return;
    if (!p->is_in_window) {
        p->is_in_window = true;
        p->before = p->after;
        p->anonymous_before = p->anonymous_after;
    }
    p->peak = MAX(p->peak, p->after);
    size_t last = (span.until - 1 - result->slices_since) / result->slice_ns;
    for (size_t i = (span.since - result->slices_since) / result->slice_ns; i <= last; i++)
        p->slices[i] = MAX(p->slices[i], p->after);
}

static int keep(Levels *l, const ProcessLevels *p) {
    if (!p->is_in_window || !p->peak)
        return 0;
    if (l->processes.count < PROCESSES_FULL || !p->ended_ns || p->killed_ns ||
        p->peak >= LARGE_BYTES)
        return table_append(&l->processes, p);
    l->omitted_count++;
    return 0;
}

static int end_process(Reading *r, uint64_t key, uint64_t wall_ns) {
    AUTO_FREE ProcessLevels *p = map_remove(&r->living, key);
    hold(&r->levels.result, p, wall_ns);
    p->ended_ns = wall_ns;
    return keep(&r->levels, p);
}

static uint64_t key_of(const Chunk *chunk, const Sample *sample) {
    const char *host = profile_task_text(chunk->profile, sample->task, TASK_HOST);
    const char *boot = chunk->origin->boot_id;
    return hash_pair(hash_pair(hash_bytes(host, strlen(host)), hash_bytes(boot, strlen(boot))),
                     profile_task(chunk->profile, sample->task)->pid);
}

static int add_level(Reading *r, const Chunk *chunk, const Sample *sample, bool is_kill) {
    const Result *result = &r->levels.result;
    uint64_t key = key_of(chunk, sample), bytes = sample->values[RESIDENT_TOTAL];
    uint64_t wall_ns = sample->time_ns + chunk->batch->wall_offset_ns;
    ProcessLevels *p = map_get(&r->living, key);
    /* The last sample may lack the names by which the others were selected. */
    bool is_selected = selector_matches_task(r->selector, chunk->profile, sample->task);
    r->levels.passed_count += !is_selected;
    if (p && ((!bytes && !is_kill) || !is_selected))
        return end_process(r, key, wall_ns);
    if (!is_selected)
        return 0;

    p = map_ensure(&r->living, key, sizeof *p);
    if (!p)
        return -ENOMEM;
    bool is_inside = wall_ns >= result->window.since;
    if (!bytes && !is_kill && is_inside)
        p->started_ns = wall_ns;
    if (is_kill && is_inside)
        p->killed_ns = wall_ns;
    hold(result, p, wall_ns);
    p->since_ns = MAX(p->since_ns, wall_ns);
    p->after = bytes;
    if (!is_kill)
        p->anonymous_after = sample->values[RESIDENT_ANONYMOUS];
    return copier_task(&r->copier, sample->task, &p->task);
}

typedef struct Found {
    const Sample *sample;
    bool is_kill;
} Found;

/* A kill comes before the end that it causes. */
static int compare_found(const void *left, const void *right) {
    const Found *a = left, *b = right;
    if (a->sample->time_ns != b->sample->time_ns)
        return a->sample->time_ns < b->sample->time_ns ? -1 : 1;
    return a->is_kill != b->is_kill ? b->is_kill - a->is_kill : a->sample < b->sample ? -1 : 1;
}

static bool is_event(const Profile *profile, EventId id, const char *name, unsigned columns) {
    const ProfileEvent *event = profile_event(profile, id);
    return event->column_count >= columns && text_equal(profile_string(profile, event->name), name);
}

static int add_samples(Reading *r, const Chunk *chunk) {
    const Batch *batch = chunk->batch;
    AUTO_FREE Found *found = calloc(batch->sample_count + 1, sizeof *found);
    if (!found)
        return -ENOMEM;
    size_t count = 0;
    bool is_level = false, is_kill = false;
    for (const Sample *s = batch->samples; s < batch->samples + batch->sample_count; s++) {
        if (s == batch->samples || s->event != s[-1].event) {
            is_level = is_event(chunk->profile, s->event, RESIDENT_EVENT, RESIDENT_ANONYMOUS + 1);
            is_kill = is_event(chunk->profile, s->event, OOM_KILL_EVENT, 1);
        }
        uint64_t wall_ns = s->time_ns + batch->wall_offset_ns;
        if ((is_level || is_kill) && wall_ns >= chunk->window.since &&
            wall_ns < chunk->window.until)
            found[count++] = (Found){s, is_kill};
    }
    qsort(found, count, sizeof *found, compare_found);
    int status = 0;
    for (size_t i = 0; status >= 0 && i < count; i++)
        status = add_level(r, chunk, found[i].sample, found[i].is_kill);
    return status;
}

static int add_chunk(void *userdata, const Chunk *chunk) {
    Reading *r = userdata;
    Result *result = &r->levels.result;
    const Batch *batch = chunk->batch;
    copier_bind(&r->copier, chunk->profile, result->profile);
    Window inside = window_overlap(batch_window(batch), result->window);
    int status = result_add_origin(result, chunk->origin);
    if (status >= 0)
        status = result_add_coverage(result, inside);
    return status < 0 ? status : add_samples(r, chunk);
}

static int compare_growth(const void *left, const void *right) {
    const ProcessLevels *a = left, *b = right;
    if (process_growth(a) != process_growth(b))
        return process_growth(a) > process_growth(b) ? -1 : 1;
    return (a->peak < b->peak) - (a->peak > b->peak);
}

static int finish(Reading *r) {
    Levels *l = &r->levels;
    result_sort_coverage(&l->result);
    const Table *coverage = &l->result.coverage;
    uint64_t until_ns =
        coverage->count ? ((Window *)table_row(coverage, coverage->count - 1))->until : 0;
    size_t position = 0;
    for (ProcessLevels *p; (p = map_next(&r->living, &position));) {
        hold(&l->result, p, until_ns);
        if (keep(l, p) < 0)
            return -ENOMEM;
    }
    if (l->processes.count)
        qsort(l->processes.rows, l->processes.count, sizeof(ProcessLevels), compare_growth);
    return 0;
}

int levels_read(History *h, Window window, Selector *selector, Levels *ret) {
    AUTO(reading_done) Reading r = {.levels.processes = TABLE_OF(ProcessLevels),
                                    .selector = selector};
    Result *result = &r.levels.result;
    if (result_init(result) < 0)
        return -ENOMEM;
    result_set_window(result, window, LEVELS_SLICES_MAX);
    h->extras = EXTRA_MEMORY;
    Window wanted = {window.since - MIN(window.since, LEVEL_LASTS_NS), window.until};
    int status = history_read(h, wanted, selector, add_chunk, &r);
    if (status >= 0)
        status = finish(&r);
    if (status < 0)
        return status;
    *ret = r.levels;
    r.levels = (Levels){0};
    return 0;
}
