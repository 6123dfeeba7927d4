#include "common/query/abridge.h"

#include "common/query/merge.h"
#include "common/symbols/symbols.h"

#define RARE_SHARE 10000 /* a stack with less than one part in this many */
#define CALLER_SHARE 500 /* the calls of a function with less are not kept */

typedef struct Passage {
    uint32_t last_sum; /* that credited the symbol, + 1 */
    uint32_t row;      /* in `passed`, that was credited then, + 1 */
} Passage;

typedef struct Abridging {
    Result from; /* shares all but its sums with the result that is being abridged */
    Result to;
    Copier copier;
    Symbols symbols;
    SymbolId *symbol_ids; /* by function */
    Passage *passages;    /* by symbol */
} Abridging;

static void abridging_done(Abridging *a) {
    result_done(&a->to);
    copier_done(&a->copier);
    symbols_done(&a->symbols);
    free(a->symbol_ids);
    free(a->passages);
}

static SymbolId symbol_of(const Abridging *a, FrameId frame) {
    return a->symbol_ids[profile_frame(a->from.profile, frame)->function];
}

static bool is_first_credit(Abridging *a, FrameId frame, uint32_t index) {
    uint32_t *last = &a->passages[symbol_of(a, frame)].last_sum;
    bool is_first = *last != index + 1;
    *last = index + 1;
    return is_first;
}

static int push_frame(Abridging *a, FrameId frame, StackId *stack) {
    int r = copier_frame(&a->copier, frame, &frame);
    return r < 0 ? r : profile_intern_node(a->to.profile, *stack, frame, stack);
}

static int add_passed(Abridging *a, Sum sum, FrameId frame) {
    Passage *passage = &a->passages[symbol_of(a, frame)];
    Sum *row = passage->row ? table_row(&a->to.passed, passage->row - 1) : NULL;
    if (row && row->task == sum.task && row->event == sum.event) {
        sum_add(row, &sum);
        return 0;
    }
    sum.stack = STACK_COMPLETE;
    int r = push_frame(a, frame, &sum.stack);
    if (r >= 0)
        r = sums_add(&a->to.passed, &sum);
    passage->row = MAX(r + 1, 0);
    return r;
}

/* `sum` has its task and event in the new profile. */
static int add_abridged(Abridging *a, Sum sum, const Stack *stack, uint32_t index) {
    const Profile *from = a->from.profile;
    FrameId innermost = stack->frames[0], outermost = stack->frames[stack->depth - 1];
    uint32_t language = 0; /* its innermost frame, or else the outermost of all */
    while (language < stack->depth - 1 &&
           !function_is_of_language(from, profile_frame(from, stack->frames[language])->function))
        language++;
    is_first_credit(a, stack->frames[language], index);
    is_first_credit(a, innermost, index);
    is_first_credit(a, outermost, index);
    int r = 0;
    for (uint32_t i = 1; r >= 0 && i < stack->depth - 1; i++)
        if (is_first_credit(a, stack->frames[i], index))
            r = add_passed(a, sum, stack->frames[i]);
    sum.wall_ns = SUM_ABRIDGED;
    sum.stack = stack->end;
    if (r >= 0)
        r = push_frame(a, outermost, &sum.stack);
    if (r >= 0 && language > 0 && language < stack->depth - 1)
        r = push_frame(a, stack->frames[language], &sum.stack);
    if (r >= 0)
        r = push_frame(a, innermost, &sum.stack);
    return r < 0 ? r : sums_add(&a->to.sums, &sum);
}

static bool is_to_abridge(const Abridging *a, const Sum *sum) {
    const Profile *profile = a->from.profile;
    StackId callers = sum->stack;
    for (int i = 0; i < 2 && callers >= STACK_ROOTS; i++)
        callers = profile_node(profile, callers)->parent;
    return callers >= STACK_ROOTS && sum->wall_ns != SUM_ABRIDGED &&
           sum->values[0] < result_total(&a->from, sum->event)->values[0] / RARE_SHARE &&
           event_is_cpu_time(profile, sum->event);
}

typedef struct Call {
    SymbolId caller, callee;
    FrameId caller_frame, callee_frame;
    uint64_t weight;
} Call;

static int add_call(Abridging *a, Sum sum, const Call *call) {
    sum.values[0] = call->weight;
    int r = push_frame(a, call->caller_frame, &sum.stack);
    if (r >= 0 && call->weight >= result_total(&a->to, sum.event)->values[0] / RARE_SHARE)
        r = push_frame(a, call->callee_frame, &sum.stack);
    return r < 0 ? r : sums_add(&a->to.calls, &sum);
}

