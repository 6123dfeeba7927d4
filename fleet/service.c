#include "common/base/text.h"
#include "fleet/sink.h"

/* The parts that Kubernetes generates are digits, or use an alphabet without vowels. */
static bool is_generated(const char *part, size_t length) {
    return strspn(part, "0123456789") >= length ||
           (length >= 5 && strspn(part, "bcdfghjklmnpqrstvwxz2456789") >= length);
}

/* "web-7d4b9c8f6d-x2x5k" and "db-0" are replicas of "web" and "db". */
static void put_workload(Buffer *out, const char *pod) {
    size_t length = strlen(pod);
    for (size_t parts = 0; parts < 2; parts++) {
        const char *dash = memrchr(pod, '-', length);
        if (!dash || dash == pod || !is_generated(dash + 1, pod + length - dash - 1))
            break;
        length = dash - pod;
    }
    buffer_append(out, pod, length);
}

/* Instances and scopes are numbered, and a name for each would swamp the store. */
static void put_unit(Buffer *out, const char *unit) {
    const char *dot = strrchr(unit, '.');
    size_t length = MIN(strcspn(unit, "@"), dot ? (size_t)(dot - unit) : strlen(unit));
    if (text_ends_with(unit, ".scope")) {
        const char *dash = memrchr(unit, '-', length);
        if (dash && dash > unit && strpbrk(dash, "0123456789"))
            length = dash - unit;
    }
    buffer_append(out, unit, length);
}

const char *service_name(const Profile *profile, TaskId task, Buffer *out) {
    const char *pod = profile_task_text(profile, task, TASK_POD);
    const char *container = profile_task_text(profile, task, TASK_CONTAINER);
    const char *process = profile_task_text(profile, task, TASK_PROCESS);
    buffer_clear(out);
    put_workload(out, pod);
    if (*pod && *container)
        buffer_puts(out, "/");
    buffer_puts(out, container);
    if (!out->size)
        put_unit(out, profile_task_text(profile, task, TASK_UNIT));
    /* Kernel threads have names such as "kworker/3:1". */
    if (!out->size)
        buffer_append(out, process, strcspn(process, "/"));
    if (!out->size)
        buffer_puts(out, "unknown");
    return buffer_string(out);
}
