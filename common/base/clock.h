/* Time is nanoseconds everywhere: on CLOCK_MONOTONIC, unless a name says `wall`. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_US ((uint64_t)1000)
#define NS_PER_MS (1000 * NS_PER_US)
#define NS_PER_SEC (1000 * NS_PER_MS)
#define NS_PER_MIN (60 * NS_PER_SEC)
#define NS_PER_HOUR (60 * NS_PER_MIN)
#define NS_PER_DAY (24 * NS_PER_HOUR)

/* A time before 1970 gives 0. */
static inline uint64_t timespec_ns(struct timespec time) {
    return time.tv_sec < 0 ? 0 : (uint64_t)time.tv_sec * NS_PER_SEC + time.tv_nsec;
}

static inline uint64_t clock_read_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return timespec_ns(now);
}

static inline uint64_t clock_now_ns(void) {
    return clock_read_ns(CLOCK_MONOTONIC);
}

static inline uint64_t clock_wall_ns(void) {
    return clock_read_ns(CLOCK_REALTIME);
}

/* The time spent in suspend and hibernation since the boot. */
static inline uint64_t clock_slept_ns(void) {
    uint64_t awake_ns = clock_now_ns();
    return clock_read_ns(CLOCK_BOOTTIME) - awake_ns;
}

/* Wall time minus monotonic time. It changes only when the clock is stepped or after a suspend. */
static inline int64_t clock_wall_offset_ns(void) {
    return (int64_t)(clock_wall_ns() - clock_now_ns());
}
