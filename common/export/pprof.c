/* Protobuf messages merge when they are joined, so each sample, location and function is packed as
 * a profile of its own, and the whole never stands in memory. */
#include "common/export/pprof.h"

#include <ctype.h>

#include "common/base/text.h"
#include "common/export/gzip.h"
#include "common/symbols/symbols.h"
#include "pprof.pb-c.h"

#define LABELS_MAX 128

/* A frame, with the frames that it was inlined into. */
typedef struct Place {
    uint32_t outer; /* a place + 1, or 0 */
    FrameId frame;
    uint32_t location; /* 0 until it is written */
} Place;

/* An executable segment of an object, or what lies outside them all. */
typedef struct Region {
    ObjectId object;
    uint32_t segment;
    uint64_t last_address;
    bool has_files, has_lines, has_inlined;
} Region;

typedef struct Labels {
    Pprof__Label items[LABELS_MAX], *pointers[LABELS_MAX];
    size_t count;
} Labels;

typedef struct Encoder {
    const PprofInput *input;
    const Profile *profile;
    Gzip gzip;
    bool failed; /* for lack of memory; it is checked once, at the end */
    StringPool strings;
    Buffer escaped, name;
    Table places, regions, functions;
    uint32_t location_count;
    uint32_t *first_values; /* by event: where its count of samples stands, + 1; 0 if nowhere */
    int64_t *values;
    size_t value_count;
    int64_t end_names[STACK_END_COUNT];
    TaskId labelled_task;
    Labels labels; /* the first is `end`; the others are that task's */
} Encoder;

static void encoder_done(Encoder *e) {
    gzip_done(&e->gzip);
    string_pool_done(&e->strings);
    buffer_done(&e->escaped);
    buffer_done(&e->name);
    table_done(&e->places);
    table_done(&e->regions);
    table_done(&e->functions);
    free(e->first_values);
    free(e->values);
}

static void emit(Encoder *e, Pprof__Profile part) {
    part.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pprof__profile__descriptor);
    uint8_t *space = buffer_extend(&e->gzip.pending, pprof__profile__get_packed_size(&part));
    if (space)
        pprof__profile__pack(&part, space);
    gzip_drain(&e->gzip);
}

static int64_t text_index(Encoder *e, const char *bytes) {
    buffer_clear(&e->escaped);
    text_escape(&e->escaped, bytes, NULL);
    char *text = (char *)buffer_string(&e->escaped);
    uint32_t index = 0;
    int r = string_pool_intern(&e->strings, text, strlen(text), &index);
    e->failed |= r < 0 || e->escaped.failed || e->name.failed;
    if (r > 0)
        emit(e, (Pprof__Profile){.n_string_table = 1, .string_table = &text});
    return index;
}

static int64_t part_index(Encoder *e, const char *bytes, size_t length) {
    buffer_clear(&e->name);
    buffer_append(&e->name, bytes, length);
    return text_index(e, buffer_string(&e->name));
}

static int64_t string_index(Encoder *e, StringId string) {
    return text_index(e, profile_string(e->profile, string));
}

static uint64_t function_id(Encoder *e, FunctionId id) {
    uint32_t row = 0;
    int r = table_intern(&e->functions, &id, &row);
    e->failed |= r < 0;
    if (r <= 0)
        return row + 1;
    const ProfileFunction *source = profile_function(e->profile, id);
    Pprof__Function function = PPROF__FUNCTION__INIT, *pointer = &function;
    function.id = row + 1;
    function.name = text_index(e, function_name(e->profile, id, &e->name));
    function.filename = string_index(e, source->file);
    /* Where the two are equal pprof takes the name for raw C++, and cuts "<module>" to nothing. */
    int64_t system_name = e->input->is_brief ? 0 : string_index(e, source->name);
    function.system_name = system_name == function.name ? 0 : system_name;
    emit(e, (Pprof__Profile){.n_function = 1, .function = &pointer});
    return function.id;
}

