/* Each slice becomes one request, with a pprof profile for each service in it. */
#include <ctype.h>
#include <xxhash.h>

#include "common/base/cursor.h"
#include "common/base/text.h"
#include "common/export/pprof.h"
#include "common/profile/waits.h"
#include "common/protocol/json.h"
#include "common/query/aggregate.h"
#include "fleet/pyroscope_series.h"

#define PUSH_PATH "/push.v1.PusherService/Push"

/* Under the server's default limits. */
#define PROFILE_SAMPLES_MAX 15000
#define REQUEST_BYTES_MAX MIB   /* unpacked: half of a tenant's burst, */
#define BYTES_PER_SEC (2 * MIB) /* and half of its rate */
#define LABEL_BYTES_MAX 500     /* which may be four times as many once they are escaped */
#define LABELS_MAX 30

typedef struct PyroscopeSink {
    Sink sink;
    Aggregator *aggregator;
    Window slice; /* of what it holds */
    Buffer request;
    uint64_t request_samples, request_bytes;
    uint64_t paid_ns; /* when, at the allowed rate, all that was posted would have gone */
    /* A query keeps one of the profiles that have the same labels and millisecond. So the parts of
     * a slice are each a millisecond later, and these are the times that they have taken. */
    Window stamps;
} PyroscopeSink;

/* It names the oldest time that it takes, so that a backlog need not be sent to be refused. */
static void learn_window(Sink *sink) {
    static const char sign[] = "the ingestion window starts at ";
    const char *time = strstr(buffer_string(&sink->http->reply), sign);
    struct tm tm = {0};
    time = time ? strptime(time + strlen(sign), "%F %T", &tm) : NULL;
    if (time && text_after(time + strspn(time, ".0123456789"), " +0000"))
        sink->oldest_ns = MIN((uint64_t)timegm(&tm) * NS_PER_SEC, clock_wall_ns());
}

static void keep_pace(PyroscopeSink *s) {
    uint64_t now_ns = clock_now_ns(), burst_ns = REQUEST_BYTES_MAX * NS_PER_SEC / BYTES_PER_SEC;
    s->paid_ns = MAX(s->paid_ns, now_ns) + s->request_bytes * NS_PER_SEC / BYTES_PER_SEC;
    if (s->paid_ns > now_ns + burst_ns)
        usleep((s->paid_ns - now_ns - burst_ns) / NS_PER_US);
}

static int post(PyroscopeSink *s) {
    if (!s->request.size && !s->request.failed)
        return 0;
    keep_pace(s);
    buffer_puts(&s->request, "]}");
    Problem problem;
    HttpRequest request = {PUSH_PATH, .content_type = "application/json", .body = &s->request};
    int r = http_post(s->sink.http, &request, &problem);
    if (r < 0 && r != HTTP_REFUSED)
        return log_error(r, "%s", problem.text);
    if (r < 0) {
        s->sink.refusal = problem;
        learn_window(&s->sink);
    }
    *(r < 0 ? &s->sink.refused : &s->sink.sent) += s->request_samples;
    s->request_samples = s->request_bytes = 0;
    buffer_clear(&s->request);
    return 0;
}

typedef struct LabelList {
    Buffer *out;
    char names[LABELS_MAX][128];
    size_t count;
} LabelList;

/* The server refuses a name that is repeated or has other characters. */
static void put_label(LabelList *l, const char *name, size_t name_length, const char *value,
                      size_t value_length) {
    if (!name_length || !value_length || l->count == LABELS_MAX)
        return;
    char *legal = l->names[l->count], cut[LABEL_BYTES_MAX + 1];
    snprintf(legal, sizeof *l->names, "%s%.*s", isdigit((uint8_t)*name) ? "_" : "",
             (int)name_length, name);
    for (char *p = legal; *p; p++)
        *p = isascii(*p) && isalnum((uint8_t)*p) ? *p : '_';
    for (size_t i = 0; i < l->count; i++)
        if (text_equal(l->names[i], legal))
            return;
    snprintf(cut, sizeof cut, "%.*s", (int)value_length, value);
    buffer_printf(l->out, "%s{\"name\":\"%s\",\"value\":", l->count++ ? "," : "", legal);
    json_quote_name(l->out, cut);
    buffer_puts(l->out, "}");
}

static void put_text_label(LabelList *l, const char *name, const char *value) {
    put_label(l, name, strlen(name), value, strlen(value));
}

