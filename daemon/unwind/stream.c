#include "daemon/unwind/stream.h"

/* A stack that fills 3/8 of its copy is noted even before one of its thread has been cut. */
static bool is_worth_remembering(const Thread *thread, const Walk *walk, size_t capacity) {
    if (walk->depth == walk->kernel_depth)
        return false;
    uint64_t size = walk->frames[walk->depth - 1].sp - walk->frames[walk->kernel_depth].sp;
    /* More than the copy has is the distance to another stack. */
    return thread->stack_was_cut || (size >= capacity / 8 * 3 && size <= capacity);
}

static int intern_stack(UnwindStream *s, const RawSample *raw, const SampleContext *context,
                        const Walk *walk, bool may_join, StackEnd *end, StackId *ret) {
    Profile *profile = s->sink.profile;
    StackId callers = walk->end;
    if (may_join && walk->end == STACK_COPY_ENDED) {
        context->thread->stack_was_cut = true;
        if (join_find(&s->joins, profile, context->thread, walk, &callers) > 0)
            *end = STACK_JOINED;
    }
    int r = namer_intern(s->namer, walk, callers, ret);
    if (r >= 0 && may_join && *end <= STACK_JOINED &&
        is_worth_remembering(context->thread, walk, raw->stack_capacity))
        join_remember(&s->joins, profile, context->thread, walk, *ret);
    return r;
}

static int intern_event(UnwindStream *s, const EventType *event) {
    if (s->event == event && s->event_generation == s->sink.profile->generation)
        return 0;
    int r = profile_intern_event_type(s->sink.profile, event, &s->event_id);
    if (r < 0)
        return r;
    s->event = event;
    s->event_generation = s->sink.profile->generation;
    return 0;
}

static const Mapping *binary_of(const WalkFrame *frame) {
    return frame->kind == FRAME_JIT ? NULL : frame->mapping;
}

static void count_trouble(UnwindStream *s, const Process *process, const Walk *walk, StackEnd end,
                          uint64_t time_ns) {
    const char *program = process->executable ? process->executable : process->name;
    const WalkFrame *leaf = &walk->frames[walk->kernel_depth];
    if (end > STACK_JOINED)
        troubles_count_cut(&s->troubles,
                           walk->depth ? binary_of(&walk->frames[walk->depth - 1]) : NULL, program,
                           end);
    if (namer_leaf_is_nameless(s->namer))
        troubles_count_nameless(&s->troubles, binary_of(leaf), program, leaf->kind == FRAME_JIT);
    if (namer_leaf_is_nameless(s->namer) && binary_of(leaf) && leaf->mapping->file)
        module_note_nameless(leaf->mapping->file->module, process->pid, time_ns);
    if (walk->build && !s->sink.is_background) {
        walk->build->samples++;
        walk->build->sampled_ns = time_ns;
        walk->build->with_frames += walk->has_runtime_frames;
    }
}

static void show_cut(UnwindStream *s, const Sample *sample, RawSample raw,
                     const SampleContext *context, const Walk *walk) {
    AUTO(buffer_done) Buffer answers = {0};
    for (size_t i = 0; i < walk->answer_count; i++)
        answer_save(walk->answers[i], &answers);
    raw.saved_answers = cursor_make(answers.data, answers.size);
    s->sink.cut(s->sink.userdata, sample, &raw, context);
}

void unwind_stream_emit(UnwindStream *s, const RawSample *raw, const SampleContext *context,
                        const Walk *walk, bool may_join) {
    Sample sample = {.time_ns = raw->time_ns, .cpu = MIN(raw->cpu, SAMPLE_NO_CPU), .count = 1};
    StackEnd end = walk->end;
    if (intern_event(s, raw->event) < 0 ||
        sample_context_intern_task(context, s->sink.profile, &sample.task) < 0 ||
        intern_stack(s, raw, context, walk, may_join, &end, &sample.stack) < 0) {
        s->sink.lost(s->sink.userdata);
        return;
    }
    sample.event = s->event_id;
    memcpy(sample.values, raw->values, sizeof sample.values);

    s->stats.ends[end]++;
    count_trouble(s, context->process, walk, end, raw->time_ns);
    if (end > STACK_JOINED && s->sink.cut)
        show_cut(s, &sample, *raw, context, walk);
    s->sink.sample(s->sink.userdata, &sample, context->lineage);
}

StreamStats unwinder_stream_stats(const UnwindStream *s) {
    StreamStats stats = s->stats;
    stats.binaries = s->troubles.items;
    stats.binary_count = s->troubles.count;
    return stats;
}
