/* The largest rise of each process's resident memory. */
#include "client/changes/changes.h"

#define RISE_BYTES_MIN (50 * MIB)
#define RISE_SHARE_MIN 0.3 /* of the size before it */
#define ROUTINE_RISES 5    /* as of a heap between its collections */

typedef struct Rise {
    size_t low, high; /* slices */
    uint64_t bytes;
} Rise;

static Rise find_rise(const ProcessLevels *p, size_t count) {
    Rise best = {0};
    for (size_t i = 0, low = 0; i < count; i++) {
        if (!p->slices[i])
            continue;
        if (!p->slices[low] || p->slices[i] <= p->slices[low])
            low = i;
        if (p->slices[i] - p->slices[low] > best.bytes)
            best = (Rise){low, i, p->slices[i] - p->slices[low]};
    }
    return best;
}

static bool stands_out(const ProcessLevels *p, size_t count, Rise rise) {
    uint64_t half = p->slices[rise.low] + rise.bytes / 2;
    size_t rises = 0;
    for (size_t i = 1; i < count; i++)
        rises += p->slices[i - 1] < half && p->slices[i] >= half;
    return rise.bytes >= RISE_BYTES_MIN && rises < ROUTINE_RISES &&
           (double)rise.bytes >= RISE_SHARE_MIN * (double)p->slices[rise.low];
}

static Finding describe_rise(const Result *result, const ProcessLevels *p, Rise rise) {
    uint64_t before = p->slices[rise.low];
    size_t first = rise.high, last = rise.high;
    while (first > rise.low && p->slices[first - 1] > before + rise.bytes / 50)
        first--;
    while (last + 1 < result->slice_count && p->slices[last + 1] >= before + rise.bytes / 2)
        last++;
    Window window = {result_slice(result, first).since, result_slice(result, last).until};
    return (Finding){
        .measure = MEASURE_BYTES,
        .window = {window.since,
                   MAX(MIN(window.until, p->ended_ns ?: UINT64_MAX), window.since + 1)},
        .usual = {result->window.since, window.since},
        .lasts = last + 1 == result->slice_count && !p->ended_ns,
        .task = p->task,
        .before = (double)before,
        .after = (double)p->slices[rise.high],
        .is_oom_kill = p->killed_ns,
    };
}

int changes_find_growth(const Levels *levels, const View *v, Table *findings) {
    const Result *result = &levels->result;
    for (uint32_t i = 0; i < levels->processes.count; i++) {
        const ProcessLevels *p = table_row(&levels->processes, i);
        Rise rise = find_rise(p, result->slice_count);
        Finding f;
        if (stands_out(p, result->slice_count, rise))
            f = describe_rise(result, p, rise);
        else if (p->killed_ns)
            f = (Finding){MEASURE_BYTES,
                          {p->killed_ns, p->killed_ns + 1},
                          {result->window.since, p->killed_ns},
                          .task = p->task,
                          .before = (double)p->after,
                          .is_oom_kill = true};
        else
            continue;
        f.view = v;
        if (table_append(findings, &f) < 0)
            return -ENOMEM;
    }
    return 0;
}
