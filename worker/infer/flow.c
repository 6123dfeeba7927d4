#include "worker/infer/flow.h"

#include "common/base/sorted.h"

#define FUNCTION_BYTES_MAX (256 * KIB)
#define SPLITS_MAX 64

typedef struct Edge {
    uint64_t address;
    FrameState state;
} Edge;

typedef struct Edges {
    Edge *items;
    size_t count, capacity;
} Edges;

typedef struct Walk {
    FlowContext *context;
    uint64_t start, limit, end;
    Table points;
    Edges jumps;
    Edges
        returns; /* after calls, which may never return: followed last, and dropped in a conflict */
    bool failed;
    bool must_stay; /* any way out is a failure */

    bool has_return, has_tail_call, has_call_in_frame, has_call_without_frame;
    bool has_other_exit; /* an indirect jump, or one to code that may be no function */
    bool has_stray_jump; /* out of the function, with its frame still there */
    bool has_switch, switches_differ;
    FrameState switch_state;
} Walk;

const EntryPoint *flow_next_entry(const FlowContext *context, uint64_t address) {
    size_t i = SORTED_COUNT_BELOW(context->entries, context->entry_count, address, address);
    return i < context->entry_count ? &context->entries[i] : NULL;
}

uint64_t flow_next_instruction(FlowContext *context, uint64_t address, uint64_t limit) {
    Instruction i;
    while (address < limit && context->budget-- > 0 &&
           machine_step(context->arch, context->code, address, NULL, &i) &&
           (i.flow == FLOW_PADDING || i.flow == FLOW_TRAP))
        address += i.size;
    return address;
}

static void push(Walk *w, Edges *edges, uint64_t address, const FrameState *state) {
    if (ARRAY_RESERVE(edges->items, edges->capacity, edges->count + 1) < 0)
        w->failed = true;
    else
        edges->items[edges->count++] = (Edge){address, *state};
}

static bool has_no_frame(const Walk *w, const FrameState *s) {
    FrameState entry = frame_at_entry(w->context->arch);
    return s->life != LIFE_OUTERMOST && s->sp_height == entry.sp_height &&
           s->places[KEPT_RETURN] == entry.places[KEPT_RETURN];
}

static bool is_possible(const Walk *w, const FrameState *s) {
    if (s->life == LIFE_OUTERMOST)
        return true;
    if (s->sp_height == HEIGHT_UNKNOWN)
        return s->fp_height != HEIGHT_UNKNOWN;
    return s->sp_height >= frame_at_entry(w->context->arch).sp_height;
}

/* Keeps what is true on both paths. False if they cannot both be right. */
static bool merge(FrameState *into, const FrameState *other) {
    if (into->life == LIFE_OUTERMOST || other->life == LIFE_OUTERMOST)
        return into->life == other->life;
    if (into->fp_height != other->fp_height)
        into->fp_height = HEIGHT_UNKNOWN;
    if (into->sp_height != other->sp_height) {
        /* As in a loop that probes the stack page by page. */
        into->sp_height = HEIGHT_UNKNOWN;
        if (into->fp_height == HEIGHT_UNKNOWN)
            return false;
    }
    for (unsigned i = 0; i < KEPT_COUNT; i++)
        if (into->places[i] != other->places[i])
            into->places[i] = PLACE_LOST;
    return true;
}

static const EntryPoint *entry_at(const Walk *w, uint64_t address) {
    const EntryPoint *entry = address ? flow_next_entry(w->context, address) : NULL;
    return entry && entry->address == address ? entry : NULL;
}

static void call(Walk *w, uint64_t target, const Edge *next) {
    if (next->state.sp_height == frame_at_entry(w->context->arch).sp_height)
        w->has_call_without_frame = true;
    else
        w->has_call_in_frame = true;
    const EntryPoint *entry = entry_at(w, target);
    if (!entry || !entry->never_returns)
        push(w, &w->returns, next->address, &next->state);
}

static void jump(Walk *w, uint64_t target, const FrameState *s) {
    if (target >= w->start && target < w->limit) {
        push(w, &w->jumps, target, s);
        return;
    }
    w->failed |= w->must_stay;
    if (s->life == LIFE_OUTERMOST)
        return;
    const EntryPoint *entry = entry_at(w, target);
    if (entry && entry->evidence == EVIDENCE_CALLED) {
        w->has_tail_call = true;
        w->failed |= !has_no_frame(w, s);
        return;
    }
    w->has_other_exit = true;
    if (target) {
        w->has_stray_jump |= !has_no_frame(w, s);
    } else if (!w->has_switch || has_no_frame(w, &w->switch_state)) {
        /* An indirect jump without a frame may be a tail call, so one with a frame is preferred. */
        w->has_switch = true;
        w->switch_state = *s;
    } else if (!has_no_frame(w, s)) {
        w->switches_differ |= !merge(&w->switch_state, s);
    }
}

