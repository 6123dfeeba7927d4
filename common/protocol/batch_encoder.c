#include <inttypes.h>

#include "common/protocol/batch_json.h"

const char *const batch_section_names[SECTION_COUNT] = {
    [SECTION_EVENTS] = "events",     [SECTION_OBJECTS] = "objects", [SECTION_FRAMES] = "frames",
    [SECTION_NODES] = "nodes",       [SECTION_TASKS] = "tasks",     [SECTION_SAMPLES] = "samples",
    [SECTION_COUNTERS] = "counters",
};

void batch_encoder_done(BatchEncoder *e) {
    for (size_t i = 0; i < SECTION_COUNT; i++)
        buffer_done(&e->sections[i]);
    buffer_done(&e->ends);
    *e = (BatchEncoder){0};
}

/* A profile's reserved rows are not sent. */
static const uint32_t first_rows[SECTION_SAMPLES] = {
    [SECTION_OBJECTS] = 1,
    [SECTION_NODES] = STACK_ROOTS,
};

/* Separates what follows from the member or item before it, if there is one. */
static void put_comma(Buffer *b) {
    if (b->size && b->data[b->size - 1] != '{' && b->data[b->size - 1] != '[')
        buffer_puts(b, ",");
}

static void put_key(Buffer *b, const char *key) {
    put_comma(b);
    buffer_puts(b, "\"");
    buffer_puts(b, key);
    buffer_puts(b, "\":");
}

static void open_item(Buffer *b) {
    put_comma(b);
    buffer_puts(b, "{");
}

/* Varlink's integers are signed. */
static void put_number(Buffer *b, uint64_t value) {
    char digits[24];
    buffer_append(b, digits, snprintf(digits, sizeof digits, "%" PRIu64, MIN(value, INT64_MAX)));
}

static void put_uint(Buffer *b, const char *key, uint64_t value) {
    put_key(b, key);
    put_number(b, value);
}

static void put_hex(Buffer *b, const char *key, uint64_t value) {
    put_key(b, key);
    buffer_printf(b, "\"0x%" PRIx64 "\"", value);
}

static void put_name(Buffer *b, const char *key, const char *name) {
    put_key(b, key);
    json_quote_name(b, name);
}

/* IDs start at 1, so that a script can take 0 for none. */
static void put_id(const BatchEncoder *e, Buffer *b, const char *key, BatchSection section,
                   uint32_t id) {
    put_uint(b, key, 1 + e->base[section] + id - first_rows[section]);
}

static StackEnd end_of(const BatchEncoder *e, StackId id) {
    return id < STACK_ROOTS ? id : e->ends.data[id - STACK_ROOTS];
}

static void put_event(BatchEncoder *e, Buffer *b, const Profile *p, uint32_t id) {
    const ProfileEvent *event = profile_event(p, id);
    (void)e;
    put_name(b, "name", profile_string(p, event->name));
    buffer_puts(b, ",\"columns\":[");
    for (size_t i = 0; i < event->column_count; i++) {
        open_item(b);
        put_name(b, "name", profile_string(p, event->columns[i].name));
        put_name(b, "unit", value_unit_names[event->columns[i].unit]);
        buffer_puts(b, "}");
    }
    buffer_puts(b, "]");
}

static void put_object(BatchEncoder *e, Buffer *b, const Profile *p, uint32_t id) {
    const ProfileObject *object = profile_object(p, id);
    (void)e;
    put_name(b, "path", profile_string(p, object->path));
    put_name(b, "build_id", profile_string(p, object->build_id));
    buffer_puts(b, ",\"segments\":[");
    for (size_t i = 0; i < object->segment_count; i++) {
        open_item(b);
        put_hex(b, "offset", object->segments[i].offset);
        put_hex(b, "address", object->segments[i].address);
        put_hex(b, "size", object->segments[i].size);
        buffer_puts(b, "}");
    }
    buffer_puts(b, "]");
}

static void put_frame(BatchEncoder *e, Buffer *b, const Profile *p, uint32_t id) {
    const ProfileFrame *frame = profile_frame(p, id);
    const ProfileFunction *function = profile_function(p, frame->function);
    put_name(b, "function", profile_string(p, function->name));
    put_name(b, "kind", frame_kind_names[function->kind]);
    if (function->object)
        put_id(e, b, "object", SECTION_OBJECTS, function->object);
    put_hex(b, "start", function->start);
    put_hex(b, "offset", frame->offset);
    if (function->file)
        put_name(b, "file", profile_string(p, function->file));
    if (frame->line)
        put_uint(b, "line", frame->line);
}

static void put_node(BatchEncoder *e, Buffer *b, const Profile *p, uint32_t id) {
    const ProfileNode *node = profile_node(p, id);
    put_id(e, b, "frame", SECTION_FRAMES, node->frame);
    if (node->parent >= STACK_ROOTS)
        put_id(e, b, "parent", SECTION_NODES, node->parent);
    else
        put_name(b, "end", stack_end_names[node->parent]);
    buffer_uint(&e->ends, end_of(e, node->parent), 1);
}

