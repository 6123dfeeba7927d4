#include "daemon/record/oom_kills.h"

#include "common/base/pid_namespace.h"
#include "daemon/source/tracefs.h"

#define TRACEPOINT "oom:mark_victim"
#define RING_BYTES (16 * KIB)

typedef enum Field {
    FIELD_CALLER,
    FIELD_VICTIM,
    FIELD_FIRST_SIZE, /* these are in KiB, and older kernels lack them */
    FIELD_COUNT = FIELD_FIRST_SIZE + 3,
} Field;

struct OomKills {
    OomKillFound *found;
    void *userdata;
    LiveStream *stream;
    bool has_host_pids;
    struct {
        size_t offset, size;
    } fields[FIELD_COUNT];
};

/* A line is "\tfield:int pid;\toffset:8;\tsize:4;\tsigned:1;". */
static void find_fields(OomKills *k, const char *format) {
    static const char *const names[FIELD_COUNT] = {"common_pid", "pid", "anon_rss", "file_rss",
                                                   "shmem_rss"};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        char key[32], *end;
        size_t length = snprintf(key, sizeof key, " %s;\toffset:", names[i]);
        const char *at = strstr(format, key);
        if (!at)
            continue;
        k->fields[i].offset = strtoul(at + length, &end, 10);
        k->fields[i].size = MIN(strtoul(end + strcspn(end, "0123456789"), NULL, 10), 8);
    }
}

static uint64_t read_field(const OomKills *k, const PerfSample *sample, Field field) {
    Cursor c = cursor_make(sample->raw, sample->raw_size);
    cursor_take(&c, k->fields[field].offset);
    return cursor_uint(&c, k->fields[field].size);
}

static void on_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    const OomKills *k = userdata;
    uint32_t victim = read_field(k, &record->sample, FIELD_VICTIM);
    /* The fields have the machine's PIDs, and the sample those of perfd's namespace. */
    bool is_caller = victim == read_field(k, &record->sample, FIELD_CALLER);
    uint64_t bytes = 0;
    for (Field field = FIELD_FIRST_SIZE; field < FIELD_COUNT; field++)
        bytes += read_field(k, &record->sample, field) * KIB;
    if (is_caller || k->has_host_pids)
        k->found(k->userdata, is_caller ? sample->tid : victim, bytes, sample->time_ns);
}

int oom_kills_new(Live *live, OomKillFound *found, void *userdata, OomKills **ret,
                  Problem *problem) {
    AUTO_CLOSE int tracefs = tracefs_open(problem);
    if (tracefs < 0)
        return tracefs;
    AUTO_FREE OomKills *k = calloc(1, sizeof *k);
    AUTO(buffer_done) Buffer format = {0};
    StreamSettings settings = {.type = PERF_TYPE_TRACEPOINT,
                               .period = 1,
                               .with_raw = true,
                               .ring_bytes = RING_BYTES,
                               .sink = {.userdata = k, .sample = on_sample}};
    int r = k ? tracefs_read_id(tracefs, TRACEPOINT, &settings.config) : -ENOMEM;
    if (r >= 0)
        r = tracefs_read(tracefs, TRACEPOINT, "format", &format);
    if (r < 0)
        return problem_set(problem, r, "Cannot read the tracepoint " TRACEPOINT ": %s",
                           strerror(-r));
    *k = (OomKills){found, userdata, .has_host_pids = pid_namespace_own() == 0};
    find_fields(k, buffer_string(&format));
    r = live_stream_open(live, &settings, &k->stream, problem);
    if (r >= 0)
        *ret = TAKE(k);
    return r;
}

void oom_kills_free(OomKills *k) {
    if (k)
        live_stream_close(k->stream);
    free(k);
}