static void branch(Walk *w, const Instruction *i, FrameState *s) {
    FrameState taken = *s;
    if (s->life == LIFE_AFTER_CLONE && i->condition != IF_OTHER) {
        taken.life = i->condition == IF_ZERO ? LIFE_OUTERMOST : LIFE_CALLED;
        s->life = i->condition == IF_ZERO ? LIFE_CALLED : LIFE_OUTERMOST;
    }
    jump(w, i->target, &taken);
}

/* Records the state at an instruction. Returns its point if the walk has to go on from there. */
static FlowPoint *arrive(Walk *w, Edge *edge, bool may_yield) {
    uint32_t id;
    int r = table_intern(&w->points, &(FlowPoint){edge->address, edge->state, {0}}, &id);
    if (r < 0 || w->context->budget-- <= 0) {
        w->failed = true;
        return NULL;
    }
    FlowPoint *point = table_row(&w->points, id);
    if (point->instruction.size) {
        FrameState merged = point->state;
        bool agrees = merge(&merged, &edge->state);
        w->failed |= !agrees && !may_yield;
        if (!agrees || memcmp(&merged, &point->state, sizeof merged) == 0)
            return NULL;
        edge->state = point->state = merged;
    }
    return point;
}

static void follow_edge(Walk *w, Edge edge, bool may_yield) {
    for (FlowPoint *point; edge.address < w->limit && (point = arrive(w, &edge, may_yield));) {
        Instruction *i = &point->instruction;
        FrameState *s = &edge.state;
        if (!machine_step(w->context->arch, w->context->code, edge.address, s, i) ||
            !is_possible(w, s)) {
            w->failed = true;
            return;
        }
        edge.address += i->size;
        w->end = MAX(w->end, edge.address);
        may_yield &= i->flow == FLOW_PADDING;
        switch (i->flow) {
        case FLOW_CALL:
            call(w, i->target, &edge);
            return;
        case FLOW_BRANCH:
            branch(w, i, s);
            break;
        case FLOW_JUMP:
            jump(w, i->target, s);
            return;
        case FLOW_RETURN:
            w->has_return = true;
            w->failed |= w->must_stay || !has_no_frame(w, s);
            return;
        case FLOW_TRAP:
            return;
        default:
            w->failed |= w->must_stay && !may_yield && edge.address >= w->limit;
        }
    }
}

static void follow_edges(Walk *w) {
    while (!w->failed && w->jumps.count + w->returns.count > 0) {
        Edges *edges = w->jumps.count ? &w->jumps : &w->returns;
        follow_edge(w, edges->items[--edges->count], edges == &w->returns);
    }
}

