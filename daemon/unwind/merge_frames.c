#include "daemon/unwind/merge_frames.h"

#include "common/base/hash.h"
#include "common/base/text.h"

#define CACHE_SIZE 1024
#define PASSAGES_MAX 2 /* in a row */
/* A smaller evaluator has a frame like that of many other functions. */
#define DISTINCT_EVALUATOR_BYTES (4 * KIB)

typedef enum Role {
    ROLE_OTHER,
    ROLE_EVALUATOR,
    ROLE_CALL_HELPER,
    ROLE_LOOP,
    ROLE_PASSAGE,
    ROLE_SWITCHER,
    ROLE_FINALIZER,
} Role;

/* The native frames that a run of the evaluator takes up. */
typedef struct Run {
    uint32_t innermost, outermost;
} Run;

typedef struct CacheEntry {
    uint64_t key;
    uint32_t value;
} CacheEntry;

struct Merger {
    RuntimeWalk *runtime_walk;
    FoundRuntime *runtime;
    const BinaryFile *file; /* that has it */
    const IndexRuntime *claim;
    const RuntimeChain *chain;
    Walk *walk;
    size_t next;  /* the first native frame that has not been dealt with */
    size_t depth; /* of `frames` */
    bool has_frames;
    CacheEntry roles[CACHE_SIZE];
    Run runs[PROFILE_DEPTH_MAX];         /* outermost first */
    WalkFrame frames[PROFILE_DEPTH_MAX]; /* the user frames that result */
};

/* The frames that one run of the evaluator has. */
typedef struct Group {
    Cursor items;
    size_t count;
    uint64_t anchor; /* or 0 */
} Group;

int merger_new(Merger **ret) {
    Merger *w = calloc(1, sizeof *w);
    if (!w)
        return -ENOMEM;
    *ret = w;
    return 0;
}

void merger_free(Merger *w) {
    free(w);
}

/* Compilers move a function's unlikely paths elsewhere. Without a symbol, such a part is known by
 * starting with the function's frame already in place. */
static bool is_part_of_evaluator(const Index *index, const IndexFunction *part, const char *name) {
    const IndexRuntime *claim = &index_info(index)->runtime;
    if (*part->name)
        return strncmp(part->name, name, strlen(name)) == 0 && part->name[strlen(name)] == '.';
    UnwindRule own = index_find_rule(index, part->start);
    UnwindRule body = index_find_rule(index, claim->evaluator_offset + claim->evaluator_size / 2);
    return claim->evaluator_size >= DISTINCT_EVALUATOR_BYTES && own.kind != RULE_NONE &&
           memcmp(&own, &body, sizeof own) == 0;
}

static bool starts_with_any(const char *name, const char *const *prefixes) {
    while (prefixes && *prefixes && !text_after(name, *prefixes))
        prefixes++;
    return prefixes && *prefixes;
}

static Role look_up_role(const RuntimeChain *chain, const WalkFrame *frame) {
    const Index *index = mapping_index(frame->mapping);
    const IndexRuntime *claim = &index_info(index)->runtime;
    uint64_t offset = frame->address - frame->mapping->start + frame->mapping->offset;
    if (offset - claim->evaluator_offset < claim->evaluator_size)
        return ROLE_EVALUATOR;

    IndexFunction function;
    if (!index_find_function(index, offset, &function))
        return ROLE_OTHER;
    if (is_part_of_evaluator(index, &function, chain->evaluator))
        return ROLE_EVALUATOR;
    if (chain->loop && text_after(function.name, chain->loop))
        return ROLE_LOOP;
    if (starts_with_any(function.name, chain->switchers))
        return ROLE_SWITCHER;
    if (starts_with_any(function.name, chain->finalizers))
        return ROLE_FINALIZER;
    if (!*function.name || starts_with_any(function.name, chain->passages))
        return ROLE_PASSAGE;
    return starts_with_any(function.name, chain->call_helpers) ? ROLE_CALL_HELPER : ROLE_OTHER;
}

