/* Writes the snapshot that standard input describes to standard output, for tests that need known
 * samples at known times. tests/e2e/history.py makes the description, and documents it. */
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/profile/snapshot.h"
#include "common/protocol/interface.h"

static Profile *profile;

static void must(int result) {
    if (result < 0)
        exit(log_errno(result, "Cannot write the snapshot") < 0);
}

static StringId text_of(json_object *json, const char *key) {
    AUTO(buffer_done) Buffer scratch = {0};
    StringId id = 0;
    must(profile_intern_string(profile, json_get_name(json, key, &scratch), &id));
    return id;
}

static unsigned index_of(json_object *json, const char *key, const char *const *names,
                         size_t count) {
    for (unsigned i = 0; i < count; i++)
        if (strcmp(names[i], json_get_string(json, key)) == 0)
            return i;
    return 0;
}

static StackId stack_of(json_object *sample) {
    StackId stack = index_of(sample, "end", stack_end_names, STACK_END_COUNT);
    json_object *frames = json_get(sample, "frames");
    for (size_t i = 0; i < json_length(frames); i++) {
        json_object *json = json_object_array_get_idx(frames, i);
        ProfileObject object = {.path = text_of(json, "object"),
                                .build_id = text_of(json, "build_id")};
        if (json_get_uint(json, "shift"))
            object.segments[object.segment_count++] =
                (Segment){0, json_get_uint(json, "shift"), UINT32_MAX};
        ProfileFunction function = {.start = json_get_uint(json, "start"),
                                    .file = text_of(json, "file"),
                                    .name = text_of(json, "name"),
                                    .kind =
                                        index_of(json, "kind", frame_kind_names, FRAME_KIND_COUNT)};
        ProfileFrame frame = {.offset = function.start + json_get_uint(json, "offset"),
                              .line = json_get_uint(json, "line")};
        FrameId id = 0;
        must(profile_intern_object(profile, &object, &function.object));
        must(profile_intern_function(profile, &function, &frame.function));
        must(profile_intern_frame(profile, &frame, &id));
        must(profile_intern_node(profile, stack, id, &stack));
    }
    return stack;
}

static EventId event_of(json_object *sample, uint64_t *values) {
    json_object *columns = json_get(sample, "values");
    ProfileEvent event = {.name = text_of(sample, "event"), .column_count = json_length(columns)};
    for (size_t i = 0; i < event.column_count; i++) {
        json_object *json = json_object_array_get_idx(columns, i);
        event.columns[i] = (ValueColumn){
            text_of(json, "name"), index_of(json, "unit", value_unit_names, VALUE_UNIT_COUNT)};
        values[i] = json_get_uint(json, "value");
    }
    EventId id = 0;
    must(profile_intern_event(profile, &event, &id));
    return id;
}

static void add_samples(Batch *batch, json_object *json) {
    ProfileTask task = {.pid = json_get_uint(json, "pid"), .tid = json_get_uint(json, "tid")};
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        task.text[i] = text_of(json, task_text_names[i]);
    Sample sample = {.stack = stack_of(json),
                     .cpu = json_get_uint(json, "cpu"),
                     .count = json_get_uint(json, "count")};
    sample.event = event_of(json, sample.values);
    must(profile_intern_task(profile, &task, &sample.task));
    json_object *times = json_get(json, "times");
    for (size_t i = 0; i < json_length(times); i++) {
        sample.time_ns =
            json_object_get_uint64(json_object_array_get_idx(times, i)) - batch->wall_offset_ns;
        must(batch_add(batch, &sample));
    }
}

static void add_chunk(SnapshotWriter *writer, json_object *json) {
    AUTO(batch_done) Batch batch = {.wall_offset_ns = json_get_uint(json, "wall_offset")};
    batch.start_ns = json_get_uint(json, "since") - batch.wall_offset_ns;
    batch.end_ns = json_get_uint(json, "until") - batch.wall_offset_ns;
    if (json_get_bool(json, "new_segment"))
        must(profile_clear(profile));
    json_object *samples = json_get(json, "samples"), *counters = json_get(json, "counters");
    for (size_t i = 0; i < json_length(samples); i++)
        add_samples(&batch, json_object_array_get_idx(samples, i));
    for (size_t i = 0; i < json_length(counters); i++) {
        json_object *counter = json_object_array_get_idx(counters, i);
        must(batch_count(&batch, index_of(counter, "kind", counter_kind_names, COUNTER_KIND_COUNT),
                         text_of(counter, "subject"), json_get_uint(counter, "value")));
    }
    must(snapshot_writer_add(writer, profile, &batch));
}

int main(void) {
    AUTO(buffer_done) Buffer text = {0};
    AUTO_JSON json_object *json = NULL;
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    Origin origin;
    must(file_read_fd(STDIN_FILENO, GIB, &text));
    must(json_parse(buffer_string(&text), text.size, &json));
    origin_from_json(json, &origin);
    must(profile_new(&profile));
    must(snapshot_writer_new(stdout, &origin, &writer));
    for (size_t i = 0; i < json_length(json_get(json, "chunks")); i++)
        add_chunk(writer, json_object_array_get_idx(json_get(json, "chunks"), i));
    must(snapshot_writer_finish(writer));
    profile_free(profile);
    return 0;
}
