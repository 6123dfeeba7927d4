#include "common/profile/codec/row_decoder.h"

#include "common/base/text.h"

/* The mirror of row_encoder.c. A fault sets `error`, and then no ID that was read may be used. */

/* Lists only grow, so two ranks from one caller always lead to one frame. Remembering that makes a
 * step one load, where following the lists is four that wait for each other. */
typedef struct KnownStep {
    uint32_t key; /* the caller and the ranks; 0 if unused */
    FrameId frame;
} KnownStep;

#define KNOWN_STEP_BITS 16
#define KNOWN_CALLER_BITS 20
#define KNOWN_RANK_BITS 6

void row_decoder_done(RowDecoder *d) {
    profile_free(d->profile);
    free(d->strings);
    free(d->stacks);
    free(d->depths);
    free(d->sites);
    free(d->callees);
    free(d->arena.ids);
    free(d->steps);
    *d = (RowDecoder){0};
}

int row_decoder_start_segment(RowDecoder *d, const Origin *origin) {
    if ((d->profile ? profile_clear(d->profile) : profile_new(&d->profile)) < 0 ||
        profile_intern_string(d->profile, origin->host, &d->host) < 0 ||
        profile_intern_string(d->profile, origin->labels, &d->labels) < 0 ||
        ARRAY_RESERVE(d->strings, d->string_capacity, 1) < 0 ||
        ARRAY_RESERVE(d->stacks, d->stack_capacity, STACK_ROOTS) < 0 ||
        ARRAY_RESERVE(d->depths, d->depth_capacity, STACK_ROOTS) < 0 ||
        ARRAY_RESERVE(d->callees, d->callee_capacity, 1) < 0)
        return -ENOMEM;
    free(d->steps);
    d->steps = calloc((size_t)1 << KNOWN_STEP_BITS, sizeof *d->steps);
    if (!d->steps)
        return -ENOMEM;
    d->strings[0] = 0;
    d->string_count = 1;
    for (StackId root = 0; root < STACK_ROOTS; root++) {
        /* Every end that this release has no name for is a kind of cut. */
        d->stacks[root] = root < STACK_END_COUNT ? root : STACK_CALL_CHAIN;
        d->depths[root] = 0;
    }
    d->stack_count = STACK_ROOTS;
    d->callees[0] = (IdList){0};
    d->last_task = (ProfileTask){0};
    d->arena.count = d->text_bytes = 0;
    d->error = 0;
    return 0;
}

/* Keeps the first error. Returns whether all is well so far. */
static inline bool check(RowDecoder *d, int result) {
    if (result < 0 && !d->error)
        d->error = result;
    return !d->error;
}

static inline uint64_t below(RowDecoder *d, uint64_t value, uint64_t limit) {
    return check(d, value < limit ? 0 : -EBADMSG) ? value : 0;
}

static inline uint64_t get(RowDecoder *d, RowColumn column) {
    return cursor_varint(&d->columns[column]);
}

static inline uint64_t get_scaled(RowDecoder *d, RowColumn column) {
    return scaled_get(&d->bits, cursor_u8(&d->columns[column]));
}

typedef struct Pair {
    uint64_t first, second;
} Pair;

static inline Pair get_pair(RowDecoder *d, RowColumn column, unsigned second_bits) {
    uint64_t byte = cursor_u8(&d->columns[column]), second_limit = (1U << second_bits) - 1;
    Pair pair = {byte >> second_bits, byte & second_limit};
    if (pair.first == (unsigned)UINT8_MAX >> second_bits)
        pair.first += get(d, ROWS_EXCESS);
    if (pair.second == second_limit)
        pair.second += get(d, ROWS_EXCESS);
    return pair;
}

static StringId get_text(RowDecoder *d) {
    const char *text = cursor_string(&d->columns[ROWS_TEXT]);
    size_t length = below(d, strlen(text), PROFILE_STRING_MAX + 1);
    StringId id = 0;
    if (check(d, ARRAY_RESERVE(d->strings, d->string_capacity, d->string_count + 1)) &&
        check(d, string_pool_intern(&d->profile->strings, text, length, &id)))
        d->strings[d->string_count++] = id;
    d->text_bytes += length + 1;
    return id;
}

static StringId get_string(RowDecoder *d) {
    uint64_t number = get(d, ROWS_OTHER);
    return number ? d->strings[below(d, number - 1, d->string_count)] : get_text(d);
}