static bool is_in_interpreter(const Merger *w, size_t i) {
    const WalkFrame *frame = &w->walk->frames[i];
    return frame->kind == FRAME_NATIVE && frame->mapping && frame->mapping->file == w->file;
}

static Role role_of(Merger *w, size_t i) {
    const WalkFrame *frame = &w->walk->frames[i];
    if (!is_in_interpreter(w, i))
        return ROLE_OTHER;
    CacheEntry *cached = &w->roles[hash_u64(frame->key) % CACHE_SIZE];
    if (cached->key != frame->key || !frame->key)
        *cached = (CacheEntry){frame->key, look_up_role(w->chain, frame)};
    return cached->value;
}

/* The walk's depth if there is none. */
static size_t find_evaluator(Merger *w, size_t from) {
    while (from < w->walk->depth && role_of(w, from) != ROLE_EVALUATOR)
        from++;
    return from;
}

/* The walk's depth if it is not within a frame whose extent is known. */
static size_t find_anchor(const Merger *w, uint64_t anchor) {
    const Walk *walk = w->walk;
    for (size_t i = w->next; i + 1 < walk->depth; i++)
        if (anchor >= walk->frames[i].sp && anchor < walk->frames[i + 1].sp)
            return i;
    return walk->depth;
}

static void put(Merger *w, const WalkFrame *frame) {
    if (w->depth < PROFILE_DEPTH_MAX)
        w->frames[w->depth++] = *frame;
}

static void put_native_until(Merger *w, size_t end) {
    for (; w->next < end; w->next++)
        put(w, &w->walk->frames[w->next]);
}

static void skip_call_helpers_until(Merger *w, size_t end) {
    size_t i = w->next;
    while (i < end && role_of(w, i) == ROLE_CALL_HELPER)
        i++;
    if (i == end)
        w->next = end;
}

