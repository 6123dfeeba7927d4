#include "daemon/unwind/walk.h"

#include "common/base/hash.h"
#include "common/index/signal_frame.h"

#define RULE_CACHE_SIZE_MIN 8192
#define RULE_CACHE_SIZE_MAX (256 * KIB)
#define RULES_PER_FILE 16
#define KEY_OFFSET_BITS 34
#define UNMAPPED_KEY 1 /* no file has the ID 0, and all such frames are the same */
/* kernel.perf_event_max_stack: a chain this long may have been cut. */
#define KERNEL_CHAIN_MAX 127
#define PREFETCHED_BYTES (8 * KIB)
#define CACHE_LINE_BYTES 64
#define X86_64_RCX 2

/* An index lookup touches several cold cache lines, and stacks repeat their return addresses. */
typedef struct RuleCacheEntry {
    uint64_t key;
    UnwindRule rule;
} RuleCacheEntry;

/* One walk in progress. */
typedef struct Trail {
    Walker *walker;
    Walk *walk;
    const RawSample *sample;
    const SampleContext *context;
    const LibunwindSteps *steps;
    size_t steps_used;
    Mapping *mapping;     /* of the last frame */
    FoundRuntime *owner;  /* that has claimed its binary, or NULL */
    Registers registers;  /* of the frame to come */
    Registers checkpoint; /* the latest frame from which rules alone lead here */
    size_t checkpoint_depth;
    const Mapping *chain_mapping; /* the first of a runtime that has a chain of its own */
    RuntimeWalk runtimes;
} Trail;

int walker_new(Tracker *tracker, Runtimes *runtimes, Walker **ret) {
    Walker *w = calloc(1, sizeof *w);
    if (!w || !(w->rules = calloc(RULE_CACHE_SIZE_MIN, sizeof *w->rules)) ||
        merger_new(&w->merger) < 0) {
        walker_free(w);
        return -ENOMEM;
    }
    w->rule_count = RULE_CACHE_SIZE_MIN;
    w->tracker = tracker;
    w->runtimes = runtimes;
    *ret = w;
    return 0;
}

void walker_fit(Walker *w, size_t file_count) {
    if (w->rule_count >= MIN(file_count * RULES_PER_FILE, RULE_CACHE_SIZE_MAX))
        return;
    RuleCacheEntry *larger = calloc(2 * w->rule_count, sizeof *larger);
    if (!larger)
        return;
    free(w->rules);
    w->rules = larger;
    w->rule_count *= 2;
}

void walker_free(Walker *w) {
    if (!w)
        return;
    merger_free(w->merger);
    free(w->rules);
    free(w);
}

static bool stop(Trail *t, StackEnd end) {
    t->walk->end = end;
    return false;
}

static bool wait_for(Trail *t, const Module *module) {
    t->walk->status = WALK_WAITS;
    t->walk->awaited = module;
    return stop(t, STACK_NOT_INDEXED);
}

static uint64_t file_offset(const WalkFrame *frame) {
    return frame->address - frame->mapping->start + frame->mapping->offset;
}

static uint64_t frame_key(uint32_t id, uint64_t offset) {
    /* Kernel addresses are their own keys, and have the top bit set. */
    bool fits = offset >> KEY_OFFSET_BITS == 0 && id >> (63 - KEY_OFFSET_BITS) == 0;
    return fits ? (uint64_t)id << KEY_OFFSET_BITS | offset : 0;
}

/* Code in memory, in a file that is no binary, or in a binary's data. */
static bool is_generated(const WalkFrame *frame) {
    const Module *module = mapping_module(frame->mapping);
    if (!module || !module->index)
        return !frame->mapping->binary || frame->mapping->binary->is_generated ||
               (module && module->is_no_binary);
    const IndexInfo *info = index_info(module->index);
    for (const Segment *s = info->segments; s < info->segments + info->segment_count; s++)
        if (file_offset(frame) - s->offset < s->size)
            return false;
    return info->segment_count;
}

static void enter_mapping(Trail *t, const Mapping *m) {
    t->owner = runtimes_find_in_mapping(t->walker->runtimes, t->context->process, m);
    if (t->owner && !t->walk->build)
        t->walk->build = t->owner->build;
    if (t->owner && !t->chain_mapping && runtime_drivers[t->owner->process.id]->chain)
        t->chain_mapping = m;
}

/* Not for a process that has gone: its file may have gone too, and with it the reason. */
static bool is_due_for_retry(const Trail *t, const BinaryFile *file) {
    return file->retry_ns && t->sample->time_ns > file->retry_ns &&
           !t->context->thread->exited_ns && tracker_lookups(t->walker->tracker)->host->is_live;
}

