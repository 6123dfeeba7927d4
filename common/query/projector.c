#include "common/query/projector.h"

#include "common/base/hash.h"

#define RECENT_COUNT (1U << 16)
#define KNOWN (1U << 7) /* beside the FunctionFlags bits */

/* What a function, a frame or a stack became, and the flags of all the functions in it. */
typedef struct Projection {
    uint32_t id;
    uint32_t flags;
} Projection;

typedef struct KnownStack {
    uint64_t print;
    Projection projection;
} KnownStack;

void projector_drop_target(Projector *p) {
    side_array_done(&p->recent);
    side_array_done(&p->functions);
    side_array_done(&p->frames);
    copier_done(&p->copier);
    table_done(&p->known);
    p->known = TABLE_KEYED(KnownStack, projection);
}

void projector_done(Projector *p) {
    projector_drop_target(p);
    side_array_done(&p->object_prints);
    side_array_done(&p->function_prints);
    side_array_done(&p->frame_prints);
    side_array_done(&p->node_prints);
    *p = (Projector){0};
}

static uint64_t print_text(const Profile *profile, uint64_t print, StringId id) {
    const char *text = profile_string(profile, id);
    return hash_pair(print, id ? hash_bytes(text, strlen(text)) : 0);
}

static uint64_t print_object(const Projector *p, uint32_t id) {
    const Profile *from = p->copier.from;
    const ProfileObject *row = profile_object(from, id);
    uint64_t print = hash_bytes(row->segments, sizeof row->segments);
    return print_text(from, print_text(from, print, row->path), row->build_id);
}

static uint64_t print_function(const Projector *p, uint32_t id) {
    const Profile *from = p->copier.from;
    const ProfileFunction *row = profile_function(from, id);
    uint64_t print = hash_pair(((uint64_t *)p->object_prints.items)[row->object], row->start);
    return print_text(from, print_text(from, hash_pair(print, row->kind), row->name), row->file);
}

static uint64_t print_frame(const Projector *p, uint32_t id) {
    const ProfileFrame *row = profile_frame(p->copier.from, id);
    uint64_t print = ((uint64_t *)p->function_prints.items)[row->function];
    if (p->query->detail & DETAIL_ADDRESSES)
        print = hash_pair(print, row->offset);
    return p->query->detail & (DETAIL_ADDRESSES | DETAIL_LINES) ? hash_pair(print, row->line)
                                                                : print;
}

static inline uint64_t print_node(const Projector *p, uint32_t id) {
    const ProfileNode *row = profile_node(p->copier.from, id);
    if (id < STACK_ROOTS)
        return hash_u64(id);
    return hash_u64(((uint64_t *)p->node_prints.items)[row->parent]) +
           ((uint64_t *)p->frame_prints.items)[row->frame];
}

/* For the rows that the table has gained. */
static inline int add_prints(Projector *p, SideArray *prints, const Table *table,
                             uint64_t (*print)(const Projector *p, uint32_t id)) {
    size_t known = prints->count, count = table->count;
    if (side_array_extend(prints, count, sizeof(uint64_t)) < 0)
        return -ENOMEM;
    for (size_t id = known; id < count; id++)
        ((uint64_t *)prints->items)[id] = print(p, id);
    return 0;
}

int projector_bind(Projector *p, const Query *query, const Profile *from, Profile *to) {
    if (p->copier.to_generation != to->generation)
        projector_drop_target(p);
    bool is_new = p->copier.from_generation != from->generation;
    if (is_new)
        p->functions.count = p->frames.count = 0;
    if (p->printed_generation != from->generation)
        p->object_prints.count = p->function_prints.count = p->frame_prints.count =
            p->node_prints.count = 0;
    p->printed_generation = from->generation;
    p->query = query;
    copier_bind(&p->copier, from, to);
    if (side_array_cover(&p->recent, RECENT_COUNT, sizeof(KnownStack)) < 0 ||
        side_array_cover(&p->functions, from->functions.count, sizeof(Projection)) < 0 ||
        side_array_cover(&p->frames, from->frames.count, sizeof(Projection)) < 0 ||
        add_prints(p, &p->object_prints, &from->objects, print_object) < 0 ||
        add_prints(p, &p->function_prints, &from->functions, print_function) < 0 ||
        add_prints(p, &p->frame_prints, &from->frames, print_frame) < 0 ||
        add_prints(p, &p->node_prints, &from->nodes, print_node) < 0)
        return -ENOMEM;
    return is_new;
}

