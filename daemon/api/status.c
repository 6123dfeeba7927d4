#include "daemon/api/status.h"

#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/protocol/interface.h"
#include "daemon/capture/captures.h"
#include "daemon/control/control.h"
#include "daemon/trigger/triggers.h"

#define BINARIES_MAX 100

static json_object *add_section(json_object *parent, const char *key) {
    return json_set(parent, key, json_object_new_object());
}

static void add_sampling(json_object *status, const StatusSources *from) {
    LiveStats live = live_stats(from->live);
    json_object *json = add_section(status, "sampling");
    json_set_name(json, "event", from->config->event);
    uint64_t period_ns = recorder_stats(from->recorder).period_ns;
    uint64_t centihertz = (100 * NS_PER_SEC + period_ns / 2) / MAX(period_ns, 1);
    json_set(json, "frequency_hz", json_object_new_double((double)centihertz / 100));
    json_set_uint(json, "configured_hz", from->config->frequency_hz);
    json_set_uint(json, "cpus", live.cpus);
    json_set_uint(json, "wakeups", live.wakeups);
}

static void add_stack_copy(json_object *status, const StatusSources *from) {
    LiveStats live = live_stats(from->live);
    RecorderStats recorder = recorder_stats(from->recorder);
    const char *reason = recorder.fixed_copy_reason;
    json_object *json = add_section(status, "stack_copy");
    json_set_name(json, "path", reason ? "fixed" : "live");
    json_set_name(json, "reason", reason ? reason : "The BPF program is loaded");
    json_set_uint(json, "max_bytes",
                  reason ? from->config->stack_bytes : config_live_stack_bytes(from->config));
    json_set_uint(json, "lanes", 0);
    json_set_uint(json, "live_samples", live.live_copies);
    json_set_uint(json, "fixed_samples", live.fixed_copies);
}

static void add_samples(json_object *status, const StatusSources *from, const StoreStats *store) {
    json_object *json = add_section(status, "samples"), *counters = add_section(status, "counters");
    uint64_t lost = 0;
    for (CounterKind kind = 0; kind < COUNTER_KIND_COUNT; kind++) {
        json_set_uint(counters, counter_kind_names[kind], store->counters[kind]);
        lost += counter_is_lost_samples(kind) ? store->counters[kind] : 0;
    }
    json_set_uint(json, "recorded", store->samples_added);
    json_set_uint(json, "lost", lost);
    json_set_uint(json, "written", store->samples_written);
    json_set_uint(json, "waiting", unwinder_stats(from->unwinder).waiting);
}

static void add_waits(json_object *status, const StatusSources *from) {
    WaitsStats waits = waits_stats(from->waits);
    json_object *json = add_section(status, "waits");
    json_set_name(json, "problem", waits.problem);
    json_set_uint(json, "interval_ns", waits.interval_ns);
    json_set_uint(json, "looks", waits.looks);
    json_set_uint(json, "partial_looks", waits.partial_looks);
    json_set_uint(json, "stacks", waits.stacks);
    json_set_uint(json, "lost", waits.lost);
    json_set_uint(json, "threads", waits.threads);
    json_set_uint(json, "cpu_ns", waits.cpu_ns);
}

static uint64_t count_truncated(const uint64_t ends[STACK_END_COUNT]) {
    uint64_t sum = 0;
    for (StackEnd end = STACK_JOINED + 1; end < STACK_END_COUNT; end++)
        sum += ends[end];
    return sum;
}

static void add_truncated(json_object *json, const uint64_t ends[STACK_END_COUNT]) {
    json_set_uint(json, "truncated", count_truncated(ends));
    json_object *reasons = add_section(json, "reasons");
    for (StackEnd end = STACK_JOINED + 1; end < STACK_END_COUNT; end++)
        if (ends[end])
            json_set_uint(reasons, stack_end_names[end], ends[end]);
}

static void add_stacks(json_object *status, const StatusSources *from, const StreamStats *stream) {
    json_object *json = add_section(status, "stacks");
    json_set_uint(json, "complete", stream->ends[STACK_COMPLETE]);
    json_set_uint(json, "joined", stream->ends[STACK_JOINED]);
    add_truncated(json, stream->ends);
    json_set_uint(json, "hard_frames", unwinder_stats(from->unwinder).libunwind_frames);
}

static int compare_trouble(const void *left, const void *right) {
    const BinaryTrouble *a = *(BinaryTrouble *const *)left, *b = *(BinaryTrouble *const *)right;
    uint64_t of_a = count_truncated(a->cut) + a->nameless;
    uint64_t of_b = count_truncated(b->cut) + b->nameless;
    return of_a == of_b ? strcmp(a->path, b->path) : of_a < of_b ? 1 : -1;
}

static void add_binaries(json_object *status, const StreamStats *stream) {
    json_object *list = json_set(status, "binaries", json_object_new_array());
    AUTO_FREE const BinaryTrouble **worst = calloc(stream->binary_count + 1, sizeof *worst);
    if (!worst)
        return;
    for (size_t i = 0; i < stream->binary_count; i++)
        worst[i] = &stream->binaries[i];
    qsort(worst, stream->binary_count, sizeof *worst, compare_trouble);

    for (size_t i = 0; i < MIN(stream->binary_count, BINARIES_MAX); i++) {
        json_object *json = json_append(list, json_object_new_object());
        json_set_name(json, "path", worst[i]->path);
        json_set_name(json, "problem", worst[i]->problem[0] ? worst[i]->problem : NULL);
        json_set_name(json, "build_id", worst[i]->build_id[0] ? worst[i]->build_id : NULL);
        add_truncated(json, worst[i]->cut);
        json_set_uint(json, "nameless", worst[i]->nameless);
        json_set_uint(json, "nameless_generated", worst[i]->nameless_generated);
        const RuntimeCommand *command = runtime_find_command(worst[i]->path);
        json_set_name(json, "advice", command ? command->advice : NULL);
    }
}

