/* The order of findings, and which of them have one cause. */
#include <math.h>

#include "client/changes/changes.h"
#include "common/base/text.h"

#define FULL_WEIGHT_NS (30 * NS_PER_SEC) /* a shorter change counts for less */
#define SAME_TIME_NS (3 * NS_PER_SEC)

/* In cores, for the full time. */
static double size_of(const Finding *f) {
    static const double worth[] = {
        [MEASURE_CORES] = 1, [MEASURE_THREADS] = 0.5, [MEASURE_BYTES] = 1.0 / (8 * GIB)};
    double length = (double)MIN(window_length_ns(f->window), FULL_WEIGHT_NS) / FULL_WEIGHT_NS;
    return fabs(f->after - f->before) * worth[f->measure] * length + f->is_oom_kill;
}

static int compare_findings(const void *left, const void *right) {
    const Finding *a = left, *b = right;
    if (size_of(a) != size_of(b))
        return size_of(a) > size_of(b) ? -1 : 1;
    return (a->window.since > b->window.since) - (a->window.since < b->window.since);
}

static bool coincide(const Finding *a, const Finding *b) {
    double most_ns =
        (double)MAX(SAME_TIME_NS, MAX(a->view->result->slice_ns, b->view->result->slice_ns));
    return fabs((double)a->window.since - (double)b->window.since) <= most_ns &&
           fabs((double)a->window.until - (double)b->window.until) <= most_ns;
}

static bool share(const Finding *a, const Finding *b, TaskText which) {
    const char *text = profile_task_text(a->view->result->profile, a->task, which);
    return *text && text_equal(text, profile_task_text(b->view->result->profile, b->task, which));
}

static bool are_of_one_process(const Finding *a, const Finding *b) {
    return share(a, b, TASK_PROCESS) &&
           (share(a, b, TASK_SCRIPT) ||
            !*profile_task_text(a->view->result->profile, a->task, TASK_SCRIPT));
}

static bool is_side_of(const Finding *f, const Finding *cause) {
    bool is_same_process = are_of_one_process(f, cause);
    /* The stairs of one ramp. */
    if (is_same_process && f->measure == cause->measure && f->has_culprit && cause->has_culprit &&
        f->culprit.symbol == cause->culprit.symbol && window_meets(f->window, cause->window) &&
        (f->after > f->before) == (cause->after > cause->before))
        return true;
    if (!coincide(f, cause))
        return false;
    /* What falls while something else rises is mostly being starved by it. */
    return is_same_process || share(f, cause, TASK_CONTAINER) || share(f, cause, TASK_UNIT) ||
           (f->after < f->before && cause->after > cause->before);
}

/* Threads queue up behind the one that has more to do, so its function is the cause. */
static bool explains(const Finding *f, const Finding *cause) {
    return f->measure == MEASURE_CORES && f->after > f->before &&
           cause->measure == MEASURE_THREADS && are_of_one_process(f, cause);
}

void changes_rank(Table *findings) {
    if (!findings->count)
        return;
    Finding *all = table_row(findings, 0);
    qsort(all, findings->count, sizeof *all, compare_findings);
    for (uint32_t i = 0; i < findings->count; i++) {
        all[i].cause = FINDING_IS_CAUSE;
        for (uint32_t k = 0; k < i && all[i].cause == FINDING_IS_CAUSE; k++)
            if (all[k].cause == FINDING_IS_CAUSE && is_side_of(&all[i], &all[k]))
                all[i].cause = k;
        if (all[i].cause != FINDING_IS_CAUSE && explains(&all[i], &all[all[i].cause])) {
            uint32_t first = all[i].cause;
            Finding side = all[first];
            all[first] = all[i];
            all[first].cause = FINDING_IS_CAUSE;
            all[i] = side;
            all[i].cause = first;
        }
    }
}