/* Adds a user frame. False if the walk ends with it, or before it. */
static bool add_frame(Trail *t, uint64_t address, uint64_t sp) {
    Walk *walk = t->walk;
    if (walk->depth >= t->walker->frames_max)
        return stop(t, STACK_TOO_DEEP);
    Mapping *m = t->mapping;
    bool is_other_mapping = !m || address - m->start >= m->end - m->start;
    if (is_other_mapping)
        m = t->mapping = mappings_find(t->context->mappings, address);
    WalkFrame *frame = &walk->frames[walk->depth++];
    *frame = (WalkFrame){.address = address, .sp = sp, .mapping = m, .kind = FRAME_NATIVE};
    if (!m) {
        frame->key = UNMAPPED_KEY;
        return true;
    }

    if (m->file && is_due_for_retry(t, m->file))
        mapping_forget_file(m);
    if (m->binary && !mapping_index(m) &&
        mapping_find_file(m, t->walker->tracker, t->context) == -EAGAIN)
        return wait_for(t, NULL);
    const Module *module = mapping_module(m);
    if (module && module->request)
        return wait_for(t, module);
    if (is_other_mapping)
        enter_mapping(t, m);
    if (is_generated(frame)) {
        frame->kind = FRAME_JIT;
        frame->key = RUNTIME_KEYS;
    } else {
        frame->key = frame_key(mapping_index(m) ? m->file->id : m->binary->id, file_offset(frame));
    }
    return true;
}

static const UnwindRule *find_rule(Walker *w, const WalkFrame *frame) {
    RuleCacheEntry *entry = &w->rules[hash_u64(frame->key) & (w->rule_count - 1)];
    if (entry->key != frame->key || !frame->key) {
        entry->key = frame->key;
        entry->rule = index_find_rule(mapping_index(frame->mapping), file_offset(frame));
    }
    return &entry->rule;
}

static bool add_libunwind_mapping(LibunwindRequest *request, const Mapping *m) {
    for (size_t i = 0; i < request->mapping_count; i++)
        if (request->mappings[i].start == m->start)
            return true;
    if (request->mapping_count == LIBUNWIND_MAPPINGS_MAX)
        return false;
    request->mappings[request->mapping_count++] =
        (LibunwindMapping){m->start, m->end, m->offset, mapping_index(m)};
    return true;
}

static void ask_libunwind(Trail *t) {
    Walk *walk = t->walk;
    LibunwindRequest *request = &walk->libunwind;
    *request = (LibunwindRequest){t->context->process->uid, t->checkpoint, t->sample->stack};
    for (size_t i = t->checkpoint_depth; i < walk->depth; i++) {
        request->steps += walk->frames[i].kind != FRAME_INLINED;
        if (!add_libunwind_mapping(request, walk->frames[i].mapping))
            return;
    }
    if (walk->status != WALK_WAITS && t->steps_used < ARRAY_SIZE(t->steps->steps) &&
        request->steps <= LIBUNWIND_STEPS_MAX)
        walk->status = WALK_NEEDS_LIBUNWIND;
}

static void set_checkpoint(Trail *t) {
    t->checkpoint = t->registers;
    t->checkpoint_depth = t->walk->depth;
}

static StepResult step_by_libunwind(Trail *t) {
    if (!t->steps || t->steps_used == t->steps->count) {
        ask_libunwind(t);
        return STEP_NEEDS_LIBUNWIND;
    }
    StepResult result = t->steps->steps[t->steps_used].result;
    Arch arch = t->registers.arch;
    t->registers = t->steps->steps[t->steps_used++].registers;
    t->registers.arch = arch;
    set_checkpoint(t);
    return result;
}

/* On arm64 a frame record can be anywhere in its frame, so it does not give the caller's stack
 * pointer. The caller's own record does. */
static bool recover_sp(Trail *t, const UnwindRule *rule) {
    Registers *r = &t->registers;
    const ArchInfo *arch = arch_info(r->arch);
    t->runtimes.sp_is_inexact = false;
    if (rule->cfa_register == arch->fp)
        return true;
    uint64_t sp = r->value[arch->fp] - rule->fp_offset - rule->cfa_offset;
    if (rule->kind != RULE_PLAIN || rule->fp_how != SAVED_AT_CFA || sp < r->value[arch->sp])
        return false;
    r->value[arch->sp] = sp;
    return true;
}

