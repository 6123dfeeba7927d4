#include "fleet/pyroscope_series.h"

#include <xxhash.h>

#include "common/base/text.h"
#include "common/export/pprof.h"
#include "common/symbols/symbols.h"

#define SLOTS_DEFAULT 48 /* and one for the rest: 100 hosts stay under the server's 5,000 */
#define IDLE_MINUTES 12  /* the server forgets a series after 10 */
#define MINUTE_MASK 0xffffffU
#define HEAVY_SAMPLES 15 /* in a slice: a hundredth of a core, at 99 Hz */
#define NO_LABELS STACK_END_COUNT
#define DEPTH_MAX 1000 /* the server would drop the innermost frames */

const TaskText series_texts[SERIES_TEXT_COUNT] = {TASK_HOST, TASK_NAMESPACE, TASK_POD,
                                                  TASK_CONTAINER, TASK_LABELS};

/* What Pyroscope takes for one series.  */
typedef struct Labelled {
    Series series;
    StringId process;
    uint32_t end; /* or NO_LABELS */
} Labelled;

typedef struct Claim {
    Labelled wanted;
    Labelled given;
    uint64_t count; /* of samples */
} Claim;

static uint64_t print_of(const Profile *p, const Labelled *l) {
    uint64_t print = l->end;
    StringId names[] = {profile_event(p, l->series.event)->name, l->series.service, l->process};
    for (size_t i = 0; i < ARRAY_SIZE(names) + SERIES_TEXT_COUNT; i++) {
        const char *text = profile_string(
            p, i < ARRAY_SIZE(names) ? names[i] : l->series.texts[i - ARRAY_SIZE(names)]);
        print = XXH3_64bits_withSeed(text, strlen(text), print);
    }
    return print & ~(uint64_t)MINUTE_MASK;
}

/* A slot is a mark of the cursor, with a series' print and the minute of its last use. Returns 1 if
 * the series has one, or could take one of the first `thirds`. */
static int take_slot(const Sink *sink, const Profile *p, const Labelled *l, uint32_t thirds) {
    const char *host = profile_string(p, l->series.texts[0]);
    uint64_t print = print_of(p, l), minute = clock_wall_ns() / NS_PER_MIN & MINUTE_MASK,
             chosen = 0;
    uint64_t count = sink->series_limit ?: SLOTS_DEFAULT, value = 0;
    for (uint64_t slot = 0; slot < count && (value & ~(uint64_t)MINUTE_MASK) != print; slot++) {
        uint64_t key = XXH3_64bits_withSeed(host, strlen(host), slot + 1);
        if (push_cursor_get(sink->cursor, key, &value) < 0)
            return -ENOMEM;
        bool is_free = !value || ((minute - value) & MINUTE_MASK) > IDLE_MINUTES;
        if ((value & ~(uint64_t)MINUTE_MASK) == print ||
            (!chosen && is_free && 3 * slot < thirds * count))
            chosen = key;
    }
    if (chosen && value != (print | minute) &&
        push_cursor_set(sink->cursor, chosen, print | minute) < 0)
        return -ENOMEM;
    return chosen != 0;
}

/* Slots are kept back for what is heavy, and for a service's name before its processes'. */
static int settle(const Sink *sink, Profile *p, Claim *claim) {
    uint32_t thirds = claim->count >= HEAVY_SAMPLES ? 2 : 1;
    claim->given = claim->wanted;
    int r = take_slot(sink, p, &claim->given, thirds);
    if (r != 0)
        return r;
    claim->given = (Labelled){claim->wanted.series, 0, NO_LABELS};
    r = take_slot(sink, p, &claim->given, thirds + 1);
    if (r != 0)
        return r;
    for (size_t i = 0; i < SERIES_TEXT_COUNT; i++)
        if (series_texts[i] != TASK_HOST && series_texts[i] != TASK_LABELS)
            claim->given.series.texts[i] = 0;
    return profile_intern_string(p, "other", &claim->given.series.service);
}

/* Keeps the innermost frames, below `root`. */
static int restack(Profile *p, const Stack *stack, size_t depth, StackId root, StackId *ret) {
    *ret = root;
    for (size_t i = MIN(stack->depth, depth); i-- > 0;)
        if (profile_intern_node(p, *ret, stack->frames[i], ret) < 0)
            return -ENOMEM;
    return 0;
}

