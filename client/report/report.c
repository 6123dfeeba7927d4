#include "client/report/report.h"

#include <math.h>

/* Differences within so many standard deviations are noise. Among hundreds of functions, a few
 * would pass two by chance. */
#define NOISE_DEVIATIONS 3

/* No timer is set to less: such a weight is a remainder, not a rate. */
#define PERIOD_MIN_NS (10 * NS_PER_US)

static const ValueColumn *view_column(const View *v) {
    return &profile_event(v->result->profile, v->event)->columns[v->column];
}

Amount view_total(const View *v) {
    const EventTotal *total = result_total(v->result, v->event);
    return (Amount){total->count, total->values[v->column]};
}

ValueUnit view_unit(const View *v) {
    return view_column(v)->unit;
}

const char *view_event_name(const View *v) {
    return profile_string(v->result->profile, profile_event(v->result->profile, v->event)->name);
}

const char *view_column_name(const View *v) {
    return profile_string(v->result->profile, view_column(v)->name);
}

bool view_has_cores(const View *v) {
    return v->column == 0 && event_is_cpu_time(v->result->profile, v->event);
}

double view_rate(const View *v, uint64_t value) {
    uint64_t covered_ns = result_covered_ns(v->result, v->result->window);
    double per_ns = covered_ns ? (double)value / (double)covered_ns : 0;
    return view_unit(v) == UNIT_NANOSECONDS ? per_ns : per_ns * NS_PER_SEC;
}

uint64_t view_scaled_count(const View *v, Amount amount) {
    const EventTotal *total = result_total(v->result, v->event);
    uint64_t period_ns = total->least_weight;
    if (!view_has_cores(v) || period_ns == total->most_weight || period_ns < PERIOD_MIN_NS)
        return amount.count;
    return (amount.value + period_ns / 2) / period_ns;
}

double report_scale(const Report *report, size_t side) {
    const View *v = &report->views[side];
    return report->options->shares ? 1 / MAX((double)view_total(v).value, 1) : view_rate(v, 1);
}

Change report_change(const Report *report, const Amount *amounts) {
    double measure[SIDE_COUNT], per_sample[SIDE_COUNT];
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        const View *v = &report->views[side];
        Amount total = view_total(v), known = amounts[side].count ? amounts[side] : total;
        double scale = report_scale(report, side);
        measure[side] = (double)amounts[side].value * scale;
        per_sample[side] = known.count ? (double)known.value / (double)known.count * scale : 0;
    }
    /* If nothing changed, both counts are Poisson draws from one rate, which they estimate
     * together. The variance of the difference is then this. */
    double variance = per_sample[SIDE_AFTER] * per_sample[SIDE_BEFORE] *
                      (double)(amounts[SIDE_AFTER].count + amounts[SIDE_BEFORE].count);
    double difference = fabs(measure[SIDE_AFTER] - measure[SIDE_BEFORE]);
    return (Change){measure[SIDE_BEFORE], measure[SIDE_AFTER],
                    difference <= NOISE_DEVIATIONS * sqrt(variance)};
}