static ObjectId get_object(RowDecoder *d) {
    Table *objects = &d->profile->objects;
    uint64_t number = get(d, ROWS_OTHER);
    if (number)
        return below(d, number - 1, objects->count);
    ProfileObject object = {0};
    object.path = get_string(d);
    object.build_id = get_string(d);
    object.segment_count = below(d, get(d, ROWS_OTHER), PROFILE_SEGMENTS_MAX + 1);
    for (Segment *s = object.segments; s < object.segments + object.segment_count; s++) {
        s->offset = get(d, ROWS_OTHER);
        s->address = s->offset + zigzag_unfold(get(d, ROWS_OTHER));
        s->size = get(d, ROWS_OTHER);
    }
    check(d, table_append(objects, &object));
    return objects->count - 1;
}

static FunctionId get_function(RowDecoder *d, FrameId caller) {
    Profile *p = d->profile;
    ProfileFunction near = {0};
    if (caller != UINT32_MAX)
        near = *profile_function(p, profile_frame(p, caller)->function);

    uint8_t flags = cursor_u8(&d->columns[ROWS_FUNCTION]);
    ProfileFunction f = {.kind = below(d, flags & FUNCTION_KIND_MASK, FRAME_KIND_COUNT)};
    f.object = flags & FUNCTION_OTHER_OBJECT ? get_object(d) : near.object;
    if (flags & FUNCTION_NEW_NAME)
        f.name = get_text(d);
    else if (flags & FUNCTION_KNOWN_NAME)
        f.name = get_string(d);
    if (flags & FUNCTION_HAS_FILE)
        f.file = get_string(d);
    uint64_t upper = flags & FUNCTION_OTHER_OBJECT ? 0 : near.start >> START_ALIGNMENT_BITS;
    f.start = (upper + zigzag_unfold(get_scaled(d, ROWS_START))) << START_ALIGNMENT_BITS;
    f.start |= bits_get(&d->bits, flags & FUNCTION_UNALIGNED ? START_ALIGNMENT_BITS : 0);

    FunctionId id = p->functions.count;
    if (check(d, ARRAY_RESERVE(d->sites, d->site_capacity, (size_t)id + 1)) &&
        check(d, table_append(&p->functions, &f)))
        d->sites[id] = (IdList){0};
    return id;
}

static inline uint32_t get_ranked(RowDecoder *d, const IdList *list, uint64_t rank) {
    rank = below(d, rank, list->count);
    return d->error ? 0 : d->arena.ids[list->offset + rank];
}

static inline FunctionId get_callee(RowDecoder *d, FrameId caller, uint64_t code) {
    IdList *callees = &d->callees[(uint32_t)(caller + 1)];
    if (code >= CALLEE_BY_RANK)
        return get_ranked(d, callees, code - CALLEE_BY_RANK);
    FunctionId id = code == CALLEE_NEW
                        ? get_function(d, caller)
                        : below(d, get_scaled(d, ROWS_CALLEE), d->profile->functions.count);
    if (callees->count < CALLEES_MAX)
        check(d, id_list_add(&d->arena, callees, id));
    return id;
}

static inline FrameId get_site(RowDecoder *d, FunctionId function, uint64_t code) {
    if (code >= SITE_BY_RANK)
        return get_ranked(d, &d->sites[function], code - SITE_BY_RANK);
    Profile *p = d->profile;
    ProfileFrame frame = {.function = function, .line = get(d, ROWS_LINE)};
    frame.offset = profile_function(p, function)->start + get_scaled(d, ROWS_OFFSET);
    FrameId id = p->frames.count;
    if (check(d, ARRAY_RESERVE(d->callees, d->callee_capacity, (size_t)id + 2)) &&
        check(d, id_list_add(&d->arena, &d->sites[function], id)) &&
        check(d, table_append(&p->frames, &frame)))
        d->callees[id + 1] = (IdList){0};
    return id;
}

static FrameId follow_step(RowDecoder *d, FrameId caller, Pair step) {
    FunctionId function = get_callee(d, caller, step.first);
    return d->error ? 0 : get_site(d, function, step.second);
}

static inline FrameId get_step(RowDecoder *d, RowColumn column, FrameId caller) {
    Pair step = get_pair(d, column, STEP_SITE_BITS);
    if (step.first < CALLEE_BY_RANK || step.second < SITE_BY_RANK || caller >> KNOWN_CALLER_BITS ||
        (step.first | step.second) >> KNOWN_RANK_BITS)
        return follow_step(d, caller, step);
    uint32_t key = (caller << KNOWN_RANK_BITS | step.first) << KNOWN_RANK_BITS | step.second;
    KnownStep *known = &d->steps[key * 0x9e3779b1U >> (32 - KNOWN_STEP_BITS)];
    if (known->key != key)
        *known = (KnownStep){key, follow_step(d, caller, step)};
    return known->frame;
}