/* For a sample that has no label to say how its stack ended. */
static int add_mark(Profile *p, StackId *id) {
    Stack stack;
    profile_stack(p, *id, &stack);
    ProfileFunction function = {0};
    ProfileFrame frame = {0};
    FrameId mark;
    if (profile_intern_string(p, stack_end_mark(stack.end), &function.name) < 0 ||
        profile_intern_function(p, &function, &frame.function) < 0 ||
        profile_intern_frame(p, &frame, &mark) < 0 ||
        profile_intern_node(p, stack.end, mark, id) < 0)
        return -ENOMEM;
    return restack(p, &stack, DEPTH_MAX, *id, id);
}

static int label_task(Profile *p, const Sum *sum, Labelled *ret) {
    AUTO(buffer_done) Buffer scratch = {0};
    *ret = (Labelled){.series.event = sum->event};
    for (size_t i = 0; i < SERIES_TEXT_COUNT; i++)
        ret->series.texts[i] = profile_task(p, sum->task)->text[series_texts[i]];
    if (profile_intern_string(p, service_name(p, sum->task, &scratch), &ret->series.service) < 0)
        return -ENOMEM;
    const char *process = profile_task_text(p, sum->task, TASK_PROCESS);
    buffer_clear(&scratch);
    buffer_append(&scratch, process, strcspn(process, "/")); /* as in "kworker/3:1" */
    return scratch.failed ? -ENOMEM
                          : profile_intern_string(p, buffer_string(&scratch), &ret->process);
}

/* Puts the claim's number in each sum's `cpu`. */
static int gather_claims(Result *result, Table *claims) {
    Sum *sums = (Sum *)result->sums.rows;
    Claim claim = {0};
    for (Sum *sum = sums; sum < sums + result->sums.count; sum++) {
        if ((sum == sums || sum->task != sum[-1].task || sum->event != sum[-1].event) &&
            label_task(result->profile, sum, &claim.wanted) < 0)
            return -ENOMEM;
        Stack stack;
        profile_stack(result->profile, sum->stack, &stack);
        claim.wanted.end = stack.depth >= DEPTH_MAX ? STACK_TOO_DEEP : stack.end;
        if ((stack.depth >= DEPTH_MAX &&
             restack(result->profile, &stack, DEPTH_MAX - 1, STACK_TOO_DEEP, &sum->stack) < 0) ||
            table_intern(claims, &claim, &sum->cpu) < 0)
            return -ENOMEM;
        ((Claim *)table_row(claims, sum->cpu))->count += sum->count;
    }
    return 0;
}

static int compare_claims(const void *left, const void *right) {
    const Claim *a = *(const Claim *const *)left, *b = *(const Claim *const *)right;
    return a->count != b->count ? (a->count > b->count ? -1 : 1) : (a > b) - (a < b);
}

static int settle_largest_first(const Sink *sink, Profile *p, const Table *claims) {
    AUTO_FREE Claim **order = calloc(claims->count, sizeof(Claim *));
    int r = order ? 0 : -ENOMEM;
    for (uint32_t i = 0; order && i < claims->count; i++)
        order[i] = table_row(claims, i);
    if (order)
        qsort(order, claims->count, sizeof(Claim *), compare_claims);
    for (uint32_t i = 0; r >= 0 && i < claims->count; i++)
        r = settle(sink, p, order[i]);
    return r;
}

static int compare_series(const void *left, const void *right) {
    const Sum *a = left, *b = right;
    if (a->cpu != b->cpu)
        return a->cpu < b->cpu ? -1 : 1;
    return (a->task > b->task) - (a->task < b->task);
}

int series_assign(const Sink *sink, Result *result, Table *all) {
    if (!result->sums.count)
        return 0;
    Profile *p = result->profile;
    AUTO(table_done) Table claims = TABLE_KEYED(Claim, given);
    if (gather_claims(result, &claims) < 0 || settle_largest_first(sink, p, &claims) < 0)
        return -ENOMEM;
    Sum *sums = (Sum *)result->sums.rows;
    for (Sum *sum = sums; sum < sums + result->sums.count; sum++) {
        const Claim *claim = table_row(&claims, sum->cpu);
        ProfileTask bare = {PROFILE_UNKNOWN_ID, PROFILE_UNKNOWN_ID, PROFILE_UNKNOWN_ID,
                            PROFILE_UNKNOWN_ID, .text[TASK_PROCESS] = claim->given.process};
        sum->task = PPROF_NO_LABELS;
        int r = table_intern(all, &claim->given.series, &sum->cpu);
        if (r >= 0 && claim->given.end != NO_LABELS)
            r = profile_intern_task(p, &bare, &sum->task);
        else if (r >= 0 && claim->wanted.end != STACK_COMPLETE)
            r = add_mark(p, &sum->stack);
        if (r < 0)
            return r;
    }
    qsort(sums, result->sums.count, sizeof *sums, compare_series);
    return 0;
}
