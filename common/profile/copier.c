#include "common/profile/copier.h"

void copier_done(Copier *c) {
    SideArray *memos[] = {&c->strings, &c->objects, &c->functions, &c->frames,
                          &c->nodes,   &c->tasks,   &c->events};
    for (size_t i = 0; i < ARRAY_SIZE(memos); i++)
        side_array_done(memos[i]);
    *c = (Copier){0};
}

void copier_bind(Copier *c, const Profile *from, Profile *to) {
    if (c->from_generation != from->generation || c->to_generation != to->generation)
        copier_done(c);
    c->from = from;
    c->to = to;
    c->from_generation = from->generation;
    c->to_generation = to->generation;
}

static bool recall(const SideArray *memo, uint32_t id, uint32_t *ret) {
    const uint32_t *ids = memo->items;
    if (id >= memo->count || !ids[id])
        return false;
    *ret = ids[id] - 1;
    return true;
}

/* Interns the translated row, and remembers it as the copy of `id`. */
static int keep(SideArray *memo, uint32_t id, Table *table, const void *row, uint32_t *ret) {
    if (side_array_cover(memo, (size_t)id + 1, sizeof id) < 0)
        return -ENOMEM;
    int r = table_intern(table, row, ret);
    if (r < 0)
        return r;
    ((uint32_t *)memo->items)[id] = *ret + 1;
    return 0;
}

int copier_string(Copier *c, StringId id, StringId *ret) {
    if (recall(&c->strings, id, ret))
        return 0;
    if (side_array_cover(&c->strings, (size_t)id + 1, sizeof id) < 0 ||
        profile_intern_string(c->to, profile_string(c->from, id), ret) < 0)
        return -ENOMEM;
    ((uint32_t *)c->strings.items)[id] = *ret + 1;
    return 0;
}

int copier_object(Copier *c, ObjectId id, ObjectId *ret) {
    if (recall(&c->objects, id, ret))
        return 0;
    ProfileObject row = *profile_object(c->from, id);
    int r = copier_string(c, row.path, &row.path);
    if (r >= 0)
        r = copier_string(c, row.build_id, &row.build_id);
    return r < 0 ? r : keep(&c->objects, id, &c->to->objects, &row, ret);
}

int copier_function(Copier *c, FunctionId id, FunctionId *ret) {
    if (recall(&c->functions, id, ret))
        return 0;
    ProfileFunction row = *profile_function(c->from, id);
    int r = copier_object(c, row.object, &row.object);
    if (r >= 0)
        r = copier_string(c, row.name, &row.name);
    if (r >= 0)
        r = copier_string(c, row.file, &row.file);
    return r < 0 ? r : keep(&c->functions, id, &c->to->functions, &row, ret);
}

int copier_frame(Copier *c, FrameId id, FrameId *ret) {
    if (recall(&c->frames, id, ret))
        return 0;
    ProfileFrame row = *profile_frame(c->from, id);
    int r = copier_function(c, row.function, &row.function);
    return r < 0 ? r : keep(&c->frames, id, &c->to->frames, &row, ret);
}

int copier_stack(Copier *c, StackId id, StackId *ret) {
    StackId missing[PROFILE_DEPTH_MAX], copy = 0;
    size_t count = 0;
    for (; id >= STACK_ROOTS && !recall(&c->nodes, id, &copy);
         id = profile_node(c->from, id)->parent) {
        if (count == PROFILE_DEPTH_MAX)
            return -E2BIG;
        missing[count++] = id;
    }
    if (id < STACK_ROOTS)
        copy = id;

    while (count > 0) {
        id = missing[--count];
        ProfileNode row = {.parent = copy};
        int r = copier_frame(c, profile_node(c->from, id)->frame, &row.frame);
        if (r >= 0)
            r = keep(&c->nodes, id, &c->to->nodes, &row, &copy);
        if (r < 0)
            return r;
    }
    *ret = copy;
    return 0;
}

int copier_task(Copier *c, TaskId id, TaskId *ret) {
    if (recall(&c->tasks, id, ret))
        return 0;
    ProfileTask row = *profile_task(c->from, id);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < TASK_TEXT_COUNT; i++)
        r = copier_string(c, row.text[i], &row.text[i]);
    return r < 0 ? r : keep(&c->tasks, id, &c->to->tasks, &row, ret);
}

int copier_event(Copier *c, EventId id, EventId *ret) {
    if (recall(&c->events, id, ret))
        return 0;
    ProfileEvent row = *profile_event(c->from, id);
    int r = copier_string(c, row.name, &row.name);
    for (size_t i = 0; r >= 0 && i < row.column_count; i++)
        r = copier_string(c, row.columns[i].name, &row.columns[i].name);
    return r < 0 ? r : keep(&c->events, id, &c->to->events, &row, ret);
}

int copier_sample(Copier *c, const Sample *sample, Sample *ret) {
    Sample copy = *sample;
    EventId event = 0;
    int r = copier_task(c, sample->task, &copy.task);
    if (r >= 0)
        r = copier_stack(c, sample->stack, &copy.stack);
    if (r >= 0)
        r = copier_event(c, sample->event, &event);
    if (r < 0)
        return r;
    if (event > UINT16_MAX)
        return -E2BIG;
    copy.event = event;
    *ret = copy;
    return 0;
}