static bool step_by_own_rule(Trail *t, const UnwindRule *rule) {
    if (t->runtimes.sp_is_inexact && !recover_sp(t, rule))
        return stop(t, STACK_JIT);

    StepResult result = rule_step(rule, &t->sample->stack, &t->registers);
    if (result == STEP_NEEDS_LIBUNWIND)
        result = step_by_libunwind(t);
    switch (result) {
    case STEP_OK:
        return true;
    case STEP_OUTERMOST:
        return stop(t, STACK_COMPLETE);
    case STEP_NO_RULE:
        return stop(t, STACK_NO_RULE);
    case STEP_COPY_ENDED:
        return stop(t, STACK_COPY_ENDED);
    case STEP_NEEDS_LIBUNWIND:
        return stop(t, STACK_LIBUNWIND_FAILED);
    default:
        return stop(t, STACK_BAD_FRAME);
    }
}

/* Moves from the last frame to its caller. */
static bool step(Trail *t, const WalkFrame *frame) {
    const UnwindRule *rule = NULL;
    if (frame->kind == FRAME_NATIVE) {
        const Index *index = mapping_index(frame->mapping);
        if (!index)
            return stop(t, STACK_NO_BINARY);
        if (index_info(index)->arch != t->registers.arch)
            return stop(t, STACK_NO_RULE);
        rule = find_rule(t->walker, frame);
        if (rule->kind != RULE_NONE && !(t->owner && runtime_drivers[t->owner->process.id]->step))
            return step_by_own_rule(t, rule);
    }

    switch (runtime_step(&t->runtimes, t->owner, rule, &t->registers)) {
    case RUNTIME_NOT_MINE:
        return rule ? step_by_own_rule(t, rule) : stop(t, STACK_JIT);
    case RUNTIME_STEPPED:
        set_checkpoint(t);
        return true;
    case RUNTIME_OUTERMOST:
        return stop(t, STACK_COMPLETE);
    case RUNTIME_COPY_ENDED:
        return stop(t, STACK_COPY_ENDED);
    default:
        return stop(t, rule ? STACK_NO_RULE : STACK_JIT);
    }
}

static RuleKind rule_kind_at(const Trail *t, uint64_t address) {
    const Mapping *m = mappings_find(t->context->mappings, address);
    const Index *index = m ? mapping_index(m) : NULL;
    return index ? index_find_rule(index, address - m->start + m->offset).kind : RULE_NONE;
}

/* In a system call the pc is past the instruction, and so past a function that ends with one, as
 * sigreturn's does. x86-64 shows that it was a system call by the copy of the pc in rcx, but
 * sigreturn overwrites that. False if a signal has left the registers half rewritten. */
static bool settle_registers(Trail *t) {
    Registers *r = &t->registers, saved;
    bool is_in_kernel = t->sample->kernel_chain.count > 0;
    bool is_on_signal_frame = signal_frame_is_on_top(r, &t->sample->stack, &saved);
    RuleKind before = is_in_kernel || is_on_signal_frame ? rule_kind_at(t, r->pc - 1) : RULE_NONE;
    if (before == RULE_SIGNAL) {
        r->pc_is_return = is_in_kernel || rule_kind_at(t, r->pc) != RULE_SIGNAL;
        return is_on_signal_frame;
    }
    r->pc_is_return = r->arch == ARCH_X86_64 && before != RULE_NONE &&
                      registers_know(r, X86_64_RCX) && r->value[X86_64_RCX] == r->pc &&
                      rule_kind_at(t, r->pc) == RULE_NONE;
    return !signal_has_torn(r, is_on_signal_frame ? &saved : NULL);
}

/* Each step needs the one before, so without this its cache misses would follow each other. */
static void prefetch_stack(const StackCopy *stack) {
    for (size_t offset = 0; offset < MIN(stack->size, PREFETCHED_BYTES); offset += CACHE_LINE_BYTES)
        __builtin_prefetch(stack->data + offset);
}

static void walk_stack(Trail *t) {
    prefetch_stack(&t->sample->stack);
    Walk *walk = t->walk;
    Registers *r = &t->registers;
    *r = t->sample->registers;
    if (!settle_registers(t)) {
        walk->end = STACK_NO_USER_STACK;
        return;
    }
    set_checkpoint(t);
    unsigned sp = arch_info(r->arch)->sp;
    /* A driver may hide frames, so the depth alone does not bound the steps. */
    for (size_t steps = 0; add_frame(t, r->pc - r->pc_is_return, r->value[sp]); steps++) {
        const WalkFrame *frame = &walk->frames[walk->depth - 1];
        if (!frame->mapping) {
            /* The thread was there for sure, but a caller that is nowhere may be made up. */
            walk->depth -= walk->depth - 1 > walk->kernel_depth;
            walk->end = STACK_NO_MAPPING;
            if (!t->runtimes.certain_depth)
                tracker_reload_maps(t->walker->tracker, t->context);
            return;
        }
        if (steps == 2 * (size_t)PROFILE_DEPTH_MAX)
            stop(t, STACK_TOO_DEEP);
        if (steps == 2 * (size_t)PROFILE_DEPTH_MAX || !step(t, frame))
            return;
    }
}

