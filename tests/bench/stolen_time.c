/* stolen_time SECONDS [bare]: spins on a stack of typical size, and prints the median of the pauses
 * that come once a millisecond, in nanoseconds. They are the samples that are taken of it. With
 * "bare" it takes them itself, without a stack. */
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/base/clock.h"
#include "common/base/memory.h"

#define PERIOD_NS (NS_PER_SEC / 999)
#define PAUSE_MIN_NS 500
#define JITTER_NS 300
#define PAUSES_MAX 200000
#define STACK_BYTES (6 * KIB)

static struct { uint64_t start_ns, length_ns; } pauses[PAUSES_MAX];
static uint64_t lengths[PAUSES_MAX];

static bool sample_self(void) {
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = PERIOD_NS,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
    };
    int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    return fd >= 0 && mmap(NULL, MIB + getpagesize(), PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED;
}

static size_t __attribute__((noinline)) spin(uint64_t duration_ns) {
    volatile char stack[STACK_BYTES];
    for (size_t i = 0; i < sizeof stack; i++)
        stack[i] = 0;
    size_t count = 0;
    uint64_t last_ns = clock_now_ns(), end_ns = last_ns + duration_ns;
    for (uint64_t now_ns; (now_ns = clock_now_ns()) < end_ns; last_ns = now_ns) {
        if (now_ns - last_ns > PAUSE_MIN_NS && count < PAUSES_MAX) {
            pauses[count].start_ns = last_ns;
            pauses[count++].length_ns = now_ns - last_ns;
        }
    }
    return count;
}

/* The scheduler's tick has another period, if only just. */
static bool follows_a_sample(size_t i) {
    for (size_t earlier = i; earlier-- > 0 && i - earlier < 8;)
        if (pauses[i].start_ns - pauses[earlier].start_ns - (PERIOD_NS - JITTER_NS) <
            2ULL * JITTER_NS)
            return true;
    return false;
}

static int compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    if (argc < 2 || (argc > 2 && !sample_self()))
        return 1;
    size_t count = spin((uint64_t)(strtod(argv[1], NULL) * NS_PER_SEC)), samples = 0;
    for (size_t i = 0; i < count; i++)
        if (follows_a_sample(i))
            lengths[samples++] = pauses[i].length_ns;
    qsort(lengths, samples, sizeof *lengths, compare);
    printf("%ju\n", (uintmax_t)lengths[samples / 2]);
    return samples == 0;
}
