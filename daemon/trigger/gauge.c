#include "daemon/trigger/gauge.h"

#include "common/base/clock.h"
#include "common/base/file.h"

void gauge_add(Gauge *g, uint64_t time_ns, uint64_t total_ns) {
    if (g->count > 0 && total_ns < g->readings[(g->count - 1) % GAUGE_READINGS_MAX].total_ns)
        g->count = 0;
    size_t slot = g->count++ % GAUGE_READINGS_MAX;
    g->readings[slot].time_ns = time_ns;
    g->readings[slot].total_ns = total_ns;
}

double gauge_percent(const Gauge *g, uint64_t span_ns) {
    size_t last = (g->count - 1) % GAUGE_READINGS_MAX;
    for (uint64_t age = 1; age < MIN(g->count, GAUGE_READINGS_MAX); age++) {
        size_t first = (g->count - 1 - age) % GAUGE_READINGS_MAX;
        uint64_t elapsed_ns = g->readings[last].time_ns - g->readings[first].time_ns;
        if (elapsed_ns + GAUGE_INTERVAL_NS / 2 >= span_ns)
            return 100.0 * (double)(g->readings[last].total_ns - g->readings[first].total_ns) /
                   (double)MAX(elapsed_ns, 1);
    }
    return -1;
}

/* The first line of /proc/stat: user, nice, system, idle, iowait, irq, softirq. */
static int parse_machine_use(const char *text, uint64_t *ret_ns) {
    uint64_t ticks = 0;
    char *rest = (char *)text + strcspn(text, " ");
    for (unsigned field = 0; field < 7; field++) {
        uint64_t value = strtoull(rest, &rest, 10);
        ticks += field == 3 || field == 4 ? 0 : value;
    }
    *ret_ns = ticks * (NS_PER_SEC / sysconf(_SC_CLK_TCK));
    return 0;
}

int gauge_read_total(TriggerCondition condition, const char *directory, uint64_t *ret_ns) {
    static const struct {
        const char *of_machine, *of_cgroup, *label;
    } files[TRIGGER_CONDITION_COUNT] = {
        [TRIGGER_CPU_PRESSURE] = {"pressure/cpu", "cpu.pressure", "total="},
        [TRIGGER_MEMORY_PRESSURE] = {"pressure/memory", "memory.pressure", "total="},
        [TRIGGER_IO_PRESSURE] = {"pressure/io", "io.pressure", "total="},
        [TRIGGER_CPU_USE] = {"stat", "cpu.stat", "usage_usec "},
    };
    if (!files[condition].label)
        return -EINVAL;
    char path[PATH_MAX], text[512];
    snprintf(path, sizeof path, "%s/%s", directory ? directory : "/proc",
             directory ? files[condition].of_cgroup : files[condition].of_machine);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    if (size < 0)
        return -errno;
    text[size] = '\0';
    if (!directory && condition == TRIGGER_CPU_USE)
        return parse_machine_use(text, ret_ns);

    /* Of pressure, the first line is "some". */
    const char *label = strstr(text, files[condition].label);
    if (!label)
        return -EBADMSG;
    *ret_ns = strtoull(label + strlen(files[condition].label), NULL, 10) * NS_PER_US;
    return 0;
}