static int compare_points(const void *left, const void *right) {
    const FlowPoint *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static Table sorted_points(Walk *w) {
    Table sorted = TABLE_KEYED(FlowPoint, state);
    for (uint32_t i = 0; i < w->points.count; i++)
        w->failed |= table_append(&sorted, table_row(&w->points, i)) < 0;
    if (sorted.count)
        qsort(sorted.rows, sorted.count, sorted.row_size, compare_points);
    return sorted;
}

static void walk_done(Walk *w) {
    table_done(&w->points);
    free(w->jumps.items);
    free(w->returns.items);
}

static Walk walk_new(FlowContext *context, uint64_t start, uint64_t limit) {
    return (Walk){.context = context,
                  .start = start,
                  .limit = MIN(limit, start + FUNCTION_BYTES_MAX),
                  .points = TABLE_KEYED(FlowPoint, state)};
}

static void follow_from(Walk *w, uint64_t address, const FrameState *state) {
    push(w, &w->jumps, address, state);
    follow_edges(w);
}

/* Whether the code after a function's known end is a case of its switch, and not the next function:
 * it must jump back, or take down the frame. */
static bool is_last_case(const Walk *w, uint64_t address) {
    if (w->context->knows_ends && !has_no_frame(w, &w->switch_state))
        return true;
    AUTO(walk_done) Walk trial = walk_new(w->context, address, w->limit);
    follow_from(&trial, address, &w->switch_state);
    if (trial.failed)
        return false;
    for (uint32_t n = 0; n < trial.points.count; n++) {
        const Instruction *i = &((FlowPoint *)table_row(&trial.points, n))->instruction;
        if (i->flow != FLOW_CALL && i->target > w->start && i->target < w->end)
            return true;
    }
    return trial.has_return && !has_no_frame(w, &w->switch_state);
}

/* Only a jump table leads to the cases of a switch, so they are the holes that are left. */
static void follow_cases(Walk *w) {
    for (uint64_t address = w->start; !w->failed && w->has_switch && !w->switches_differ;) {
        address = flow_next_instruction(w->context, address, w->limit);
        if (address >= w->limit || (address >= w->end && !is_last_case(w, address)))
            return;
        uint32_t id;
        int r = table_intern(&w->points, &(FlowPoint){address, w->switch_state, {0}}, &id);
        if (r < 0) {
            w->failed = true;
            return;
        }
        if (r == 1)
            follow_from(w, address, &w->switch_state);
        address += ((FlowPoint *)table_row(&w->points, id))->instruction.size;
    }
}

static void walk(Walk *w, FlowContext *context, EntryPoint entry, uint64_t limit) {
    *w = walk_new(context, entry.address, limit);
    FrameState state = frame_at_entry(context->arch);
    if (entry.evidence == EVIDENCE_PROGRAM_ENTRY)
        state.life = LIFE_OUTERMOST;
    follow_from(w, entry.address, &state);
    follow_cases(w);
}

/* Code that is only jumped to, such as an interpreter's handlers, has no return address on top of
 * the stack, and must not pass for a function. */
static bool is_believable(const Walk *w, Evidence evidence) {
    /* Also reject a call of abort that ends one function, followed by the whole of the next. */
    if (w->failed ||
        (evidence > EVIDENCE_CALLED && w->has_call_without_frame && w->context->arch != ARCH_I386))
        return false;
    if (evidence == EVIDENCE_NONE && w->has_call_without_frame)
        return false;
    if (evidence <= EVIDENCE_CALLED || w->has_return)
        return true;
    return !w->has_other_exit &&
           (w->has_tail_call || (evidence == EVIDENCE_NAMED && w->has_call_in_frame));
}

/* A function that ends with a call of abort seems to run on into the next one. Finds the call
 * after which a whole function starts. */
static uint64_t find_split(Walk *failed, EntryPoint entry) {
    FlowContext *context = failed->context;
    AUTO(table_done) Table points = sorted_points(failed);
    unsigned tries = 0;
    for (uint32_t i = 0; i < points.count && tries < SPLITS_MAX; i++) {
        const FlowPoint *point = table_row(&points, i);
        if (point->instruction.flow != FLOW_CALL)
            continue;
        tries++;
        uint64_t split = point->address + point->instruction.size;
        EntryPoint next = {.address = flow_next_instruction(context, split, failed->limit),
                           .evidence = EVIDENCE_NONE};
        AUTO(walk_done) Walk after = {0};
        walk(&after, context, next, failed->limit);
        if (!is_believable(&after, next.evidence))
            continue;
        AUTO(walk_done) Walk before = {0};
        walk(&before, context, entry, split);
        if (!before.failed && !before.has_stray_jump)
            return split;
    }
    return 0;
}

bool flow_follow(FlowContext *context, EntryPoint entry, uint64_t limit, FlowResult *ret) {
    AUTO(walk_done) Walk w = {0};
    walk(&w, context, entry, limit);
    uint64_t split = w.failed ? find_split(&w, entry) : 0;
    if (split) {
        walk_done(&w);
        walk(&w, context, entry, split);
    }
    *ret = (FlowResult){.points = sorted_points(&w), .end = w.end, .returns = w.has_return};
    return is_believable(&w, entry.evidence);
}

bool flow_continue(FlowContext *context, uint64_t address, const FrameState *state, uint64_t limit,
                   FlowResult *ret) {
    AUTO(walk_done) Walk w = walk_new(context, address, limit);
    follow_from(&w, address, state);
    *ret = (FlowResult){.points = sorted_points(&w), .end = w.end};
    return !w.failed;
}

bool flow_never_returns(FlowContext *context, uint64_t address, uint64_t limit) {
    AUTO(walk_done) Walk w = walk_new(context, address, limit);
    FrameState state = frame_at_entry(context->arch);
    w.must_stay = true;
    follow_from(&w, address, &state);
    return !w.failed;
}

void flow_add_rules(Builder *b, RuleSource source, const FlowResult *function) {
    const FlowPoint *points = (const FlowPoint *)function->points.rows;
    /* A span for each run of instructions, since nothing is known about what lies between. */
    for (uint32_t first = 0, next = 0; first < function->points.count; first = next) {
        uint64_t start = points[first].address, end = start;
        for (; next < function->points.count && points[next].address <= end; next++)
            end = MAX(end, points[next].address + points[next].instruction.size);
        builder_begin_span(b, source, start, end - start);
        for (uint32_t i = first; i < next; i++) {
            UnwindRule rule = frame_rule(b->binary->arch, &points[i].state);
            builder_add_rule(b, points[i].address, &rule);
        }
    }
}
