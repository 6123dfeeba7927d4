#include "client/top/drill.h"

#include "common/base/text.h"

#define ROWS_MAX 1000

void choice_done(Choice *c) {
    free(c->name);
    free(c->detail);
    *c = (Choice){0};
}

static void forget_rows(Drill *d) {
    tally_done(&d->tally);
    table_done(&d->narrowed.sums);
    free(TAKE(d->report.views[SIDE_AFTER].symbols));
    symbols_done(&d->report.symbols);
}

void drill_done(Drill *d) {
    forget_rows(d);
    while (d->depth > 0)
        choice_done(&d->path[--d->depth]);
    *d = (Drill){0};
}

static bool task_is_chosen(const Drill *d, TaskId task) {
    const Profile *profile = d->narrowed.profile;
    const Choice *unit = &d->path[LEVEL_UNITS], *process = &d->path[LEVEL_PROCESSES];
    if (d->depth > LEVEL_UNITS && !unit->is_all &&
        !text_equal(unit->name, profile_task_text(profile, task, TASK_UNIT)))
        return false;
    return d->depth <= LEVEL_PROCESSES || process->is_all ||
           strtoul(process->detail, NULL, 10) == profile_task(profile, task)->pid;
}

static bool frame_is(const Drill *d, StackId stack, const Choice *function) {
    const View *v = &d->report.views[SIDE_AFTER];
    if (stack < STACK_ROOTS)
        return false;
    SymbolId symbol = view_symbol(v, profile_node(v->result->profile, stack)->frame);
    return text_equal(symbol_name(&d->report.symbols, symbol), function->name) &&
           text_equal(symbol_object(&d->report.symbols, symbol), function->detail);
}

/* Cuts the stack back to the callers of the chosen functions, if it has them. */
static bool follow_callers(const Drill *d, StackId *stack) {
    const Profile *profile = d->narrowed.profile;
    if (d->depth <= LEVEL_FUNCTIONS)
        return true;
    while (*stack >= STACK_ROOTS && !frame_is(d, *stack, &d->path[LEVEL_FUNCTIONS]))
        *stack = profile_node(profile, *stack)->parent;
    for (size_t i = LEVEL_FUNCTIONS; i < d->depth; i++) {
        if (!frame_is(d, *stack, &d->path[i]))
            return false;
        *stack = profile_node(profile, *stack)->parent;
    }
    return true;
}

int drill_update(Drill *d, const Options *o, const Result *result) {
    static const char *const keys[] = {"unit", "process", "function", "function"};
    forget_rows(d);
    d->narrowed = *result;
    d->narrowed.sums = TABLE_KEYED(Sum, count);
    d->report = (Report){.options = o, .symbols = SYMBOLS(MATCH_BY_OBJECT)};
    View *v = &d->report.views[SIDE_AFTER];
    v->result = &d->narrowed;
    d->all = view_total(v);
    d->chosen = (Amount){0};

    int r = symbols_of_profile(&d->report.symbols, result->profile, &v->symbols);
    for (uint32_t i = 0; r >= 0 && i < result->sums.count; i++) {
        Sum sum = *result_sum(result, i);
        if (sum.event != v->event || !task_is_chosen(d, sum.task) || !follow_callers(d, &sum.stack))
            continue;
        amount_add(&d->chosen, view_amount(v, &sum));
        r = table_append(&d->narrowed.sums, &sum);
    }
    if (r >= 0)
        r = tally_build_by(&d->tally, &d->report, keys[drill_level(d)]);
    return r;
}

static size_t rows_for_all(const Drill *d) {
    return drill_level(d) <= LEVEL_PROCESSES;
}

size_t drill_row_count(const Drill *d) {
    uint32_t count = MIN(d->tally.rows.count, ROWS_MAX);
    /* Only the nearest callers, which are the rows with a self. */
    while (drill_level(d) == LEVEL_CALLERS && count > 0 &&
           !tally_row(&d->tally, count - 1)->self[SIDE_AFTER].count)
        count--;
    return rows_for_all(d) + count;
}

const TallyRow *drill_row(const Drill *d, size_t index) {
    return index < rows_for_all(d) ? NULL : tally_row(&d->tally, index - rows_for_all(d));
}

int drill_describe_row(const Drill *d, size_t index, Choice *ret) {
    const TallyRow *row = drill_row(d, index);
    AUTO(buffer_done) Buffer cell = {0};
    Choice choice = {.is_all = !row};
    size_t last = d->tally.keys.count - 1;
    const char *all = drill_level(d) == LEVEL_UNITS ? "all units" : "all processes";
    choice.name = strdup(row ? tally_cell(&d->tally, row, last, &cell) : all);
    choice.detail = strdup(row && last > 0 ? tally_cell(&d->tally, row, 0, &cell) : "");
    if (!choice.name || !choice.detail) {
        choice_done(&choice);
        return -ENOMEM;
    }
    *ret = choice;
    return 0;
}

size_t drill_find_row(const Drill *d, const Choice *choice) {
    for (size_t i = 0; choice->name && i < drill_row_count(d); i++) {
        AUTO(choice_done) Choice row = {0};
        if (drill_describe_row(d, i, &row) >= 0 && row.is_all == choice->is_all &&
            text_equal(row.name, choice->name) && text_equal(row.detail, choice->detail))
            return i;
    }
    return SIZE_MAX;
}

int drill_enter(Drill *d, size_t index) {
    if (index >= drill_row_count(d) || d->depth == DRILL_DEPTH_MAX)
        return 0;
    const TallyRow *row = drill_row(d, index);
    if (drill_level(d) >= LEVEL_FUNCTIONS && tally_symbol(&d->tally, row) == UINT32_MAX)
        return 0;
    int r = drill_describe_row(d, index, &d->path[d->depth]);
    d->depth += r >= 0;
    return r < 0 ? r : 1;
}

void drill_leave(Drill *d, Choice *ret) {
    choice_done(ret);
    *ret = d->path[--d->depth];
}
