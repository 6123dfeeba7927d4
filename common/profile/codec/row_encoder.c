#include "common/profile/codec/row_encoder.h"

/* In the side arrays a number is kept plus one, so that zero means "not written yet". */

typedef struct FunctionState {
    uint32_t number;
    uint32_t site_count;
} FunctionState;

typedef struct FrameState {
    uint32_t site; /* its rank among its function's frames */
    IdList callees;
} FrameState;

/* A node is known as so many steps up from the end of the stack that brought it. */
typedef struct NodeState {
    uint32_t stack : 20; /* never 0, which is a root's */
    uint32_t up : 12;
} NodeState;

_Static_assert(PROFILE_DEPTH_MAX <= 1 << 12 && SEGMENT_STACKS_MAX < 1 << 20, "fits a NodeState");

void row_encoder_done(RowEncoder *e) {
    SideArray *arrays[] = {&e->strings, &e->objects, &e->functions, &e->frames,
                           &e->nodes,   &e->tasks,   &e->events,    &e->depths};
    for (size_t i = 0; i < ARRAY_SIZE(arrays); i++)
        side_array_done(arrays[i]);
    for (size_t i = 0; i < ROW_COLUMN_COUNT; i++)
        buffer_done(&e->columns[i]);
    free(e->callees.ids);
    *e = (RowEncoder){0};
}

int row_encoder_bind(RowEncoder *e, const Profile *profile) {
    if (!e->profile) {
        e->written = PROFILE_MARK_EMPTY;
        e->stack_count = STACK_ROOTS;
    }
    e->profile = profile;
    ProfileMark rows = profile_mark(profile);
    if (side_array_cover(&e->strings, rows.strings, sizeof(uint32_t)) < 0 ||
        side_array_cover(&e->objects, rows.objects, sizeof(uint32_t)) < 0 ||
        side_array_cover(&e->functions, rows.functions, sizeof(FunctionState)) < 0 ||
        side_array_cover(&e->frames, rows.frames, sizeof(FrameState)) < 0 ||
        side_array_cover(&e->nodes, rows.nodes, sizeof(NodeState)) < 0 ||
        side_array_cover(&e->tasks, rows.tasks, sizeof(uint32_t)) < 0 ||
        side_array_cover(&e->events, rows.events, sizeof(uint32_t)) < 0)
        return -ENOMEM;
    *(uint32_t *)e->strings.items = *(uint32_t *)e->objects.items = 1;
    return 0;
}

bool row_encoder_has_reached(const RowEncoder *e, size_t bytes) {
    return e->stack_count >= SEGMENT_STACKS_MAX ||
           segment_bytes(&e->written, e->text_bytes) >= bytes;
}

static uint32_t *number_of(const SideArray *array, uint32_t id) {
    assert(id < array->count);
    return (uint32_t *)array->items + id;
}

static void put(RowEncoder *e, RowColumn column, uint64_t value) {
    buffer_varint(&e->columns[column], value);
}

static void put_scaled(RowEncoder *e, RowColumn column, uint64_t value) {
    buffer_uint(&e->columns[column], scaled_put(&e->bits, &e->columns[ROWS_BITS], value), 1);
}

static void put_pair(RowEncoder *e, RowColumn column, uint32_t first, uint32_t second,
                     unsigned second_bits) {
    uint32_t first_limit = UINT8_MAX >> second_bits, second_limit = (1U << second_bits) - 1;
    buffer_uint(&e->columns[column],
                MIN(first, first_limit) << second_bits | MIN(second, second_limit), 1);
    if (first >= first_limit)
        put(e, ROWS_EXCESS, first - first_limit);
    if (second >= second_limit)
        put(e, ROWS_EXCESS, second - second_limit);
}

static void put_text(RowEncoder *e, StringId id) {
    const char *text = profile_string(e->profile, id);
    size_t size = strlen(text) + 1;
    buffer_append(&e->columns[ROWS_TEXT], text, size);
    e->text_bytes += size;
    *number_of(&e->strings, id) = ++e->written.strings;
}

static void put_string(RowEncoder *e, StringId id) {
    uint32_t number = *number_of(&e->strings, id);
    put(e, ROWS_OTHER, number);
    if (!number)
        put_text(e, id);
}

