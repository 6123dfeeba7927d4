#include "daemon/record/governor.h"

#include "common/base/clock.h"
#include "common/base/file.h"

#define SLOWDOWN_MAX 64
#define TOLERATED_LOSS_PERCENT 5
#define CALM_NS (30 * NS_PER_SEC)
/* Twice the rate may cost twice as much, and must still be well within the limit. */
#define CALM_SHARE_OF_CPU 0.4

static double share_of_cpu_limit(const Governor *g, const Load *load) {
    if (!g->last.time_ns || load->time_ns <= g->last.time_ns)
        return 0;
    return 100.0 * (double)(load->cpu_ns - g->last.cpu_ns) /
           (double)(load->time_ns - g->last.time_ns) / (double)load->cpu_percent_max;
}

static void slow_down(Governor *g, double factor, const char *reason) {
    uint64_t longest = g->configured_period * SLOWDOWN_MAX;
    for (; factor > 1 && g->period < longest; factor /= 2)
        g->period *= 2;
    g->reason = reason;
}

uint64_t governor_decide(Governor *g, const Load *load) {
    double cpu = share_of_cpu_limit(g, load);
    bool is_calm = false;
    if (cpu > 1)
        slow_down(g, cpu, "it used more than Limits.CPU");
    else if (load->memory_bytes > load->memory_bytes_max)
        slow_down(g, 2, "it used more than Limits.Memory");
    else if (g->lost * 100 > (g->sampled + g->lost) * TOLERATED_LOSS_PERCENT)
        slow_down(g, 2, "its rings overflowed");
    else
        is_calm = cpu < CALM_SHARE_OF_CPU;

    if (!is_calm || g->period == g->configured_period) {
        g->calm_since_ns = load->time_ns;
    } else if (load->time_ns - g->calm_since_ns >= CALM_NS) {
        g->period /= 2;
        g->calm_since_ns = load->time_ns;
    }
    g->sampled = g->lost = 0;
    g->last = *load;
    return g->period;
}

bool governor_is_urgent(const Governor *g, const Load *load, uint64_t interval_ns) {
    if (load->memory_bytes > load->memory_bytes_max)
        return g->last.memory_bytes <= g->last.memory_bytes_max;
    return g->last.time_ns &&
           load->cpu_ns - g->last.cpu_ns > interval_ns / 100 * load->cpu_percent_max;
}

uint64_t governor_spare_cpu_ns(const Governor *g, const Load *load) {
    if (!g->last.time_ns)
        return 0;
    uint64_t allowed_ns = (load->time_ns - g->last.time_ns) / 100 * load->cpu_percent_max;
    return allowed_ns - MIN(allowed_ns, load->cpu_ns - g->last.cpu_ns);
}

uint64_t own_resident_bytes(void) {
    AUTO(buffer_done) Buffer pages = {0};
    file_read(AT_FDCWD, "/proc/self/statm", KIB, &pages);
    const char *resident = strchr(buffer_string(&pages), ' ');
    return resident ? strtoull(resident, NULL, 10) * getpagesize() : 0;
}