static void put_labels(Buffer *out, const Profile *p, const Series *series) {
    char kind[128] = "process_cpu";
    if (!event_is_cpu_time(p, series->event))
        snprintf(kind, sizeof kind, "perfd_%s",
                 event_is_stored_waits(p, series->event)
                     ? OFF_CPU_EVENT
                     : profile_string(p, profile_event(p, series->event)->name));
    for (char *c = kind; *c; c++)
        *c = isascii(*c) && isalnum((uint8_t)*c) ? *c : '_';

    LabelList list = {.out = out};
    put_text_label(&list, "__name__", kind);
    put_text_label(&list, "service_name", profile_string(p, series->service));
    for (size_t i = 0; i < ARRAY_SIZE(series_texts); i++) {
        const char *text = profile_string(p, series->texts[i]);
        if (series_texts[i] != TASK_LABELS) {
            put_text_label(&list, task_text_names[series_texts[i]], text);
            continue;
        }
        for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
            const char *value = text + strcspn(text, "=\n");
            put_label(&list, text, value - text, value + 1, end - MIN(value + 1, end));
        }
    }
}

/* A UUID that is made from the profile, so that a repeat has the same. */
static void put_id(Buffer *out, const Buffer *pprof, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(pprof->data, pprof->size, seed);
    char hex[33];
    text_hex(hex, &hash, sizeof hash);
    buffer_printf(out, "%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 13, hex + 17, hex + 20);
}

/* gzip ends with it. */
static uint32_t unpacked_size(const Buffer *gzip) {
    Cursor c = cursor_make(gzip->data, gzip->size);
    cursor_seek(&c, gzip->size - 4);
    return cursor_u32(&c);
}

static int put_profile(PyroscopeSink *s, const Series *series, PprofInput input,
                       uint64_t *stamp_ns) {
    AUTO(buffer_done) Buffer pprof = {0};
    input.window = (Window){*stamp_ns, *stamp_ns + window_length_ns(s->slice)};
    int r = input.sum_count <= PROFILE_SAMPLES_MAX ? pprof_encode(&input, &pprof) : 0;
    if (r < 0)
        return log_errno(r, "Cannot encode a profile");
    uint64_t bytes = pprof.size ? unpacked_size(&pprof) : UINT32_MAX;
    if (bytes > REQUEST_BYTES_MAX && input.sum_count == 1) {
        s->sink.refused += input.sums->count;
        problem_set(&s->sink.refusal, -E2BIG, "The names of one stack took over 1 MiB.");
        return 0;
    }
    if (bytes > REQUEST_BYTES_MAX) {
        buffer_done(&pprof);
        PprofInput rest = input;
        input.sum_count /= 2;
        rest.sums += input.sum_count;
        rest.sum_count -= input.sum_count;
        r = put_profile(s, series, input, stamp_ns);
        return r < 0 ? r : put_profile(s, series, rest, stamp_ns);
    }
    if (s->request_bytes + bytes > REQUEST_BYTES_MAX && (r = post(s)) < 0)
        return r;
    s->request_bytes += bytes;
    *stamp_ns += NS_PER_MS;
    s->stamps.until = MAX(s->stamps.until, *stamp_ns);

    Buffer *out = &s->request;
    buffer_puts(out, out->size ? ",{\"labels\":[" : "{\"series\":[{\"labels\":[");
    size_t labels_start = out->size;
    put_labels(out, input.profile, series);
    uint64_t seed =
        out->failed ? 0 : XXH3_64bits(out->data + labels_start, out->size - labels_start);
    buffer_puts(out, "],\"samples\":[{\"ID\":\"");
    put_id(out, &pprof, seed);
    buffer_puts(out, "\",\"rawProfile\":\"");
    text_base64(out, pprof.data, pprof.size);
    buffer_puts(out, "\"}]}");
    for (size_t i = 0; i < input.sum_count; i++)
        s->request_samples += input.sums[i].count;
    return 0;
}

static int flush(Sink *sink) {
    PyroscopeSink *s = (PyroscopeSink *)sink;
    AUTO(result_done) Result result = {0};
    AUTO(table_done) Table all = TABLE_OF(Series);
    if (aggregator_take(s->aggregator, &result) < 0 || series_assign(sink, &result, &all) < 0)
        return log_errno(-ENOMEM, "Cannot sum up a slice");

    if (!window_meets(s->stamps, (Window){s->slice.since, s->slice.since + 1}))
        s->stamps = (Window){s->slice.since, s->slice.since};
    uint64_t first_ns = s->stamps.until;
    const Sum *sums = (const Sum *)result.sums.rows;
    int r = 0;
    for (size_t start = 0, end = 0; r >= 0 && start < result.sums.count; start = end) {
        while (end < result.sums.count && sums[end].cpu == sums[start].cpu)
            end++;
        const Series *series = table_row(&all, sums[start].cpu);
        r = put_profile(s, series,
                        (PprofInput){result.profile, sums + start, end - start, s->slice,
                                     series->event, .only_column = true, .is_brief = true},
                        &(uint64_t){first_ns});
    }
    s->slice = WINDOW_NONE;
    return r < 0 ? r : post(s);
}

static Window extent_of(const ChunkInfo *info) {
    return (Window){MIN(info->start_wall_ns, info->first_wall_ns),
                    MAX(info->end_wall_ns, info->last_wall_ns + 1)};
}

static bool is_full(const Sink *sink, const ChunkInfo *next) {
    const PyroscopeSink *s = (const PyroscopeSink *)sink;
    return window_length_ns(window_hull(s->slice, extent_of(next))) > FLEET_SLICE_NS ||
           aggregator_size(s->aggregator) >= PROFILE_SAMPLES_MAX;
}

/* In pieces, since the sums of a large machine's chunk could take too much memory. */
static int add_window(PyroscopeSink *s, const Delivery *d, Window window) {
    size_t done = 0;
    do {
        int r = done && aggregator_size(s->aggregator) >= PROFILE_SAMPLES_MAX ? flush(&s->sink) : 0;
        if (r < 0)
            return r;
        Batch piece = *d->batch;
        piece.sample_count = MIN(piece.sample_count - done, PROFILE_SAMPLES_MAX);
        piece.samples = done ? piece.samples + done : piece.samples;
        done += piece.sample_count;
        s->slice = window_hull(s->slice, window);
        r = aggregator_add(s->aggregator,
                           &(Chunk){.origin = d->origin, d->profile, &piece, window});
        if (r < 0)
            return log_errno(r, "Cannot sum up a chunk");
    } while (done < d->batch->sample_count);
    return 0;
}

static uint64_t first_sample_from(const Batch *batch, uint64_t wall_ns) {
    uint64_t first_ns = UINT64_MAX;
    for (size_t i = 0; i < batch->sample_count; i++)
        if (batch->samples[i].time_ns + batch->wall_offset_ns >= wall_ns)
            first_ns = MIN(first_ns, batch->samples[i].time_ns + batch->wall_offset_ns);
    return first_ns;
}

static int add(Sink *sink, const Delivery *d) {
    PyroscopeSink *s = (PyroscopeSink *)sink;
    Window rest = extent_of(&d->info);
    /* A capture or an import can have chunks that are longer than a slice. */
    while (window_length_ns(rest) > FLEET_SLICE_NS) {
        int r = add_window(s, d, (Window){rest.since, rest.since + FLEET_SLICE_NS});
        if (r >= 0)
            r = flush(sink);
        if (r < 0)
            return r;
        rest.since = first_sample_from(d->batch, rest.since + FLEET_SLICE_NS);
    }
    return window_length_ns(rest) ? add_window(s, d, rest) : 0;
}

static void release(Sink *sink) {
    PyroscopeSink *s = (PyroscopeSink *)sink;
    aggregator_free(s->aggregator);
    buffer_done(&s->request);
    free(s);
}

int pyroscope_sink_new(Http *http, Sink **ret) {
    Query query = {.window = {0, INT64_MAX},
                   .detail = DETAIL_STACKS | DETAIL_PROCESS | DETAIL_CGROUP | DETAIL_HOST,
                   .takes_stored_waits = true,
                   .slice_limit = 1};
    AUTO_FREE PyroscopeSink *s = calloc(1, sizeof *s);
    if (!s || aggregator_new(&query, &s->aggregator) < 0)
        return log_errno(-ENOMEM, "Cannot start a push");
    s->sink = (Sink){is_full, add, flush, release, .http = http};
    s->slice = WINDOW_NONE;
    *ret = &TAKE(s)->sink;
    return 0;
}