static void get_stack(RowDecoder *d) {
    Table *nodes = &d->profile->nodes;
    StackId id = d->stacks[below(d, get_scaled(d, ROWS_BASE), d->stack_count)];
    Pair shape = get_pair(d, ROWS_SHAPE, SHAPE_LENGTH_BITS);
    id -= below(d, shape.first, id < STACK_ROOTS ? 1 : id - STACK_ROOTS + 1);
    uint32_t depth = d->depths[id];
    uint32_t length = below(d, shape.second, PROFILE_DEPTH_MAX - depth + 1);
    size_t needed = (size_t)nodes->count + length;
    if (!check(d, d->stack_count < SEGMENT_STACKS_MAX ? 0 : -E2BIG) ||
        !check(d, ARRAY_RESERVE(d->stacks, d->stack_capacity, d->stack_count + 1)) ||
        !check(d, ARRAY_RESERVE(d->depths, d->depth_capacity, needed)) ||
        !check(d, table_reserve(nodes, needed)))
        return;

    FrameId frame = profile_node(d->profile, id)->frame;
    while (length-- > 0) {
        frame = get_step(d, length ? ROWS_STEP : ROWS_LAST_STEP, frame);
        if (d->error)
            return;
        ((ProfileNode *)nodes->rows)[nodes->count] = (ProfileNode){id, frame};
        id = nodes->count++;
        d->depths[id] = ++depth;
    }
    d->stacks[d->stack_count++] = id;
}

static void get_lone_text(RowDecoder *d) {
    get_text(d);
}

static StringId get_event_name(RowDecoder *d) {
    StringId name = get_string(d);
    const char *unmarked = text_after(profile_string(d->profile, name), EXTRA_PREFIX);
    if (unmarked && (d->extras & extra_of_name(unmarked))) {
        char copy[32]; /* the pool may move */
        snprintf(copy, sizeof copy, "%s", unmarked);
        check(d, profile_intern_string(d->profile, copy, &name));
    }
    return name;
}

static void get_event(RowDecoder *d) {
    ProfileEvent event = {0};
    event.name = get_event_name(d);
    event.column_count = below(d, get(d, ROWS_OTHER), PROFILE_VALUES_MAX + 1);
    for (size_t i = 0; i < event.column_count; i++) {
        event.columns[i].name = get_string(d);
        event.columns[i].unit = below(d, get(d, ROWS_OTHER), VALUE_UNIT_COUNT);
    }
    if (check(d, d->profile->events.count <= UINT16_MAX ? 0 : -E2BIG))
        check(d, table_append(&d->profile->events, &event));
}

static void get_task(RowDecoder *d) {
    ProfileTask task = d->last_task;
    task.pid += zigzag_unfold(get(d, ROWS_OTHER));
    task.tid = task.pid + zigzag_unfold(get(d, ROWS_OTHER));
    task.parent_pid += zigzag_unfold(get(d, ROWS_OTHER));
    task.uid += zigzag_unfold(get(d, ROWS_OTHER));
    for (uint64_t changed = get(d, ROWS_OTHER); changed; changed &= changed - 1) {
        StringId text = get_string(d);
        if (__builtin_ctzll(changed) < TASK_TEXT_COUNT)
            task.text[__builtin_ctzll(changed)] = text;
    }
    d->last_task = task;
    if (!task.text[TASK_HOST])
        task.text[TASK_HOST] = d->host;
    if (!task.text[TASK_LABELS])
        task.text[TASK_LABELS] = d->labels;
    check(d, table_append(&d->profile->tasks, &task));
}

static void check_progress(RowDecoder *d) {
    ProfileMark rows = profile_mark(d->profile);
    rows.strings = d->string_count;
    if (columns_failed(d->columns, ROW_COLUMN_COUNT) || bits_overran(&d->bits))
        check(d, -EBADMSG);
    if (segment_bytes(&rows, d->text_bytes) > SEGMENT_BYTES_MAX)
        check(d, -E2BIG);
}

int row_decoder_add(RowDecoder *d, const Buffer *rows) {
    static void (*const getters[])(RowDecoder *) = {get_lone_text, get_event, get_task, get_stack};
    check(d, columns_split(rows, d->columns, ROW_COLUMN_COUNT));
    d->bits = (BitReader){.column = d->columns[ROWS_BITS]};
    for (size_t i = 0; i < ARRAY_SIZE(getters); i++) {
        for (uint64_t left = get(d, ROWS_COUNTS); left > 0 && !d->error; left--) {
            getters[i](d);
            if (left % 16 == 1)
                check_progress(d);
        }
    }
    check_progress(d);
    return d->error;
}
