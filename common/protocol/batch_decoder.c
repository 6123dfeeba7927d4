#include "common/base/text.h"
#include "common/protocol/batch_json.h"

/* Like a cursor's, its error stays set, so a row is read whole and checked once. */
typedef struct Reading {
    BatchDecoder *decoder;
    Profile *profile;
    int error;
} Reading;

void batch_decoder_done(BatchDecoder *d) {
    for (size_t i = 0; i < SECTION_SAMPLES; i++)
        free(d->rows[i].ids);
    buffer_done(&d->scratch);
    *d = (BatchDecoder){0};
}

static void note(Reading *in, int result) {
    if (result < 0 && in->error == 0)
        in->error = result;
}

static StringId get_string(Reading *in, json_object *row, const char *key) {
    StringId id = 0;
    const char *name = json_get_name(row, key, &in->decoder->scratch);
    note(in, profile_intern_string(in->profile, name, &id));
    return id;
}

static uint64_t get_hex(json_object *row, const char *key) {
    return strtoull(json_get_string(row, key), NULL, 16);
}

static uint32_t get_known(json_object *row, const char *key) {
    return json_get(row, key) ? json_get_uint(row, key) : PROFILE_UNKNOWN_ID;
}

static uint32_t get_id(Reading *in, json_object *row, const char *key, BatchSection section) {
    uint64_t index = json_get_uint(row, key) - 1;
    if (index < in->decoder->rows[section].count)
        return in->decoder->rows[section].ids[index];
    note(in, -EBADMSG);
    return 0;
}

static uint32_t get_choice(Reading *in, json_object *row, const char *key, const char *const *names,
                           uint32_t count) {
    const char *name = json_get_string(row, key);
    for (uint32_t i = 0; i < count; i++)
        if (text_equal(names[i], name))
            return i;
    note(in, -EBADMSG);
    return 0;
}

/* A node, or where the row names none, the root of its end. */
static StackId get_stack(Reading *in, json_object *row, const char *key) {
    return json_get(row, key) ? get_id(in, row, key, SECTION_NODES)
                              : get_choice(in, row, "end", stack_end_names, STACK_END_COUNT);
}

static uint32_t intern(Reading *in, Table *table, const void *row) {
    uint32_t id = 0;
    if (in->error == 0)
        note(in, table_intern(table, row, &id));
    return id;
}

static uint32_t read_event(Reading *in, json_object *row) {
    json_object *columns = json_get(row, "columns");
    ProfileEvent event = {
        .name = get_string(in, row, "name"),
        .column_count = MIN(json_length(columns), PROFILE_VALUES_MAX),
    };
    if (event.column_count == 0 || in->profile->events.count > UINT16_MAX)
        note(in, -EBADMSG);
    for (size_t i = 0; i < event.column_count; i++) {
        json_object *column = json_object_array_get_idx(columns, i);
        event.columns[i].name = get_string(in, column, "name");
        event.columns[i].unit = get_choice(in, column, "unit", value_unit_names, VALUE_UNIT_COUNT);
    }
    return intern(in, &in->profile->events, &event);
}

static uint32_t read_object(Reading *in, json_object *row) {
    json_object *segments = json_get(row, "segments");
    ProfileObject object = {
        .path = get_string(in, row, "path"),
        .build_id = get_string(in, row, "build_id"),
        .segment_count = MIN(json_length(segments), PROFILE_SEGMENTS_MAX),
    };
    for (size_t i = 0; i < object.segment_count; i++) {
        json_object *s = json_object_array_get_idx(segments, i);
        object.segments[i] =
            (Segment){get_hex(s, "offset"), get_hex(s, "address"), get_hex(s, "size")};
    }
    return intern(in, &in->profile->objects, &object);
}