/* By symbol: the weight of all its nodes, by which a function that calls itself counts often. */
static uint64_t *weigh_symbols(const Abridging *a, const Table *sums, EventId event) {
    const Profile *from = a->from.profile;
    AUTO_FREE uint64_t *below = calloc(from->nodes.count, sizeof *below);
    uint64_t *weights = below ? calloc(a->symbols.rows.count + 1, sizeof *weights) : NULL;
    if (!weights)
        return NULL;
    for (const Sum *sum = (Sum *)sums->rows; sum < (Sum *)sums->rows + sums->count; sum++)
        below[sum->stack] += sum->event == event ? sum->values[0] : 0;
    for (StackId id = from->nodes.count; id-- > STACK_ROOTS;) {
        below[profile_node(from, id)->parent] += below[id];
        weights[symbol_of(a, profile_node(from, id)->frame)] += below[id];
    }
    return weights;
}

/* Keeps who called whom in the stacks that lose their middle. */
static int add_calls(Abridging *a, const Table *sums, EventId event) {
    const Profile *from = a->from.profile;
    AUTO_FREE uint64_t *weights = weigh_symbols(a, sums, event);
    AUTO_FREE uint64_t *below = calloc(from->nodes.count, sizeof *below);
    AUTO(table_done) Table calls = TABLE_KEYED(Call, caller_frame);
    Sum key = {.cpu = SAMPLE_NO_CPU};
    if (!weights || !below || copier_event(&a->copier, event, &key.event) < 0 ||
        profile_intern_task(a->to.profile, &(ProfileTask){0}, &key.task) < 0)
        return -ENOMEM;
    for (const Sum *sum = (Sum *)sums->rows; sum < (Sum *)sums->rows + sums->count; sum++)
        below[sum->stack] += sum->event == event && is_to_abridge(a, sum) ? sum->values[0] : 0;
    uint64_t least = result_total(&a->from, event)->values[0] / CALLER_SHARE;
    for (StackId id = from->nodes.count; id-- > STACK_ROOTS;) {
        const ProfileNode *node = profile_node(from, id);
        below[node->parent] += below[id];
        if (!below[id] || node->parent < STACK_ROOTS)
            continue;
        FrameId caller = profile_node(from, node->parent)->frame;
        Call call = {symbol_of(a, caller), symbol_of(a, node->frame), caller, node->frame};
        if (weights[call.caller] < least || call.caller == call.callee)
            continue;
        Call *known = table_ensure(&calls, &call);
        if (!known)
            return -ENOMEM;
        known->weight += below[id];
    }
    for (uint32_t i = 0; i < calls.count; i++)
        if (add_call(a, key, table_row(&calls, i)) < 0)
            return -ENOMEM;
    return 0;
}

static int add_sum(Abridging *a, Sum sum, uint32_t index) {
    bool is_rare = is_to_abridge(a, &sum);
    Stack stack;
    profile_stack(a->from.profile, sum.stack, &stack);
    int r = copier_task(&a->copier, sum.task, &sum.task);
    if (r >= 0)
        r = copier_event(&a->copier, sum.event, &sum.event);
    if (r >= 0 && is_rare)
        return add_abridged(a, sum, &stack, index);
    if (r >= 0)
        r = copier_stack(&a->copier, sum.stack, &sum.stack);
    return r < 0 ? r : sums_add(&a->to.sums, &sum);
}

int abridge(Result *result) {
    AUTO(abridging_done) Abridging a = {.from = *result, .symbols = SYMBOLS(MATCH_BY_OBJECT)};
    a.from.sums.count = 0;
    a.passages = calloc(result->profile->functions.count + 1, sizeof *a.passages);
    int r = a.passages ? result_init_like(&a.to, result) : -ENOMEM;
    if (r >= 0)
        r = result_merge(&a.to, &a.from);
    if (r >= 0)
        r = symbols_of_profile(&a.symbols, result->profile, &a.symbol_ids);
    if (r < 0)
        return r;
    copier_bind(&a.copier, result->profile, a.to.profile);
    for (uint32_t i = 0; i < result->sums.count; i++) {
        r = add_sum(&a, *result_sum(result, i), i);
        if (r < 0)
            return r;
    }
    for (EventId event = 0; result->sums.count && event < result->totals.count; event++)
        if (event_is_cpu_time(result->profile, event) && add_calls(&a, &result->sums, event) < 0)
            return -ENOMEM;
    Result whole = *result;
    *result = a.to;
    a.to = whole;
    return 0;
}