static void put_known(Buffer *b, const char *key, uint32_t value) {
    if (value != PROFILE_UNKNOWN_ID)
        put_uint(b, key, value);
}

static void put_task(BatchEncoder *e, Buffer *b, const Profile *p, uint32_t id) {
    const ProfileTask *task = profile_task(p, id);
    (void)e;
    put_known(b, "pid", task->pid);
    put_known(b, "tid", task->tid);
    put_known(b, "parent_pid", task->parent_pid);
    put_known(b, "uid", task->uid);
    for (TaskText which = 0; which < TASK_TEXT_COUNT; which++)
        if (task->text[which])
            put_name(b, task_member_name(which), profile_string(p, task->text[which]));
}

static void put_sample(BatchEncoder *e, const Profile *p, const Sample *s, int64_t wall_offset_ns) {
    Buffer *b = &e->sections[SECTION_SAMPLES];
    open_item(b);
    put_uint(b, "time_ns", s->time_ns + wall_offset_ns);
    put_id(e, b, "task", SECTION_TASKS, s->task);
    if (s->cpu != SAMPLE_NO_CPU)
        put_uint(b, "cpu", s->cpu);
    put_id(e, b, "event", SECTION_EVENTS, s->event);
    if (s->stack >= STACK_ROOTS)
        put_id(e, b, "stack", SECTION_NODES, s->stack);
    put_name(b, "end", stack_end_names[end_of(e, s->stack)]);
    put_uint(b, "count", s->count);
    buffer_puts(b, ",\"values\":[");
    for (size_t i = 0; i < profile_event(p, s->event)->column_count; i++) {
        put_comma(b);
        put_number(b, s->values[i]);
    }
    buffer_puts(b, "]}");
}

static bool has_room(const BatchEncoder *e, size_t limit) {
    size_t size = 0;
    for (size_t i = 0; i < SECTION_COUNT; i++)
        size += e->sections[i].size;
    return size < limit && !e->ends.failed;
}

static void start_generation(BatchEncoder *e, uint64_t generation) {
    for (size_t i = 0; i < SECTION_SAMPLES; i++) {
        e->base[i] += e->written[i];
        e->written[i] = 0;
    }
    e->ends.size = 0;
    e->generation = generation;
}

static bool add_rows(BatchEncoder *e, const Profile *p, size_t limit) {
    static void (*const writers[SECTION_SAMPLES])(BatchEncoder *, Buffer *, const Profile *,
                                                  uint32_t) = {
        put_event, put_object, put_frame, put_node, put_task,
    };
    ProfileMark mark = profile_mark(p);
    const uint32_t counts[SECTION_SAMPLES] = {mark.events, mark.objects, mark.frames, mark.nodes,
                                              mark.tasks};
    for (BatchSection s = 0; s < SECTION_SAMPLES; s++) {
        Buffer *b = &e->sections[s];
        for (uint32_t id = first_rows[s] + e->written[s]; id < counts[s]; id++) {
            if (!has_room(e, limit))
                return false;
            open_item(b);
            put_id(e, b, "id", s, id);
            writers[s](e, b, p, id);
            buffer_puts(b, "}");
            e->written[s]++;
        }
    }
    return true;
}

bool batch_encoder_add(BatchEncoder *e, const Profile *profile, const Batch *batch,
                       size_t *next_sample, size_t limit) {
    if (e->generation != profile->generation)
        start_generation(e, profile->generation);
    if (!add_rows(e, profile, limit))
        return false;
    while (*next_sample < batch->sample_count && has_room(e, limit))
        put_sample(e, profile, &batch->samples[(*next_sample)++], batch->wall_offset_ns);
    return *next_sample == batch->sample_count;
}

void batch_encoder_add_counters(BatchEncoder *e, const Profile *profile, const Batch *batch) {
    Buffer *b = &e->sections[SECTION_COUNTERS];
    for (size_t i = 0; i < batch->counter_count; i++) {
        const Counter *counter = &batch->counters[i];
        open_item(b);
        put_name(b, "name", counter_kind_names[counter->kind]);
        if (counter->subject)
            put_name(b, "subject", profile_string(profile, counter->subject));
        put_uint(b, "value", counter->value);
        buffer_puts(b, "}");
    }
}

void batch_encoder_finish(BatchEncoder *e, Buffer *out) {
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        Buffer *section = &e->sections[i];
        put_key(out, batch_section_names[i]);
        buffer_puts(out, "[");
        buffer_append(out, section->data, section->size);
        buffer_puts(out, "]");
        out->failed |= section->failed || e->ends.failed;
        buffer_done(section);
    }
}
