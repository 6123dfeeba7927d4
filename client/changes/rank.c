/* The order of findings, and which of them have one cause. */
#include <math.h>

#include "client/changes/changes.h"
#include "common/base/text.h"

#define FULL_WEIGHT_NS (30 * NS_PER_SEC) /* a shorter change counts for less */
#define SAME_TIME_NS (3 * NS_PER_SEC)

static double size_of(const Finding *f) {
    return fabs(f->after - f->before) * (double)MIN(window_length_ns(f->window), FULL_WEIGHT_NS);
}

static int compare_findings(const void *left, const void *right) {
    const Finding *a = left, *b = right;
    if (size_of(a) != size_of(b))
        return size_of(a) > size_of(b) ? -1 : 1;
    return (a->window.since > b->window.since) - (a->window.since < b->window.since);
}

static bool are_near(const Finding *f, uint64_t a_ns, uint64_t b_ns) {
    return MAX(a_ns, b_ns) - MIN(a_ns, b_ns) <= MAX(SAME_TIME_NS, f->view->result->slice_ns);
}

static bool share(const Finding *a, const Finding *b, TaskText which) {
    const char *text = profile_task_text(a->view->result->profile, a->task, which);
    return *text && text_equal(text, profile_task_text(b->view->result->profile, b->task, which));
}

static bool is_side_of(const Finding *f, const Finding *cause) {
    bool is_same_process =
        share(f, cause, TASK_PROCESS) &&
        profile_task(f->view->result->profile, f->task)->text[TASK_SCRIPT] ==
            profile_task(cause->view->result->profile, cause->task)->text[TASK_SCRIPT];
    /* The stairs of one ramp. */
    if (is_same_process && f->has_culprit && cause->has_culprit &&
        f->culprit.symbol == cause->culprit.symbol && window_meets(f->window, cause->window) &&
        (f->after > f->before) == (cause->after > cause->before))
        return true;
    if (!are_near(f, f->window.since, cause->window.since) ||
        !are_near(f, f->window.until, cause->window.until))
        return false;
    /* What falls while something else rises is mostly being starved by it. */
    return is_same_process || share(f, cause, TASK_CONTAINER) || share(f, cause, TASK_UNIT) ||
           (f->after < f->before && cause->after > cause->before);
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
    }
}