static int copy_frame(Projector *p, FrameId id, FrameId *ret) {
    if (p->query->detail & DETAIL_ADDRESSES)
        return copier_frame(&p->copier, id, ret);
    FunctionId function = profile_frame(p->copier.from, id)->function;
    ProfileFrame frame = {.offset = profile_function(p->copier.from, function)->start};
    if (p->query->detail & DETAIL_LINES)
        frame.line = profile_frame(p->copier.from, id)->line;
    int r = copier_function(&p->copier, function, &frame.function);
    return r < 0 ? r : profile_intern_frame(p->copier.to, &frame, ret);
}

static int project_frame(Projector *p, FrameId id, Projection *frame) {
    const StackFilter *filter = &p->query->filter;
    FunctionId function_id = profile_frame(p->copier.from, id)->function;
    Projection *function = (Projection *)p->functions.items + function_id;
    bool is_new = !function->flags;
    if (is_new) {
        function->flags = KNOWN;
        if (filter->classify)
            function->flags |= filter->classify(filter->userdata, p->copier.from, function_id);
        if (!(p->query->detail & DETAIL_STACKS))
            function->flags |= FUNCTION_HIDDEN;
    }
    int r = 0;
    if (!(function->flags & FUNCTION_HIDDEN) &&
        (is_new || (p->query->detail & (DETAIL_ADDRESSES | DETAIL_LINES))))
        r = copy_frame(p, id, &function->id);
    *frame = *function;
    return r;
}

static bool passes(const Projector *p, Projection stack) {
    unsigned required = p->query->filter.required;
    return (stack.flags & (required | FUNCTION_REJECTED)) == required;
}

static KnownStack *recent_slot(const Projector *p, uint64_t print) {
    return (KnownStack *)p->recent.items + (print >> 32) % RECENT_COUNT;
}

/* A new stack mostly has the callers of a recent one. */
static int project_stack(Projector *p, StackId stack, Projection *ret) {
    const Profile *from = p->copier.from;
    Projection *frames = p->frames.items, result = {0};
    StackId missing[PROFILE_DEPTH_MAX];
    size_t count = 0;
    for (; stack >= STACK_ROOTS; stack = profile_node(from, stack)->parent) {
        uint64_t print = projector_print(p, stack);
        if (recent_slot(p, print)->print == print) {
            result = recent_slot(p, print)->projection;
            break;
        }
        if (count == PROFILE_DEPTH_MAX)
            return -E2BIG;
        missing[count++] = stack;
    }
    if (stack < STACK_ROOTS)
        result = (Projection){p->query->filter.ends_complete ? STACK_COMPLETE : stack, KNOWN};

    while (count > 0) {
        stack = missing[--count];
        FrameId id = profile_node(from, stack)->frame;
        int r = frames[id].flags ? 0 : project_frame(p, id, &frames[id]);
        result.flags |= frames[id].flags;
        if (r >= 0 && !(frames[id].flags & FUNCTION_HIDDEN))
            r = profile_intern_node(p->copier.to, result.id, frames[id].id, &result.id);
        if (r < 0)
            return r;
        uint64_t print = projector_print(p, stack);
        *recent_slot(p, print) = (KnownStack){print, result};
    }
    *ret = result;
    return 0;
}

int projector_stack(Projector *p, StackId stack, StackId *ret) {
    uint32_t index;
    int r = table_intern(&p->known, &(KnownStack){.print = projector_print(p, stack)}, &index);
    if (r < 0)
        return r;
    Projection *known = &((KnownStack *)table_row(&p->known, index))->projection;
    r = known->flags ? 0 : project_stack(p, stack, known);
    *ret = known->id;
    return r < 0 ? r : passes(p, *known);
}