static uint32_t read_frame(Reading *in, json_object *row) {
    ProfileFunction function = {
        .start = get_hex(row, "start"),
        .object = json_get(row, "object") ? get_id(in, row, "object", SECTION_OBJECTS) : 0,
        .name = get_string(in, row, "function"),
        .file = get_string(in, row, "file"),
        .kind = get_choice(in, row, "kind", frame_kind_names, FRAME_KIND_COUNT),
    };
    ProfileFrame frame = {
        .offset = get_hex(row, "offset"),
        .function = intern(in, &in->profile->functions, &function),
        .line = json_get_uint(row, "line"),
    };
    return intern(in, &in->profile->frames, &frame);
}

static uint32_t read_node(Reading *in, json_object *row) {
    ProfileNode node = {get_stack(in, row, "parent"), get_id(in, row, "frame", SECTION_FRAMES)};
    return intern(in, &in->profile->nodes, &node);
}

static uint32_t read_task(Reading *in, json_object *row) {
    ProfileTask task = {
        .pid = get_known(row, "pid"),
        .tid = get_known(row, "tid"),
        .parent_pid = get_known(row, "parent_pid"),
        .uid = get_known(row, "uid"),
    };
    for (TaskText which = 0; which < TASK_TEXT_COUNT; which++)
        task.text[which] = get_string(in, row, task_member_name(which));
    return intern(in, &in->profile->tasks, &task);
}

static void add_row(Reading *in, BatchSection section, json_object *row) {
    static uint32_t (*const readers[SECTION_SAMPLES])(Reading *, json_object *) = {
        read_event, read_object, read_frame, read_node, read_task,
    };
    __auto_type known = &in->decoder->rows[section];
    if (json_get_uint(row, "id") != known->count + 1)
        note(in, -EBADMSG);
    uint32_t id = readers[section](in, row);
    note(in, ARRAY_RESERVE(known->ids, known->capacity, known->count + 1));
    if (in->error == 0)
        known->ids[known->count++] = id;
}

static void add_sample(Reading *in, json_object *row, Batch *batch) {
    Sample sample = {
        .time_ns = json_get_uint(row, "time_ns") - batch->wall_offset_ns,
        .task = get_id(in, row, "task", SECTION_TASKS),
        .stack = get_stack(in, row, "stack"),
        .cpu = MIN(get_known(row, "cpu"), SAMPLE_NO_CPU),
        .event = get_id(in, row, "event", SECTION_EVENTS),
        .count = json_get_uint(row, "count"),
    };
    json_object *values = json_get(row, "values");
    for (size_t i = 0; i < MIN(json_length(values), PROFILE_VALUES_MAX); i++)
        sample.values[i] = json_object_get_uint64(json_object_array_get_idx(values, i));
    if (in->error == 0)
        note(in, batch_add(batch, &sample));
}

static void add_counter(Reading *in, json_object *row, Batch *batch) {
    CounterKind kind = get_choice(in, row, "name", counter_kind_names, COUNTER_KIND_COUNT);
    StringId subject = get_string(in, row, "subject");
    if (in->error == 0)
        note(in, batch_count(batch, kind, subject, json_get_uint(row, "value")));
}

int batch_decoder_add(BatchDecoder *d, json_object *reply, Profile *profile, Batch *batch) {
    Reading in = {.decoder = d, .profile = profile};
    batch_clear(batch);
    batch->wall_offset_ns = json_object_get_int64(json_get(reply, "wall_offset_ns"));
    batch->start_ns = json_get_uint(reply, "start_ns") - batch->wall_offset_ns;
    batch->end_ns = json_get_uint(reply, "end_ns") - batch->wall_offset_ns;

    for (BatchSection section = 0; section < SECTION_COUNT; section++) {
        json_object *rows = json_get(reply, batch_section_names[section]);
        for (size_t i = 0; in.error == 0 && i < json_length(rows); i++) {
            json_object *row = json_object_array_get_idx(rows, i);
            if (section == SECTION_SAMPLES)
                add_sample(&in, row, batch);
            else if (section == SECTION_COUNTERS)
                add_counter(&in, row, batch);
            else
                add_row(&in, section, row);
        }
    }
    return in.error;
}
