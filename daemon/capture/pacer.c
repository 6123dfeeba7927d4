#include "daemon/capture/pacer.h"

#include "common/base/clock.h"

#define EVIDENCE_SAMPLES 128
#define EVIDENCE_NS (100 * NS_PER_MS)
#define PERIOD_MAX 1e12

/* A period with a small factor could fall in step with a loop, and see only one of its events. */
static uint64_t without_small_factors(uint64_t period) {
    for (uint64_t factor = 2; factor < MIN(period, 32); factor++) {
        if (period % factor == 0) {
            period++;
            factor = 1;
        }
    }
    return period;
}

/* As a multiple of the rate that is allowed. */
static double measure_load(const Pacer *p, uint64_t until_ns, uint64_t most_hz) {
    return (double)p->samples * NS_PER_SEC / MAX(until_ns - p->since_ns, 1) / most_hz;
}

void pacer_restart(Pacer *p, uint64_t now_ns) {
    p->since_ns = now_ns;
    p->samples = 0;
}

/* Aims at half of the limit, so that a small rise does not call for another change. */
static bool adjust(Pacer *p, double load, uint64_t now_ns) {
    uint64_t before = p->period, wanted = MIN(2 * load * p->period, PERIOD_MAX);
    p->period = wanted <= p->least_period ? p->least_period : without_small_factors(wanted);
    pacer_restart(p, now_ns);
    return p->period != before;
}

bool pacer_count(Pacer *p, uint64_t samples, uint64_t time_ns, uint64_t now_ns, uint64_t most_hz) {
    if (time_ns < p->since_ns)
        return false; /* taken with the period before */
    p->samples += samples;
    if (p->samples < EVIDENCE_SAMPLES)
        return false;
    double load = measure_load(p, time_ns, most_hz);
    if (load > 1 || (load < 0.125 && p->period > p->least_period))
        return adjust(p, load, now_ns);
    pacer_restart(p, time_ns);
    return false;
}

bool pacer_relax(Pacer *p, uint64_t now_ns, uint64_t most_hz) {
    if (p->period == p->least_period || now_ns < p->since_ns + EVIDENCE_NS)
        return false;
    double load = measure_load(p, now_ns, most_hz);
    return load < 0.125 && adjust(p, load, now_ns);
}