static uint32_t find_line(const RuntimeAnswer *code, int32_t offset) {
    if (offset < 0)
        return code->frames->first_line;
    const LineRange *rows = (const LineRange *)code->data.data;
    size_t count = code->data.size / sizeof *rows, low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (rows[middle].end <= (uint32_t)offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count ? rows[low].line : 0;
}

static int put_interpreted(Merger *w, const Item *item, const WalkFrame *evaluator) {
    const CachedAnswer *code;
    AnswerState state = runtimes_ask(w->runtime_walk->runtimes, w->runtime,
                                     &(RuntimeQuery){QUERY_CODE, {item->value}},
                                     w->runtime_walk->sample->time_ns, 0, &code);
    if (state != ANSWER_HOLDS || code->answer.frame_count != 1)
        return state == ANSWER_AWAITED ? -EAGAIN : -ENOENT;
    walk_note_answer(w->walk, code);
    RuntimeFrame frame = *code->answer.frames;
    frame.line = w->chain->counts_runs ? (uint32_t)MAX(item->number, 0)
                                       : find_line(&code->answer, item->number);
    WalkFrame merged = walk_frame_of(&frame, evaluator);
    put(w, &merged);
    return 0;
}

static int replace(Merger *w, Run run, Group *group) {
    if (w->has_frames)
        skip_call_helpers_until(w, run.innermost);
    put_native_until(w, run.innermost);
    w->next = run.outermost + 1;
    w->has_frames |= group->count > 0;
    /* Generated code does not note its place as it goes. */
    bool lacks_line =
        run.innermost == w->walk->kernel_depth && w->walk->frames[run.innermost].kind == FRAME_JIT;
    Item item;
    Cursor bytes;
    for (size_t left = group->count; left > 0 && items_next(&group->items, &item, &bytes);) {
        if (item.kind != ITEM_FRAME)
            continue;
        item.number = lacks_line && left == group->count ? 0 : item.number;
        int r = put_interpreted(w, &item, &w->walk->frames[run.outermost]);
        if (r < 0)
            return r;
        left--;
    }
    return 0;
}

/* False after the last. */
static bool next_group(Cursor *items, bool has_anchors, Group *ret) {
    Group group = {.items = *items};
    Item item;
    Cursor bytes;
    while ((has_anchors || group.count == 0) && items_next(items, &item, &bytes)) {
        group.count += item.kind == ITEM_FRAME;
        if (item.kind == ITEM_ANCHOR && group.count > 0) {
            group.anchor = item.value;
            break;
        }
    }
    *ret = group;
    return group.count > 0;
}

/* ITEM_END, ITEM_TOO_DEEP, or another kind if the chain is broken. */
static ItemKind survey(Cursor items, size_t *ret_frames, size_t *ret_runs) {
    Item item;
    Cursor bytes;
    ItemKind last = ITEM_FRAME;
    for (*ret_frames = *ret_runs = 0; items_next(&items, &item, &bytes); last = item.kind) {
        *ret_frames += item.kind == ITEM_FRAME;
        *ret_runs += item.kind == ITEM_RUN_END;
    }
    return last;
}

static bool is_all_interpreter(const Merger *w, size_t from, size_t to) {
    while (from < to && is_in_interpreter(w, from))
        from++;
    return from == to;
}

/* Without anchors, frames and runs of the evaluator are paired by counting. The innermost run has
 * no frame while it starts and while it ends, which only the totals can show. */
static int pass_idle_evaluator(Merger *w, size_t frames, bool is_whole) {
    const Walk *walk = w->walk;
    size_t innermost = find_evaluator(w, w->next), outermost = innermost, second = innermost;
    size_t count = 0;
    for (size_t i = innermost; i < walk->depth; i = find_evaluator(w, i + 1), count++) {
        second = outermost;
        outermost = i;
    }
    bool is_running = innermost == walk->kernel_depth;
    if (!is_whole)
        return is_running ? -EBADMSG : 0;
    if (count == frames)
        return 0;
    /* A greenlet leaves runs below it whose frames are in another chain. */
    if (count != frames + 1 || !is_running || !is_all_interpreter(w, second, outermost))
        return -EBADMSG;
    put_native_until(w, innermost + 1);
    return 0;
}

static int replace_all(Merger *w, Cursor items, bool is_too_deep) {
    const Walk *walk = w->walk;
    bool has_anchors = w->claim->has_anchors;
    for (Group group; next_group(&items, has_anchors, &group);) {
        if (has_anchors && !group.anchor && !is_too_deep)
            return -EBADMSG;
        size_t at = group.anchor ? find_anchor(w, group.anchor) : find_evaluator(w, w->next);
        /* The frames that are left belong to the part of the stack that was cut off. */
        if (at == walk->depth && walk->end != STACK_COMPLETE && w->has_frames)
            return 0;
        if (at == walk->depth || !is_in_interpreter(w, at))
            return -EBADMSG;
        int r = replace(w, (Run){at, at}, &group);
        if (r < 0)
            return r;
    }
    return 0;
}

static Run run_from(Merger *w, size_t evaluator) {
    Run run = {evaluator, evaluator};
    for (size_t i = evaluator; i-- > w->next && run.innermost - i <= PASSAGES_MAX + 1;) {
        Role role = role_of(w, i);
        if (role == ROLE_LOOP || w->walk->frames[i].kind == FRAME_JIT ||
            (role == ROLE_EVALUATOR && w->chain->reenters))
            run.innermost = i;
        else if (role != ROLE_PASSAGE)
            break;
    }
    return run;
}

/* Gives none while the chain is being relinked. */
static size_t find_runs(Merger *w) {
    size_t count = 0;
    bool is_switching = false;
    for (size_t i = w->walk->depth; i-- > w->next;) {
        Role role = role_of(w, i);
        is_switching = role == ROLE_SWITCHER || (is_switching && role != ROLE_EVALUATOR);
        if (role == ROLE_EVALUATOR) {
            w->runs[count] = run_from(w, i);
            i = w->runs[count++].innermost;
        }
    }
    return is_switching ? 0 : count;
}

/* The frames up to the end of a run, or with `takes_all` all that are left. */
static Group next_run(Cursor *items, bool takes_all) {
    Group group = {.items = *items};
    Item item;
    for (Cursor bytes;
         items_next(items, &item, &bytes) && (takes_all || item.kind != ITEM_RUN_END);)
        group.count += item.kind == ITEM_FRAME;
    return group;
}

static bool has_finalizer_between_runs(Merger *w, size_t count) {
    for (size_t i = w->runs[count - 1].outermost; i < w->runs[0].innermost; i++)
        if (role_of(w, i) == ROLE_FINALIZER)
            return true;
    return false;
}

/* A run's first frame is made before the evaluator is called, and is gone before that returns. So
 * either side may have one more, which is the innermost. Where part of either is cut off, or a
 * finalizer may have been called by the run that has no frame, that cannot be told: then all frames
 * go to the innermost run, and the stack ends with them. */
static int replace_runs(Merger *w, Cursor items, size_t chain_runs, bool is_too_deep) {
    size_t count = find_runs(w);
    if (w->walk->end == STACK_COMPLETE && count > chain_runs && chain_runs > 0 &&
        has_finalizer_between_runs(w, count))
        w->walk->end = STACK_BAD_FRAME;
    if (count > 0 && (is_too_deep || (w->walk->end != STACK_COMPLETE && count != chain_runs))) {
        Group all = next_run(&items, true);
        int r = replace(w, w->runs[count - 1], &all);
        w->next = w->walk->depth;
        return r;
    }
    if (count == chain_runs + 1)
        count--;
    else if (count + 1 == chain_runs)
        next_run(&items, false);
    else if (count != chain_runs)
        return -EBADMSG;

    int r = 0;
    while (r >= 0 && count-- > 0) {
        Group group = next_run(&items, count == 0);
        r = replace(w, w->runs[count], &group);
    }
    return r;
}

static int merge(Merger *w, Cursor items) {
    Walk *walk = w->walk;
    size_t frames, runs;
    ItemKind last = survey(items, &frames, &runs);
    if (last != ITEM_END && (last != ITEM_TOO_DEEP || frames == 0))
        return -EBADMSG;
    w->next = walk->kernel_depth;
    w->depth = 0;
    w->has_frames = false;

    bool is_too_deep = last == ITEM_TOO_DEEP;
    int r = 0;
    if (w->chain->counts_runs)
        r = replace_runs(w, items, runs, is_too_deep) ?: w->has_frames ? 0 : -ENODATA;
    else if (!w->claim->has_anchors)
        r = pass_idle_evaluator(w, frames, walk->end == STACK_COMPLETE && !is_too_deep);
    if (r >= 0 && !w->chain->counts_runs)
        r = replace_all(w, items, is_too_deep);
    if (r < 0)
        return r;
    if (!is_too_deep)
        put_native_until(w, walk->depth);

    size_t depth = MIN(w->depth, walk->depth_max - walk->kernel_depth);
    if (is_too_deep || depth < w->depth)
        walk->end = STACK_TOO_DEEP;
    memcpy(walk->frames + walk->kernel_depth, w->frames, depth * sizeof *w->frames);
    walk->depth = walk->kernel_depth + depth;
    return 0;
}

void merge_frames(Merger *m, RuntimeWalk *w, FoundRuntime *runtime, const Mapping *mapping) {
    const RawSample *sample = w->sample;
    m->runtime_walk = w;
    m->runtime = runtime;
    m->file = mapping->file;
    m->claim = &index_info(mapping_index(mapping))->runtime;
    m->chain = runtime_drivers[runtime->process.id]->chain;
    m->walk = w->walk;
    Cursor items;
    int r = runtimes_find_items(w->runtimes, runtime, sample, &items) ? merge(m, items) : -EAGAIN;
    w->walk->has_runtime_frames |= r >= 0;
    if (r == -EAGAIN && w->walk->status == WALK_DONE)
        w->walk->status = WALK_WAITS;
    /* The description may have come with a sample that was passed over. */
    if (!sample->still && (r == -ENOENT || (!sample->items_size && !w->context->thread->exited_ns)))
        runtimes_restart_reader(w->runtimes, runtime, sample->time_ns, r == -ENOENT);
}