static void put_object(RowEncoder *e, ObjectId id) {
    uint32_t *number = number_of(&e->objects, id);
    put(e, ROWS_OTHER, *number);
    if (*number)
        return;
    *number = ++e->written.objects;
    const ProfileObject *object = profile_object(e->profile, id);
    put_string(e, object->path);
    put_string(e, object->build_id);
    put(e, ROWS_OTHER, object->segment_count);
    for (const Segment *s = object->segments; s < object->segments + object->segment_count; s++) {
        put(e, ROWS_OTHER, s->offset);
        put(e, ROWS_OTHER, zigzag_fold(s->address - s->offset));
        put(e, ROWS_OTHER, s->size);
    }
}

static void put_function(RowEncoder *e, const ProfileFunction *f, const ProfileFunction *caller) {
    unsigned flags = f->kind | (f->file ? FUNCTION_HAS_FILE : 0);
    if (f->object != caller->object) {
        flags |= FUNCTION_OTHER_OBJECT;
        put_object(e, f->object);
    }
    if (!*number_of(&e->strings, f->name)) {
        flags |= FUNCTION_NEW_NAME;
        put_text(e, f->name);
    } else if (f->name) {
        flags |= FUNCTION_KNOWN_NAME;
        put_string(e, f->name);
    }
    if (f->file)
        put_string(e, f->file);

    uint64_t near = f->object == caller->object ? caller->start : 0;
    put_scaled(e, ROWS_START,
               zigzag_fold((f->start >> START_ALIGNMENT_BITS) - (near >> START_ALIGNMENT_BITS)));
    uint64_t rest = f->start % (1 << START_ALIGNMENT_BITS);
    if (rest) {
        flags |= FUNCTION_UNALIGNED;
        bits_put(&e->bits, &e->columns[ROWS_BITS], rest, START_ALIGNMENT_BITS);
    }
    buffer_uint(&e->columns[ROWS_FUNCTION], flags, 1);
}

/* Returns the step's code for the function. */
static uint32_t put_callee(RowEncoder *e, FrameId caller, FunctionId id) {
    bool is_root = caller == UINT32_MAX;
    IdList *callees = is_root ? &e->outermost : &((FrameState *)e->frames.items)[caller].callees;
    for (uint32_t rank = 0; rank < callees->count; rank++)
        if (e->callees.ids[callees->offset + rank] == id)
            return CALLEE_BY_RANK + rank;
    if (callees->count < CALLEES_MAX && id_list_add(&e->callees, callees, id) < 0)
        e->error = -ENOMEM;

    FunctionState *state = (FunctionState *)e->functions.items + id;
    if (state->number) {
        put_scaled(e, ROWS_CALLEE, state->number - 1);
        return CALLEE_BY_NUMBER;
    }
    state->number = ++e->written.functions;
    const Profile *p = e->profile;
    put_function(e, profile_function(p, id),
                 is_root ? &(ProfileFunction){0}
                         : profile_function(p, profile_frame(p, caller)->function));
    return CALLEE_NEW;
}

/* Returns the step's code for the place in the function. */
static uint32_t put_site(RowEncoder *e, FrameId id) {
    FrameState *state = (FrameState *)e->frames.items + id;
    if (state->site)
        return SITE_BY_RANK + state->site - 1;
    const ProfileFrame *frame = profile_frame(e->profile, id);
    state->site = ++((FunctionState *)e->functions.items)[frame->function].site_count;
    e->written.frames++;
    put_scaled(e, ROWS_OFFSET,
               frame->offset - profile_function(e->profile, frame->function)->start);
    put(e, ROWS_LINE, frame->line);
    return SITE_NEW;
}

static void put_step(RowEncoder *e, RowColumn column, const ProfileNode *node) {
    FrameId caller = profile_node(e->profile, node->parent)->frame;
    uint32_t callee = put_callee(e, caller, profile_frame(e->profile, node->frame)->function);
    uint32_t site = put_site(e, node->frame);
    put_pair(e, column, callee, site, STEP_SITE_BITS);
}

static void prefetch_frame(const RowEncoder *e, FrameId id) {
    __builtin_prefetch((const FrameState *)e->frames.items + id);
    __builtin_prefetch(profile_frame(e->profile, id));
}

