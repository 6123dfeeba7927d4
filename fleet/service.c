#include "common/base/text.h"
#include "fleet/sink.h"

#define DIGITS "0123456789"
#define GENERATED "bcdfghjklmnpqrstvwxz2456789" /* Kubernetes' alphabet, which has no vowels */

/* The length without the last part, if that has so many of these characters. */
static size_t without_part(const char *name, size_t length, const char *alphabet, size_t least,
                           size_t most) {
    const char *dash = memrchr(name, '-', length);
    size_t size = dash && dash > name ? (size_t)(name + length - dash - 1) : 0;
    return size >= least && size <= most && strspn(dash + 1, alphabet) >= size
               ? (size_t)(dash - name)
               : length;
}

/* A static pod ends with its node's name, which may lack the host's domain. */
static size_t without_node(const char *pod, const char *host) {
    for (const char *dash = strchr(pod, '-'); dash; dash = strchr(dash + 1, '-')) {
        size_t length = strcspn(dash + 1, ".");
        if (length && length == strcspn(host, ".") && strncasecmp(dash + 1, host, length) == 0)
            return dash - pod;
    }
    return strlen(pod);
}

/* "web-7d4b9c8f6d-x2x5k", "web-29001440-x2x5k", "web-x2x5k" and "web-0" are replicas of "web". */
static size_t workload_length(const char *pod, const char *host) {
    size_t whole = strlen(pod), length = without_node(pod, host);
    if (length < whole)
        return length;
    length = without_part(pod, whole, GENERATED, 5, 5);
    if (length == whole)
        return without_part(pod, whole, DIGITS, 1, SIZE_MAX);
    return MIN(without_part(pod, length, GENERATED, 6, 10),
               without_part(pod, length, DIGITS, 1, SIZE_MAX));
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
    buffer_append(out, pod, workload_length(pod, profile_task_text(profile, task, TASK_HOST)));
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
