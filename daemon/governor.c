#include "daemon/governor.h"

#include "common/base/clock.h"

#define SLOWDOWN_MAX 64
#define TOLERATED_LOSS_PERCENT 5
#define CALM_NS (30 * NS_PER_SEC)

uint64_t governor_decide(Governor *g, uint64_t now_ns) {
    bool is_overloaded = g->lost * 100 > (g->sampled + g->lost) * TOLERATED_LOSS_PERCENT;
    g->sampled = g->lost = 0;
    if (is_overloaded) {
        g->reason = "its rings overflowed";
        g->period = MIN(g->period * 2, g->configured_period * SLOWDOWN_MAX);
        g->calm_since_ns = now_ns;
    } else if (g->period > g->configured_period && now_ns - g->calm_since_ns >= CALM_NS) {
        g->period /= 2;
        g->calm_since_ns = now_ns;
    }
    return g->period;
}