static Region *find_region(Encoder *e, const ProfileFrame *frame, Pprof__Location *location) {
    Region wanted = {.object = profile_function(e->profile, frame->function)->object};
    const ProfileObject *object = profile_object(e->profile, wanted.object);
    location->address = object_address(object, frame->offset);
    for (const Segment *s = object->segments;
         wanted.segment < object->segment_count && frame->offset - s->offset >= s->size; s++)
        wanted.segment++;
    uint32_t row;
    if (table_intern(&e->regions, &wanted, &row) < 0) {
        e->failed = true;
        return NULL;
    }
    location->mapping_id = row + 1;
    return table_row(&e->regions, row);
}

static void write_location(Encoder *e, Place *place) {
    size_t count = 1;
    const Place *outermost = place;
    for (; outermost->outer; count++)
        outermost = table_row(&e->places, outermost->outer - 1);
    AUTO_FREE Pprof__Line *lines = calloc(count, sizeof *lines);
    AUTO_FREE Pprof__Line **pointers = calloc(count, sizeof *pointers);
    Pprof__Location location = PPROF__LOCATION__INIT, *pointer = &location;
    Region *region = find_region(e, profile_frame(e->profile, outermost->frame), &location);
    if (!lines || !pointers || !region) {
        e->failed = true;
        return;
    }
    location.id = place->location = ++e->location_count;
    region->last_address = MAX(region->last_address, location.address);
    region->has_inlined |= count > 1;
    for (size_t i = 0; i < count; i++) {
        const ProfileFrame *frame = profile_frame(e->profile, place->frame);
        pprof__line__init(pointers[i] = &lines[i]);
        lines[i].function_id = function_id(e, frame->function);
        lines[i].line = frame->line;
        region->has_lines |= frame->line > 0;
        region->has_files |= profile_function(e->profile, frame->function)->file > 0;
        if (place->outer)
            place = table_row(&e->places, place->outer - 1);
    }
    location.n_line = count;
    location.line = pointers;
    emit(e, (Pprof__Profile){.n_location = 1, .location = &pointer});
}

static bool is_inlined(const Profile *p, FrameId frame) {
    return profile_function(p, profile_frame(p, frame)->function)->kind == FRAME_INLINED;
}

/* Writes their IDs backwards from `end`, and returns how many there are. */
static size_t find_locations(Encoder *e, const Stack *stack, uint64_t *end) {
    size_t count = 0;
    uint32_t outer = 0;
    for (size_t i = stack->depth; i-- > 0;) {
        uint32_t row;
        if (table_intern(&e->places, &(Place){outer, stack->frames[i], 0}, &row) < 0) {
            e->failed = true;
            break;
        }
        outer = i > 0 && is_inlined(e->profile, stack->frames[i - 1]) ? row + 1 : 0;
        if (outer)
            continue;
        Place *place = table_row(&e->places, row);
        if (!place->location)
            write_location(e, place);
        *(end - ++count) = place->location;
    }
    return count;
}

static void add_label(Labels *labels, int64_t key, int64_t text, int64_t number) {
    if (labels->count == LABELS_MAX)
        return;
    Pprof__Label *label = &labels->items[labels->count];
    pprof__label__init(labels->pointers[labels->count++] = label);
    label->key = key;
    label->str = text;
    label->num = number;
}

static void label_task(Encoder *e, TaskId id) {
    if (e->labels.count && e->labelled_task == id)
        return;
    const ProfileTask *task = profile_task(e->profile, id);
    e->labelled_task = id;
    e->labels.count = 0;
    add_label(&e->labels, text_index(e, "end"), 0, 0);
    if (task->pid != PROFILE_UNKNOWN_ID)
        add_label(&e->labels, text_index(e, "pid"), 0, task->pid);
    if (task->tid != PROFILE_UNKNOWN_ID)
        add_label(&e->labels, text_index(e, "tid"), 0, task->tid);
    for (TaskText which = 0; which < TASK_TEXT_COUNT; which++) {
        if (!task->text[which] || which == TASK_LABELS)
            continue;
        int64_t key = text_index(e, which == TASK_PROCESS ? "comm" : task_text_names[which]);
        add_label(&e->labels, key, string_index(e, task->text[which]), 0);
    }
    for (const char *line = profile_task_text(e->profile, id, TASK_LABELS); *line;) {
        size_t length = strcspn(line, "\n"), key_length = strcspn(line, "=\n");
        if (key_length + 1 < length) {
            int64_t key = part_index(e, line, key_length);
            add_label(&e->labels, key,
                      part_index(e, line + key_length + 1, length - key_length - 1), 0);
        }
        line += length + (line[length] != '\0');
    }
}

