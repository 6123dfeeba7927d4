#include "client/report/abridge.h"

#include "common/query/merge.h"
#include "common/symbols/symbols.h"

#define RARE_SHARE 10000 /* a stack with less than one part in this many */

typedef struct Abridging {
    Result from; /* shares all but its sums with the result that is being abridged */
    Result to;
    Copier copier;
    Symbols symbols;
    SymbolId *symbol_ids; /* by function */
    uint32_t *last_sums;  /* by symbol: the sum that last credited it, + 1 */
} Abridging;

static void abridging_done(Abridging *a) {
    result_done(&a->to);
    copier_done(&a->copier);
    symbols_done(&a->symbols);
    free(a->symbol_ids);
    free(a->last_sums);
}

static bool is_first_credit(Abridging *a, FrameId frame, uint32_t index) {
    uint32_t *last = &a->last_sums[a->symbol_ids[profile_frame(a->from.profile, frame)->function]];
    bool is_first = *last != index + 1;
    *last = index + 1;
    return is_first;
}

static int push_frame(Abridging *a, FrameId frame, StackId *stack) {
    int r = copier_frame(&a->copier, frame, &frame);
    return r < 0 ? r : profile_intern_node(a->to.profile, *stack, frame, stack);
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
    for (uint32_t i = 1; r >= 0 && i < stack->depth - 1; i++) {
        if (!is_first_credit(a, stack->frames[i], index))
            continue;
        sum.stack = STACK_COMPLETE;
        r = push_frame(a, stack->frames[i], &sum.stack);
        if (r >= 0)
            r = sums_add(&a->to.passed, &sum);
    }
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

static int add_sum(Abridging *a, Sum sum, uint32_t index) {
    bool is_rare = event_is_cpu_time(a->from.profile, sum.event) &&
                   sum.values[0] < result_total(&a->from, sum.event)->values[0] / RARE_SHARE;
    Stack stack;
    profile_stack(a->from.profile, sum.stack, &stack);
    int r = copier_task(&a->copier, sum.task, &sum.task);
    if (r >= 0)
        r = copier_event(&a->copier, sum.event, &sum.event);
    if (r >= 0 && is_rare && stack.depth > 2)
        return add_abridged(a, sum, &stack, index);
    if (r >= 0)
        r = copier_stack(&a->copier, sum.stack, &sum.stack);
    return r < 0 ? r : sums_add(&a->to.sums, &sum);
}

int abridge(Result *result) {
    AUTO(abridging_done) Abridging a = {.from = *result, .symbols = SYMBOLS(MATCH_BY_OBJECT)};
    a.from.sums.count = 0;
    a.last_sums = calloc(result->profile->functions.count + 1, sizeof *a.last_sums);
    int r = a.last_sums ? result_init_like(&a.to, result) : -ENOMEM;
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
    Result whole = *result;
    *result = a.to;
    a.to = whole;
    return 0;
}
