#include "common/query/levels.h"

#include "common/base/hash.h"
#include "common/base/map.h"
#include "common/base/text.h"
#include "common/query/merge.h"

/* Past so many processes, those that have ended are kept only if they were large. */
#define PROCESSES_FULL 20000
#define LARGE_BYTES (256 * MIB)

typedef struct Reading {
    Levels levels;
    Selector *selector;
    Copier copier;
    Result segment; /* only the levels of the chunk that is being read */
    Copier collector;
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
    copier_done(&r->collector);
    result_done(&r->segment);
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

/* The level's IDs are those of the copier's source. */
static int add_level(Reading *r, const Level *level) {
    const Result *result = &r->levels.result;
    const ProfileTask *task = profile_task(r->copier.from, level->task);
    uint64_t wall_ns = level->wall_ns, bytes = level->bytes;
    if (wall_ns + LEVEL_LASTS_NS < result->window.since || wall_ns >= result->window.until)
        return 0;
    StringId host, boot_id;
    if (copier_string(&r->copier, task->text[TASK_HOST], &host) < 0 ||
        copier_string(&r->copier, level->boot_id, &boot_id) < 0)
        return -ENOMEM;
    uint64_t key = hash_pair(hash_pair(host, boot_id), task->pid);
    bool is_kill = level->is_kill;
    ProcessLevels *p = map_get(&r->living, key);
    /* The last sample may lack the names by which the others were selected. */
    bool is_selected = selector_matches_task(r->selector, r->copier.from, level->task);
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
        p->anonymous_after = level->anonymous_bytes;
    return copier_task(&r->copier, level->task, &p->task);
}

/* Of all that a result has. */
static int add_levels(Reading *r, const Result *from) {
    Result *result = &r->levels.result;
    copier_bind(&r->copier, from->profile, result->profile);
    int status = 0;
    for (uint32_t i = 0; status >= 0 && i < from->levels.count; i++)
        status = add_level(r, table_row(&from->levels, i));
    return status;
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

bool event_has_levels(const Profile *profile, EventId event) {
    return extra_of_name(profile_string(profile, profile_event(profile, event)->name)) ==
           EXTRA_MEMORY;
}

int levels_collect(const Chunk *chunk, Copier *copier, Table *levels) {
    const Batch *batch = chunk->batch;
    AUTO(table_done) Table found = TABLE_OF(Found);
    bool is_level = false, is_kill = false;
    for (const Sample *s = batch->samples; s < batch->samples + batch->sample_count; s++) {
        if (s == batch->samples || s->event != s[-1].event) {
            is_level = is_event(chunk->profile, s->event, RESIDENT_EVENT, RESIDENT_ANONYMOUS + 1);
            is_kill = is_event(chunk->profile, s->event, OOM_KILL_EVENT, 1);
        }
        uint64_t wall_ns = s->time_ns + batch->wall_offset_ns;
        if ((is_level || is_kill) && wall_ns >= chunk->window.since &&
            wall_ns < chunk->window.until && table_append(&found, &(Found){s, is_kill}) < 0)
            return -ENOMEM;
    }
    if (!found.count)
        return 0;
    qsort(found.rows, found.count, sizeof(Found), compare_found);
    StringId boot_id;
    int r = profile_intern_string(copier->to, chunk->origin->boot_id, &boot_id);
    for (uint32_t i = 0; r >= 0 && i < found.count; i++) {
        const Found *f = table_row(&found, i);
        Level level = {f->sample->time_ns + batch->wall_offset_ns,
                       f->sample->values[RESIDENT_TOTAL],
                       f->is_kill ? 0 : f->sample->values[RESIDENT_ANONYMOUS], .boot_id = boot_id,
                       .is_kill = f->is_kill};
        r = copier_task(copier, f->sample->task, &level.task);
        if (r >= 0)
            r = table_append(levels, &level);
    }
    return r;
}

static int add_chunk(void *userdata, const Chunk *chunk) {
    Reading *r = userdata;
    Result *result = &r->levels.result, *segment = &r->segment;
    if (chunk->profile->generation != r->collector.from_generation &&
        profile_clear(segment->profile) < 0)
        return -ENOMEM;
    copier_bind(&r->collector, chunk->profile, segment->profile);
    segment->levels.count = 0;
    int status = result_add_origin(result, chunk->origin);
    if (status >= 0)
        status =
            result_add_coverage(result, window_overlap(batch_window(chunk->batch), result->window));
    if (status >= 0)
        status = levels_collect(chunk, &r->collector, &segment->levels);
    return status < 0 ? status : add_levels(r, segment);
}

static int compare_growth(const void *left, const void *right) {
    const ProcessLevels *a = left, *b = right;
    if (process_growth(a) != process_growth(b))
        return process_growth(a) > process_growth(b) ? -1 : 1;
    return (a->peak < b->peak) - (a->peak > b->peak);
}

static int start(Reading *r, Window window, Selector *selector) {
    *r = (Reading){.levels.processes = TABLE_OF(ProcessLevels), .selector = selector};
    if (result_init(&r->levels.result) < 0 || result_init(&r->segment) < 0)
        return -ENOMEM;
    result_set_window(&r->levels.result, window, LEVELS_SLICES_MAX);
    return 0;
}

static int finish(Reading *r, Levels *ret) {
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
    *ret = *l;
    *l = (Levels){0};
    return 0;
}

int levels_of_result(const Result *from, Selector *selector, Levels *ret) {
    AUTO(reading_done) Reading r = {0};
    int status = start(&r, from->window, selector);
    for (uint32_t i = 0; status >= 0 && i < from->coverage.count; i++)
        status = result_add_coverage(&r.levels.result, *(Window *)table_row(&from->coverage, i));
    if (status >= 0)
        status = add_levels(&r, from);
    return status < 0 ? status : finish(&r, ret);
}

int levels_read(History *h, Window window, Selector *selector, Levels *ret) {
    AUTO(reading_done) Reading r = {0};
    h->extras = EXTRA_MEMORY;
    Window wanted = {window.since - MIN(window.since, LEVEL_LASTS_NS), window.until};
    int status = start(&r, window, selector);
    if (status >= 0)
        status = history_read(h, wanted, selector, add_chunk, &r);
    return status < 0 ? status : finish(&r, ret);
}