static void write_sample(Encoder *e, const Sum *sum) {
    if (!e->first_values[sum->event])
        return;
    memset(e->values, 0, e->value_count * sizeof *e->values);
    int64_t *values = e->values + e->first_values[sum->event] - 1;
    if (e->input->only_column) {
        values[0] = sum->values[e->input->column];
    } else {
        values[0] = sum->count;
        memcpy(values + 1, sum->values,
               profile_event(e->profile, sum->event)->column_count * sizeof *values);
    }

    Stack stack;
    uint64_t ids[PROFILE_DEPTH_MAX];
    profile_stack(e->profile, sum->stack, &stack);
    Pprof__Sample sample = PPROF__SAMPLE__INIT, *pointer = &sample;
    if (sum->task != PPROF_NO_LABELS) {
        label_task(e, sum->task);
        if (!e->end_names[stack.end])
            e->end_names[stack.end] = text_index(e, stack_end_names[stack.end]);
        e->labels.items[0].str = e->end_names[stack.end];
        sample.n_label = e->labels.count;
    }
    sample.n_location_id = find_locations(e, &stack, ids + stack.depth);
    sample.location_id = ids + stack.depth - sample.n_location_id;
    sample.n_value = e->value_count;
    sample.value = e->values;
    sample.label = e->labels.pointers;
    emit(e, (Pprof__Profile){.n_sample = 1, .sample = &pointer});
}

static void write_mapping(Encoder *e, uint32_t row) {
    const Region *region = table_row(&e->regions, row);
    const ProfileObject *object = profile_object(e->profile, region->object);
    Segment segment = region->segment < object->segment_count
                          ? object->segments[region->segment]
                          : (Segment){.size = MAX(region->last_address, region->last_address + 1)};
    Pprof__Mapping mapping = PPROF__MAPPING__INIT, *pointer = &mapping;
    mapping.id = row + 1;
    mapping.memory_start = segment.address;
    mapping.memory_limit = segment.address + segment.size;
    mapping.file_offset = segment.offset;
    mapping.filename = string_index(e, object->path);
    mapping.build_id = string_index(e, object->build_id);
    mapping.has_functions = true;
    mapping.has_filenames = region->has_files;
    mapping.has_line_numbers = region->has_lines;
    mapping.has_inline_frames = region->has_inlined;
    emit(e, (Pprof__Profile){.n_mapping = 1, .mapping = &pointer});
}

/* The event whose weight is called `cpu`: two types can't share a name. */
static bool owns_cpu(const Encoder *e, EventId event) {
    if (event_is_cpu_time(e->profile, e->input->event))
        return event == e->input->event;
    for (EventId other = 0; other < event; other++)
        if (e->first_values[other] && event_is_cpu_time(e->profile, other))
            return false;
    return event_is_cpu_time(e->profile, event);
}

static Pprof__ValueType value_type(Encoder *e, EventId id, unsigned column) {
    const ProfileEvent *event = profile_event(e->profile, id);
    buffer_clear(&e->name);
    if (column == 0 && owns_cpu(e, id))
        buffer_puts(&e->name, "cpu");
    else if (event->column_count == 1)
        buffer_puts(&e->name, profile_string(e->profile, event->name));
    else
        buffer_printf(&e->name, "%s:%s", profile_string(e->profile, event->name),
                      profile_string(e->profile, event->columns[column].name));
    /* Pyroscope refuses a '-', and a ':' would end the type in its queries. */
    for (size_t i = 0; e->input->is_brief && i < e->name.size; i++)
        e->name.data[i] =
            isascii(e->name.data[i]) && isalnum(e->name.data[i]) ? e->name.data[i] : '_';
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = text_index(e, buffer_string(&e->name));
    type.unit = text_index(e, value_unit_names[event->columns[column].unit]);
    return type;
}

