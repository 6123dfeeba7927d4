#include "daemon/unwind/runtime_step.h"

#include "common/base/hash.h"
#include "common/base/text.h"

#define KERNEL_NAME_MAX 15 /* bytes of a thread's */

/* One frame, as it is offered. */
typedef struct Offer {
    RuntimeStep step;
    RuntimeWalk *walk;
    FoundRuntime *runtime;
    WalkFrame machine_frame; /* taken off the walk */
    size_t depth;            /* of the walk without it */
    bool is_replaced;
} Offer;

static void start_guessing(Offer *o) {
    o->step.is_guessing = true;
    if (!o->walk->certain_depth) {
        o->walk->certain_depth = o->depth + 1;
        o->walk->last_certain = o->machine_frame;
    }
}

static const RuntimeAnswer *ask(RuntimeStep *step, RuntimeQuery query, unsigned flags) {
    Offer *o = (Offer *)step;
    Walk *walk = o->walk->walk;
    const CachedAnswer *a;
    AnswerState state =
        runtimes_ask(o->walk->runtimes, o->runtime, &query, step->time_ns, flags, &a);
    if (state != ANSWER_AWAITED) {
        /* The description may have come with a sample that was passed over. */
        if (query.kind == QUERY_CODE && state == ANSWER_NONE && !o->walk->sample->still)
            runtimes_restart_reader(o->walk->runtimes, o->runtime, step->time_ns, true);
        walk_note_answer(walk, a);
        return state == ANSWER_HOLDS ? &a->answer : NULL;
    }
    walk->status = WALK_WAITS;
    if (flags & ASK_OPTIONAL)
        return NULL;
    start_guessing(o);
    return a ? &a->answer : NULL;
}

static void push(Walk *walk, const WalkFrame *frame) {
    if (walk->depth < walk->depth_max)
        walk->frames[walk->depth++] = *frame;
}

static void add_frame(RuntimeStep *step, const RuntimeFrame *frame) {
    Offer *o = (Offer *)step;
    WalkFrame added = walk_frame_of(frame, &o->machine_frame);
    if (frame->kind == FRAME_NATIVE) {
        if (o->machine_frame.kind != FRAME_NATIVE)
            return;
        added.address = o->machine_frame.address;
        added.key = RUNTIME_KEYS | hash_pair(added.key, o->machine_frame.key) >> 3;
    }
    push(o->walk->walk, &added);
    o->is_replaced |= frame->kind != FRAME_INLINED;
    step->is_named |= o->is_replaced;
    o->walk->walk->has_runtime_frames |= o->runtime->build != NULL;
}

static void hide_frame(RuntimeStep *step) {
    step->is_named = ((Offer *)step)->is_replaced = true;
}

static bool is_code(const RuntimeStep *step, uint64_t address) {
    return mappings_find(((const Offer *)step)->walk->context->mappings, address);
}

static bool has_mapping(const RuntimeStep *step, const char *path_suffix) {
    for (const Mappings *set = ((const Offer *)step)->walk->context->mappings; set;
         set = set->below)
        for (const Mapping *m = set->items; m < set->items + set->count; m++)
            if (path_suffix ? m->binary && text_ends_with(m->binary->path, path_suffix)
                            : !m->binary)
                return true;
    return false;
}

static void name_thread(RuntimeStep *step, uint64_t query_kind, uint64_t key) {
    const SampleContext *context = ((const Offer *)step)->walk->context;
    Thread *t = context->thread;
    if (t->whole_name || t->exited_ns || step->is_guessing || strlen(t->name) != KERNEL_NAME_MAX ||
        !text_equal(t->name, context->thread_name))
        return;
    RuntimeQuery query = {query_kind, {key}};
    memcpy(&query.words[1], t->name, KERNEL_NAME_MAX);
    const RuntimeAnswer *a = ask(step, query, ASK_OPTIONAL);
    if (a && a->frame_count && text_after(a->frames[0].name, t->name))
        thread_set_whole_name(t, a->frames[0].name);
}

static Cursor find_items(RuntimeStep *step) {
    Offer *o = (Offer *)step;
    Cursor items;
    if (!runtimes_find_items(o->walk->runtimes, o->runtime, o->walk->sample, &items))
        o->walk->walk->status = WALK_WAITS;
    return items;
}

static const RuntimeServices services = {ask,         add_frame,   hide_frame, is_code,
                                         has_mapping, name_thread, find_items};

