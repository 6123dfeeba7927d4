#include "client/verbs/status_prometheus.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/export/push_cursor.h"

/* A name that ends in _total is a counter, and a member that ends in _ns becomes seconds. */
static const struct {
    const char *name, *group, *member, *help;
} metrics[] = {
    {"uptime_seconds", NULL, "uptime_ns", "Time since perfd started."},
    {"sampling_hertz", "sampling", "frequency_hz", "The present rate, lower under overload."},
    {"configured_hertz", "sampling", "configured_hz", "The configured rate."},
    {"sampled_cpus", "sampling", "cpus", "CPUs that are sampled."},
    {"samples_recorded_total", "samples", "recorded", "Samples taken."},
    {"samples_written_total", "samples", "written", "Samples that reached the disk."},
    {"samples_lost_total", "samples", "lost", "Samples dropped, for any reason."},
    {"stacks_complete_total", "stacks", "complete", "Stacks that reach the program's start."},
    {"stacks_joined_total", "stacks", "joined", "Stacks completed from an earlier one."},
    {"stacks_truncated_total", "stacks", "truncated", "Stacks that lack outer frames."},
    {"rate_lowered_total", "counters", "rate_lowered", "Times that perfd lowered its rate."},
    {"throttles_total", "counters", "throttles", "Times that the kernel paused the event."},
    {"unsampled_seconds_total", "counters", "unsampled_ns", "Busy time that no sample stands for."},
    {"history_files", "history", "files", "Snapshots in the state directory."},
    {"history_bytes", "history", "bytes", "Their size."},
    {"history_written_bytes_total", "history", "bytes_written", "Bytes written to snapshots."},
    {"history_reach_seconds", "history", "reach_ns", "How far back the history will reach."},
    {"cpu_seconds_total", "usage", "cpu_ns", "CPU time of perfd."},
    {"worker_cpu_seconds_total", "usage", "worker_cpu_ns", "CPU time of its finished workers."},
    {"resident_bytes", "usage", "resident_bytes", "Resident memory of perfd."},
    {"ring_bytes", "usage", "ring_bytes", "Kernel memory in its rings."},
    {"captures_active", "captures", "active", "Captures that are running."},
};

static void print_metric(FILE *out, const char *name, const char *help, double value) {
    fprintf(out, "# HELP perfd_%s %s\n# TYPE perfd_%s %s\nperfd_%s %.15g\n", name, help, name,
            text_ends_with(name, "_total") ? "counter" : "gauge", name, value);
}

static void print_daemon(FILE *out, json_object *status) {
    for (size_t i = 0; i < ARRAY_SIZE(metrics); i++) {
        json_object *group = metrics[i].group ? json_get(status, metrics[i].group) : status;
        double value = json_object_get_double(json_get(group, metrics[i].member));
        print_metric(out, metrics[i].name, metrics[i].help,
                     text_ends_with(metrics[i].member, "_ns") ? value / NS_PER_SEC : value);
    }
    print_metric(out, "history_failing", "Whether snapshots cannot be written.",
                 *json_get_string(json_get(status, "history"), "error") != '\0');
}

static void print_push(FILE *out, const PushTotals *totals) {
    print_metric(out, "push_sent_samples_total", "Samples that the store accepted.",
                 (double)totals->sent);
    print_metric(out, "push_refused_samples_total", "Samples that the store refused for good.",
                 (double)totals->refused);
    print_metric(out, "push_last_success_timestamp_seconds",
                 "When a push last left nothing to send; 0 if none has.",
                 (double)totals->success_wall_ns / NS_PER_SEC);
    uint64_t now_ns = MAX(clock_wall_ns(), totals->success_wall_ns);
    if (totals->success_wall_ns)
        print_metric(out, "push_age_seconds", "Time since then.",
                     (double)(now_ns - totals->success_wall_ns) / NS_PER_SEC);
}

void status_print_prometheus(FILE *out, json_object *status, const char *cursor) {
    const char *path = cursor ?: PUSH_CURSOR_DEFAULT_PATH;
    PushTotals totals = {0};
    int r = push_cursor_read_totals(path, &totals);
    if (r < 0 && r != -ENOENT)
        log_warning_errno(r, "Cannot read the cursor %s", path);

    print_metric(out, "up", "Whether perfd answered.", status != NULL);
    if (status)
        print_daemon(out, status);
    if (r >= 0 || cursor)
        print_push(out, &totals);
}