static Pprof__ValueType count_type(Encoder *e, EventId id) {
    buffer_clear(&e->name);
    if (id != e->input->event)
        buffer_printf(&e->name,
                      "%s:", profile_string(e->profile, profile_event(e->profile, id)->name));
    buffer_puts(&e->name, "samples");
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = text_index(e, buffer_string(&e->name));
    type.unit = text_index(e, "count");
    return type;
}

static void add_sample_type(Encoder *e, Pprof__ValueType type) {
    emit(e, (Pprof__Profile){.n_sample_type = 1, .sample_type = &(Pprof__ValueType *){&type}});
    e->value_count++;
}

static void write_sample_types(Encoder *e) {
    const PprofInput *in = e->input;
    e->first_values[in->event] = 1;
    if (in->only_column) {
        add_sample_type(e, value_type(e, in->event, in->column));
        return;
    }
    for (size_t i = 0; i < in->sum_count; i++)
        e->first_values[in->sums[i].event] = 1;
    for (EventId id = 0; id < e->profile->events.count; id++) {
        if (!e->first_values[id])
            continue;
        e->first_values[id] = e->value_count + 1;
        add_sample_type(e, count_type(e, id));
        for (unsigned column = 0; column < profile_event(e->profile, id)->column_count; column++)
            add_sample_type(e, value_type(e, id, column));
    }
}

static uint64_t average_weight(const PprofInput *in) {
    uint64_t count = 0, weight = 0;
    for (const Sum *sum = in->sums; sum < in->sums + in->sum_count; sum++) {
        count += sum->event == in->event ? sum->count : 0;
        weight += sum->event == in->event ? sum->values[0] : 0;
    }
    return weight / MAX(count, 1);
}

static void write_head(Encoder *e) {
    const PprofInput *in = e->input;
    Pprof__ValueType period_type = value_type(e, in->event, 0);
    emit(e, (Pprof__Profile){.time_nanos = in->window.since,
                             .duration_nanos = window_length_ns(in->window),
                             .period_type = &period_type,
                             .period = in->period ? in->period : average_weight(in),
                             .default_sample_type = value_type(e, in->event, in->column).type});
    for (const char *line = in->remark ? in->remark : ""; *line;) {
        size_t length = strcspn(line, "\n");
        int64_t comment = part_index(e, line, length);
        emit(e, (Pprof__Profile){.n_comment = 1, .comment = &comment});
        line += length + (line[length] != '\0');
    }
}

int pprof_encode(const PprofInput *input, Buffer *out) {
    AUTO(encoder_done)
    Encoder e = {
        .input = input,
        .profile = input->profile,
        .places = TABLE_KEYED(Place, location),
        .regions = TABLE_KEYED(Region, last_address),
        .functions = TABLE_OF(FunctionId),
        .first_values = calloc(input->profile->events.count, sizeof(uint32_t)),
        .values = calloc(input->profile->events.count, (PROFILE_VALUES_MAX + 1) * sizeof(int64_t)),
    };
    if (!e.first_values || !e.values ||
        gzip_init(&e.gzip, out, input->is_brief ? 1 : GZIP_LEVEL) < 0)
        return -ENOMEM;
    text_index(&e, "");
    write_sample_types(&e);
    write_head(&e);
    for (size_t i = 0; i < input->sum_count && !e.failed; i++)
        write_sample(&e, &input->sums[i]);
    for (uint32_t row = 0; row < e.regions.count; row++)
        write_mapping(&e, row);
    return e.failed ? -ENOMEM : gzip_finish(&e.gzip);
}
