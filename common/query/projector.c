#include "common/query/projector.h"

#define KNOWN (1U << 7) /* beside the FunctionVerdict bits */

/* What a function, a frame or a stack became, and the verdicts on all the functions in it. */
typedef struct Projection {
    uint32_t id;
    uint32_t verdict;
} Projection;

int id_array_fit(IdArray *a, size_t count, size_t item_size) {
    size_t size = count * item_size;
    if (size <= a->size)
        return 0;
    if (size > a->capacity && array_grow(&a->items, &a->capacity, size, 1) < 0)
        return -ENOMEM;
    memset((char *)a->items + a->size, 0, size - a->size);
    a->size = size;
    return 0;
}

void projector_done(Projector *p) {
    copier_done(&p->copier);
    free(p->functions.items);
    free(p->frames.items);
    free(p->nodes.items);
    *p = (Projector){0};
}

int projector_bind(Projector *p, const Query *query, const Profile *from, Profile *to) {
    bool is_new =
        p->copier.from_generation != from->generation || p->copier.to_generation != to->generation;
    if (is_new)
        p->functions.size = p->frames.size = p->nodes.size = 0;
    p->query = query;
    copier_bind(&p->copier, from, to);
    if (id_array_fit(&p->functions, from->functions.count, sizeof(Projection)) < 0 ||
        id_array_fit(&p->frames, from->frames.count, sizeof(Projection)) < 0 ||
        id_array_fit(&p->nodes, from->nodes.count, sizeof(Projection)) < 0)
        return -ENOMEM;
    return is_new;
}

static int copy_frame(Projector *p, FrameId id, FrameId *ret) {
    if (p->query->detail & DETAIL_ADDRESSES)
        return copier_frame(&p->copier, id, ret);
    FunctionId function = profile_frame(p->copier.from, id)->function;
    ProfileFrame frame = {.offset = profile_function(p->copier.from, function)->start};
    int r = copier_function(&p->copier, function, &frame.function);
    return r < 0 ? r : profile_intern_frame(p->copier.to, &frame, ret);
}

static int project_frame(Projector *p, FrameId id, Projection *frame) {
    const StackFilter *filter = &p->query->filter;
    FunctionId function_id = profile_frame(p->copier.from, id)->function;
    Projection *function = (Projection *)p->functions.items + function_id;
    bool is_new = !function->verdict;
    if (is_new) {
        function->verdict = KNOWN;
        if (filter->judge)
            function->verdict |= filter->judge(filter->userdata, p->copier.from, function_id);
        if (!(p->query->detail & DETAIL_STACKS))
            function->verdict |= FUNCTION_HIDDEN;
    }
    int r = 0;
    if (!(function->verdict & FUNCTION_HIDDEN) && (is_new || (p->query->detail & DETAIL_ADDRESSES)))
        r = copy_frame(p, id, &function->id);
    *frame = *function;
    return r;
}

int projector_stack(Projector *p, StackId stack, StackId *ret) {
    const Profile *from = p->copier.from;
    const StackFilter *filter = &p->query->filter;
    Projection *nodes = p->nodes.items, *frames = p->frames.items;
    StackId missing[PROFILE_DEPTH_MAX];
    size_t count = 0;
    for (; stack >= STACK_ROOTS && !nodes[stack].verdict;
         stack = profile_node(from, stack)->parent) {
        if (count == PROFILE_DEPTH_MAX)
            return -E2BIG;
        missing[count++] = stack;
    }
    Projection result = nodes[stack];
    if (stack < STACK_ROOTS)
        result = (Projection){filter->ends_complete ? STACK_COMPLETE : stack, KNOWN};

    while (count > 0) {
        stack = missing[--count];
        FrameId id = profile_node(from, stack)->frame;
        int r = frames[id].verdict ? 0 : project_frame(p, id, &frames[id]);
        result.verdict |= frames[id].verdict;
        if (r >= 0 && !(frames[id].verdict & FUNCTION_HIDDEN))
            r = profile_intern_node(p->copier.to, result.id, frames[id].id, &result.id);
        if (r < 0)
            return r;
        nodes[stack] = result;
    }
    *ret = result.id;
    return (result.verdict & (filter->required | FUNCTION_REJECTED)) == filter->required;
}

int projector_task(Projector *p, TaskId task, unsigned detail, TaskId *ret) {
    static const Detail needs[TASK_TEXT_COUNT] = {
        [TASK_PROCESS] = DETAIL_PROCESS,     [TASK_THREAD] = DETAIL_THREAD,
        [TASK_EXECUTABLE] = DETAIL_PID,      [TASK_SCRIPT] = DETAIL_PID,
        [TASK_COMMAND_LINE] = DETAIL_PID,    [TASK_PARENT] = DETAIL_PID,
        [TASK_CGROUP] = DETAIL_CGROUP,       [TASK_UNIT] = DETAIL_CGROUP,
        [TASK_CONTAINER_ID] = DETAIL_CGROUP, [TASK_CONTAINER] = DETAIL_CGROUP,
        [TASK_POD] = DETAIL_CGROUP,          [TASK_NAMESPACE] = DETAIL_CGROUP,
        [TASK_HOST] = DETAIL_HOST,           [TASK_LABELS] = DETAIL_HOST,
    };
    ProfileTask row = *profile_task(p->copier.from, task);
    if (!(detail & DETAIL_PID))
        row.pid = row.parent_pid = row.uid = PROFILE_UNKNOWN_ID;
    if (!(detail & DETAIL_THREAD))
        row.tid = PROFILE_UNKNOWN_ID;
    int r = 0;
    for (size_t i = 0; r >= 0 && i < TASK_TEXT_COUNT; i++)
        r = copier_string(&p->copier, detail & needs[i] ? row.text[i] : 0, &row.text[i]);
    return r < 0 ? r : profile_intern_task(p->copier.to, &row, ret);
}
