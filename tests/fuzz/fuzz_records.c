/* Reads the input as perf.data, in every way that perfd does, and as the JSON for pack. Whatever
 * can be dumped must pack again. */
#include <sys/mman.h>

#include "client/perfdata/dump.h"
#include "common/base/file.h"
#include "daemon/source/recording.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static FILE *new_file(void) {
    FILE *file = fdopen(memfd_create("fuzz", MFD_CLOEXEC), "w+");
    if (!file)
        abort();
    return file;
}

static void dump_and_pack(int fd, const Anonymizer *anonymizer) {
    AUTO(perf_reader_free_at) PerfReader *reader = NULL;
    AUTO_FCLOSE FILE *json = new_file(), *packed = new_file();
    DumpSettings settings = {.json = true, .anonymizer = anonymizer};
    Problem problem;

    if (perf_reader_new(fd, &reader, &problem) < 0 ||
        perf_dump(reader, &settings, json, &problem) < 0)
        return;
    rewind(json);
    /* Events that disagree on where a record has its ID leave pack no way to tell them apart. */
    if (perf_pack(json, packed, &problem) < 0 && !anonymizer &&
        perf_reader_events(reader)->count <= 1) {
        log_warning("%s", problem.text);
        abort();
    }
}

static void touch_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    uint64_t *sum = userdata;

    (void)record;
    *sum += strlen(sample->event->name);
    for (size_t i = 0; i < sample->user_chain.count; i++)
        *sum += sample->user_chain.addresses[i];
    if (sample->stack.size > 0)
        *sum += sample->stack.data[sample->stack.size - 1];
}

static void touch_record(void *userdata, const PerfRecord *record) {
    if (record->type == PERF_RECORD_COMM)
        *(uint64_t *)userdata += strlen(record->comm.name);
}

static void replay(int fd) {
    AUTO(recording_free_at) Recording *recording = NULL;
    uint64_t sum = 0;
    SourceSink sink = {.userdata = &sum, .sample = touch_sample, .record = touch_record};
    char path[32];

    snprintf(path, sizeof(path), "/dev/fd/%d", fd);
    if (recording_open(path, &recording, NULL) >= 0)
        while (recording_step(recording, &sink, NULL) > 0)
            continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FCLOSE FILE *input = new_file(), *packed = new_file();
    Problem problem;

    if (file_write_all(fileno(input), data, size) < 0)
        abort();
    dump_and_pack(fileno(input), NULL);
    dump_and_pack(fileno(input), &(Anonymizer){.is_md5 = true});
    replay(fileno(input));
    rewind(input);
    perf_pack(input, packed, &problem);
    return 0;
}