static uint64_t chain_address(const RawSample *sample, const CallChain *chain, size_t i) {
    return chain->addresses[i] - ((i > 0 || sample->still) && !sample->chains_point_at_calls);
}

static void add_user_chain(Trail *t) {
    const CallChain *chain = &t->sample->user_chain;
    t->walk->end = STACK_CALL_CHAIN;
    for (size_t i = 0; i < chain->count; i++) {
        if (!chain->addresses[i])
            continue;
        if (!add_frame(t, chain_address(t->sample, chain, i), 0))
            return;
        if (t->walk->frames[t->walk->depth - 1].kind == FRAME_JIT)
            runtime_step(&t->runtimes, NULL, NULL, NULL);
    }
    if (t->walk->depth == t->walk->kernel_depth)
        return;
    const WalkFrame *last = &t->walk->frames[t->walk->depth - 1];
    if (last->kind == FRAME_NATIVE && last->mapping && mapping_index(last->mapping) &&
        find_rule(t->walker, last)->kind == RULE_OUTERMOST)
        t->walk->end = STACK_COMPLETE;
}

static bool add_kernel_chain(Trail *t) {
    const RawSample *sample = t->sample;
    const CallChain *chain = &sample->kernel_chain;
    Walk *walk = t->walk;
    if (!kernel_symbols_are_ready(tracker_kernel(t->walker->tracker), chain->addresses,
                                  chain->count, sample->time_ns))
        wait_for(t, NULL);
    for (size_t i = 0; i < chain->count && walk->depth < t->walker->frames_max; i++) {
        uint64_t address = chain_address(sample, chain, i);
        if (chain->addresses[i])
            walk->frames[walk->depth++] =
                (WalkFrame){.key = address | 1ULL << 63, .address = address, .kind = FRAME_KERNEL};
    }
    walk->kernel_depth = walk->depth;
    return chain->count == KERNEL_CHAIN_MAX ? stop(t, STACK_TOO_DEEP) : true;
}

Walk *walker_walk(Walker *w, const RawSample *sample, const SampleContext *context,
                  const LibunwindSteps *steps) {
    RawSample with_other_stacks;
    Cursor items = cursor_make(sample->items, sample->items_size);
    if (cursor_u16(&(Cursor){items.data, items.size}) == ITEM_STACK) {
        with_other_stacks = *sample;
        with_other_stacks.stack.items = items;
        sample = &with_other_stacks;
    }
    Walk *walk = &w->walk;
    walk->status = WALK_DONE;
    walk->depth = walk->kernel_depth = walk->answer_count = 0;
    walk->depth_max = w->frames_max;
    walk->awaited = NULL;
    walk->build = NULL;
    walk->has_runtime_frames = false;
    Trail t = {.walker = w,
               .walk = walk,
               .sample = sample,
               .context = context,
               .steps = steps,
               .runtimes = {w->runtimes, walk, sample, context, w->runtime_scratch}};
    if (w->kernel_frames && !add_kernel_chain(&t))
        return walk;
    /* A process that is exiting has no user registers either, but it did have callers. */
    const Process *process = context->process;
    /* A look's samples come after the records, of which one may be of an exec. */
    bool is_of_earlier_program = sample->still && sample->time_ns < process->started_ns;
    if (process->is_kernel_thread || (sample->is_kernel_thread && !process->executable))
        walk->end = STACK_COMPLETE;
    else if (sample->registers.arch != ARCH_UNKNOWN && !context->is_in_exec &&
             !is_of_earlier_program)
        walk_stack(&t);
    else if (sample->user_chain.count > 0)
        add_user_chain(&t);
    else
        walk->end = STACK_NO_USER_STACK;

    runtime_walk_finish(&t.runtimes);
    FoundRuntime *chained =
        t.chain_mapping ? runtimes_find_in_mapping(w->runtimes, context->process, t.chain_mapping)
                        : NULL;
    if (chained && runtime_is_ready(&t.runtimes, chained))
        merge_frames(w->merger, &t.runtimes, chained, t.chain_mapping);
    return walk;
}
