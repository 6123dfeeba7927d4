#include "daemon/capture/probe.h"

typedef struct Sampler {
    Probe probe;
    const ProbeHost *host;
    Profile *profile; /* what the unwinder names samples in; the capture copies what it selects */
    UnwindStream *unwinding;
    LiveStream *stream;
} Sampler;

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    Sampler *s = userdata;
    s->host->add(s->host->userdata, s->profile, sample, lineage);
    if (profile_bytes(s->profile) > s->host->stages->config->capture_memory_bytes / 4)
        profile_clear(s->profile);
}

static void on_lost(void *userdata) {
    Sampler *s = userdata;
    s->host->count(s->host->userdata, COUNTER_LOST_MEMORY, 1);
}

static void on_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    Sampler *s = userdata;
    (void)record;
    if (probe_wants_process(s->host, sample->pid))
        unwinder_add(s->unwinding, sample);
}

static void on_record(void *userdata, const PerfRecord *record) {
    Sampler *s = userdata;
    probe_count_record(s->host, record);
}

static void sampler_stop(Probe *p, uint64_t end_ns) {
    (void)end_ns;
    live_stream_stop(((Sampler *)p)->stream);
}

static void sampler_free(Probe *p) {
    Sampler *s = (Sampler *)p;
    live_stream_close(s->stream);
    unwinder_stream_free(s->unwinding);
    profile_free(s->profile);
    free(s);
}

static int sampler_open(Sampler *s, Problem *problem) {
    const CapturesSettings *stages = s->host->stages;
    if (profile_new(&s->profile) < 0)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");
    UnwindSink sink = {.profile = s->profile, .userdata = s, .sample = on_unwound, .lost = on_lost};
    if (unwinder_stream_new(stages->unwinder, &sink, &s->unwinding) < 0)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");

    StreamSettings settings = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .frequency_hz = s->host->request->frequency_hz,
        .stack_bytes = stages->config->stack_bytes,
        .kernel_frames = stages->config->kernel_frames,
        .event = &event_type_cpu_clock,
        .sink = {.userdata = s, .sample = on_sample, .record = on_record},
    };
    return live_stream_open(stages->live, &settings, &s->stream, problem);
}

int sampler_new(const ProbeHost *host, Probe **ret, Problem *problem) {
    Sampler *s = malloc(sizeof *s);
    if (!s)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");
    *s = (Sampler){.probe = {.stop = sampler_stop, .free = sampler_free}, .host = host};
    int r = sampler_open(s, problem);
    if (r < 0) {
        sampler_free(&s->probe);
        return r;
    }
    *ret = &s->probe;
    return 0;
}