static void add_interpreters(json_object *status, const StatusSources *from) {
    const SeenRuntimes *seen = recorder_stats(from->recorder).runtimes;
    json_set(status, "interpreters", seen_runtimes_of_this_run(seen));
    json_set(status, "recent_interpreters", seen_runtimes_recent(seen));
}

static void add_history(json_object *status, const StatusSources *from, const StoreStats *store) {
    json_object *json = add_section(status, "history");
    json_set_uint(json, "files", store->files);
    json_set_uint(json, "bytes", store->bytes);
    json_set_uint(json, "bytes_written", store->bytes_written);
    json_set_uint(json, "max_bytes", MIN(from->config->max_bytes, INT64_MAX));
    json_set_uint(json, "max_age_ns", MIN(from->config->max_age_ns, INT64_MAX));
    if (store->oldest_wall_ns)
        json_set_uint(json, "oldest_ns", store->oldest_wall_ns);
    json_set_uint(json, "reach_ns", MIN(store->reach_ns, INT64_MAX));
    if (store->held_until_ns)
        json_set_uint(json, "limits_wait_until_ns", store->held_until_ns + clock_wall_offset_ns());
    json_set_name(json, "error", store->error ? strerror(abs(store->error)) : NULL);
}

static void add_tracking(json_object *status, const StatusSources *from, const StoreStats *store) {
    TrackerStats tracker = tracker_stats(from->tracker);
    json_object *json = add_section(status, "tracking");
    json_set_uint(json, "processes", tracker.processes);
    json_set_uint(json, "threads", tracker.threads);
    json_set_uint(json, "files", tracker.files);
    json_set_uint(json, "stacks", store->table_stacks);
}

static uint64_t cpu_time_ns(int who) {
    struct rusage usage = {0};
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NS_PER_SEC +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * NS_PER_US;
}

static uint64_t find_size(const char *proc_status, const char *label) {
    const char *line = strstr(proc_status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

static void add_usage(json_object *status, const StatusSources *from, const StoreStats *store) {
    AUTO(buffer_done) Buffer self = {0};
    file_read(AT_FDCWD, "/proc/self/status", MIB, &self);
    json_object *json = add_section(status, "usage");
    json_set_uint(json, "cpu_ns", cpu_time_ns(RUSAGE_SELF));
    UserWorkersUsage workers = user_workers_usage(from->workers);
    json_set_uint(json, "worker_cpu_ns", cpu_time_ns(RUSAGE_CHILDREN) + workers.running_cpu_ns);
    json_set_uint(json, "user_workers", workers.count);
    json_set_uint(json, "worker_resident_bytes", workers.resident_bytes);
    json_set_uint(json, "resident_bytes", find_size(buffer_string(&self), "\nVmRSS:"));
    json_set_uint(json, "peak_resident_bytes", find_size(buffer_string(&self), "\nVmHWM:"));
    LiveStats live = live_stats(from->live);
    json_set_uint(json, "ring_bytes", live.ring_bytes);
    json_set_uint(json, "bpf_bytes", live.bpf_bytes);
    json_set_uint(json, "kernel_bytes_per_cpu",
                  (live.ring_bytes + live.bpf_bytes) / MAX(live.cpus, 1));
    json_set_uint(json, "table_bytes", store->table_bytes);
    json_set_uint(json, "waiting_bytes", unwinder_stats(from->unwinder).waiting_bytes);
}

static void add_clients(json_object *status, const StatusSources *from) {
    CapturesStats captures = captures_stats(from->captures);
    json_object *json = add_section(status, "captures");
    json_set_uint(json, "active", captures.active);
    json_set_uint(json, "started", captures.started);
    json_set_uint(json, "lost", captures.lost);

    ControlStats control = control_stats(from->control);
    json = add_section(status, "connections");
    json_set_uint(json, "open", control.open);
    json_set_uint(json, "accepted", control.accepted);
    json_set_uint(json, "refused", control.refused);
    json_set_uint(json, "dropped", control.dropped);
}

json_object *status_build(const StatusSources *from) {
    StoreStats store = store_stats(from->store);
    StreamStats stream = recorder_stats(from->recorder).stacks;
    json_object *status = json_object_new_object();
    json_set_name(status, "version", PERFD_VERSION);
    json_set_uint(status, "pid", getpid());
    json_set_uint(status, "uptime_ns", clock_now_ns() - from->started_ns);
    json_set_name(status, "state_directory", from->state_directory);
    json_set(status, "origin", origin_to_json(from->origin));
    add_sampling(status, from);
    add_stack_copy(status, from);
    add_samples(status, from, &store);
    add_waits(status, from);
    add_stacks(status, from, &stream);
    add_binaries(status, &stream);
    add_interpreters(status, from);
    add_history(status, from, &store);
    add_tracking(status, from, &store);
    add_usage(status, from, &store);
    add_clients(status, from);
    json_set(status, "triggers", triggers_status(from->triggers));
    return status;
}