bool runtime_is_ready(RuntimeWalk *w, FoundRuntime *f) {
    w->walk->build = f->build ?: w->walk->build;
    if (f->is_refused || !runtime_drivers[f->process.id]->needs_setup)
        return !f->is_refused;
    if (!f->setup) {
        const CachedAnswer *a;
        if (runtimes_ask(w->runtimes, f, &(RuntimeQuery){QUERY_SETUP}, w->sample->time_ns, 0, &a) ==
            ANSWER_AWAITED)
            w->walk->status = WALK_WAITS;
        else if (a)
            runtimes_set_up(w->runtimes, f, a);
    }
    if (!(w->scratch_in_use >> f->process.id & 1))
        walk_note_answer(w->walk, f->setup);
    return f->setup;
}

static RuntimeResult offer_to(Offer *o, FoundRuntime *f, CodePlace place) {
    RuntimeWalk *w = o->walk;
    RuntimeId id = f ? f->process.id : 0;
    if (!f || !runtime_drivers[id]->step || !runtime_is_ready(w, f))
        return RUNTIME_NOT_MINE;
    if (!(w->scratch_in_use >> id & 1)) {
        memset(w->scratch[id], 0, sizeof w->scratch[id]);
        if (runtime_drivers[id]->reader.size && !w->sample->items_size && !w->sample->still &&
            !w->context->thread->exited_ns)
            runtimes_restart_reader(w->runtimes, f, w->sample->time_ns, false);
    }
    w->scratch_in_use |= 1U << id;

    o->runtime = f;
    o->step.layout = f->process.layout;
    o->step.bias = f->process.bias;
    o->step.scratch = w->scratch[id];
    o->step.place = place;
    return runtime_drivers[id]->step(&o->step);
}

static RuntimeResult offer_to_all(Offer *o, FoundRuntime *owner) {
    RuntimeWalk *w = o->walk;
    const UnwindRule *rule = o->step.rule;
    RuntimeResult result = offer_to(o, owner, PLACE_OWN_BINARY);
    if (rule && rule->kind != RULE_NONE)
        return result;

    if (!rule && !w->has_searched &&
        !runtimes_search(w->runtimes, w->context, w->sample->time_ns)) {
        w->walk->status = WALK_WAITS;
        start_guessing(o);
        return RUNTIME_CUT;
    }
    w->has_searched |= !rule;
    for (RuntimeId id = RUNTIME_COUNT; result == RUNTIME_NOT_MINE && id-- > 0;) {
        FoundRuntime *f = runtimes_find(w->runtimes, w->context->process, id);
        if (f != owner)
            result = offer_to(o, f, rule ? PLACE_NO_RULE : PLACE_GENERATED);
    }
    return result;
}

static void apply_label(Offer *o) {
    RuntimeWalk *w = o->walk;
    o->step.stack = NULL;
    offer_to(o, runtimes_find(w->runtimes, w->context->process, RUNTIME_FALLBACK), PLACE_GENERATED);
    if (o->step.is_named)
        return;
    RuntimeFrame frame = {o->step.label, "", .kind = FRAME_JIT};
    frame.function = hash_bytes(frame.name, strlen(frame.name));
    add_frame(&o->step, &frame);
}

RuntimeResult runtime_step(RuntimeWalk *w, FoundRuntime *owner, const UnwindRule *rule,
                           Registers *registers) {
    Walk *walk = w->walk;
    const WalkFrame *frame = &walk->frames[--walk->depth];
    Offer o = {
        .step = {.services = &services,
                 .keeps_frame_pointers = w->context->process->keeps_frame_pointers,
                 .time_ns = w->sample->time_ns,
                 .stack = registers ? &w->sample->stack : NULL,
                 .items = cursor_make(w->sample->items, w->sample->items_size),
                 .address = frame->address,
                 .path = frame->mapping->binary ? frame->mapping->binary->path : "",
                 .is_shared = frame->mapping->is_shared,
                 .rule = rule,
                 .is_guessing = w->certain_depth,
                 .is_named = frame->kind == FRAME_NATIVE,
                 .registers = registers},
        .walk = w,
        .machine_frame = *frame,
        .depth = walk->depth,
    };
    RuntimeResult result = offer_to_all(&o, owner);
    if (o.step.label && !o.step.is_named)
        apply_label(&o);
    /* A stack that ends here must say where. */
    if (!o.is_replaced || (walk->depth == o.depth && result != RUNTIME_STEPPED))
        push(walk, &o.machine_frame);
    if (result == RUNTIME_STEPPED)
        w->sp_is_inexact = o.step.sp_is_inexact;
    return result;
}

void runtime_walk_finish(RuntimeWalk *w) {
    if (!w->certain_depth)
        return;
    w->walk->depth = w->certain_depth;
    w->walk->frames[w->certain_depth - 1] = w->last_certain;
    w->walk->end = STACK_NOT_INDEXED;
}