/* For the next stack, which has `length` nodes on top of `base`. */
static int note_depth(RowEncoder *e, StackId base, uint32_t length) {
    NodeState state = ((NodeState *)e->nodes.items)[base];
    if (side_array_cover(&e->depths, e->stack_count + 1, sizeof(uint16_t)) < 0)
        return e->error = -ENOMEM;
    uint16_t *depths = e->depths.items;
    uint32_t depth = depths[state.stack] - state.up + length;
    if (depth > PROFILE_DEPTH_MAX || (base >= STACK_ROOTS && !state.stack))
        return e->error = -E2BIG;
    depths[e->stack_count] = depth;
    return 0;
}

void row_encoder_expect_stack(const RowEncoder *e, StackId id) {
    __builtin_prefetch((const NodeState *)e->nodes.items + id);
    __builtin_prefetch(profile_node(e->profile, id));
}

uint32_t row_encoder_stack(RowEncoder *e, StackId id) {
    if (id < STACK_ROOTS)
        return id;
    assert(id < e->nodes.count);
    NodeState *states = e->nodes.items;
    if (states[id].stack && !states[id].up)
        return states[id].stack;

    StackId missing[PROFILE_DEPTH_MAX], base = id;
    uint32_t length = 0;
    for (; base >= STACK_ROOTS && !states[base].stack && length < PROFILE_DEPTH_MAX;
         base = profile_node(e->profile, base)->parent) {
        missing[length++] = base;
        prefetch_frame(e, profile_node(e->profile, base)->frame);
    }
    if (note_depth(e, base, length) < 0)
        return 0;
    put_scaled(e, ROWS_BASE, base < STACK_ROOTS ? base : states[base].stack);
    put_pair(e, ROWS_SHAPE, states[base].up, length, SHAPE_LENGTH_BITS);

    uint32_t number = e->stack_count++;
    e->pending.stacks++;
    e->written.nodes += length;
    while (length-- > 0) {
        put_step(e, length ? ROWS_STEP : ROWS_LAST_STEP, profile_node(e->profile, missing[length]));
        states[missing[length]] = (NodeState){number, length};
    }
    states[id] = (NodeState){number, 0};
    return number;
}

uint32_t row_encoder_string(RowEncoder *e, StringId id) {
    if (!*number_of(&e->strings, id)) {
        e->pending.strings++;
        put_text(e, id);
    }
    return *number_of(&e->strings, id) - 1;
}

uint32_t row_encoder_event(RowEncoder *e, EventId id) {
    uint32_t *number = number_of(&e->events, id);
    if (*number)
        return *number - 1;
    const ProfileEvent *event = profile_event(e->profile, id);
    put_string(e, event->name);
    put(e, ROWS_OTHER, event->column_count);
    for (size_t i = 0; i < event->column_count; i++) {
        put_string(e, event->columns[i].name);
        put(e, ROWS_OTHER, event->columns[i].unit);
    }
    e->pending.events++;
    *number = ++e->written.events;
    return *number - 1;
}

uint32_t row_encoder_task(RowEncoder *e, TaskId id) {
    uint32_t *number = number_of(&e->tasks, id);
    if (*number)
        return *number - 1;
    const ProfileTask *task = profile_task(e->profile, id), *last = &e->last_task;
    Buffer *out = &e->columns[ROWS_OTHER];
    buffer_zigzag(out, (int32_t)(task->pid - last->pid));
    buffer_zigzag(out, (int32_t)(task->tid - task->pid));
    buffer_zigzag(out, (int32_t)(task->parent_pid - last->parent_pid));
    buffer_zigzag(out, (int32_t)(task->uid - last->uid));

    uint64_t changed = 0;
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        changed |= (uint64_t)(task->text[i] != last->text[i]) << i;
    buffer_varint(out, changed);
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (changed >> i & 1)
            put_string(e, task->text[i]);
    e->last_task = *task;
    e->pending.tasks++;
    *number = ++e->written.tasks;
    return *number - 1;
}

int row_encoder_flush(RowEncoder *e, Buffer *out) {
    if (e->pending.strings || e->pending.events || e->pending.tasks || e->pending.stacks) {
        put(e, ROWS_COUNTS, e->pending.strings);
        put(e, ROWS_COUNTS, e->pending.events);
        put(e, ROWS_COUNTS, e->pending.tasks);
        put(e, ROWS_COUNTS, e->pending.stacks);
        memset(&e->pending, 0, sizeof e->pending);
        bits_flush(&e->bits, &e->columns[ROWS_BITS]);
        columns_join(e->columns, ROW_COLUMN_COUNT, out);
    }
    return out->failed ? -ENOMEM : e->error;
}
