/* Tables of a tally: the hottest functions, their callers, and --sort. */
#include "client/formats/text.h"

#define FUNCTIONS_SHOWN 15
#define CALLERS_SHOWN 10
#define SORTED_SHOWN 50
#define CALLER_PERCENT 3
#define PASSING_SHARE 0.9 /* of a function's time, in one callee */

void text_key_columns(Grid *grid, const Tally *t) {
    for (size_t i = 0; i < t->keys.count; i++)
        grid_column(grid, t->keys.items[i].name,
                    sort_key_is_number(&t->keys.items[i]) ? ALIGN_RIGHT : ALIGN_LEFT);
}

void text_key_cells(Grid *grid, const Look *look, const Tally *t, const TallyRow *row) {
    AUTO(buffer_done) Buffer cell = {0};
    for (size_t i = 0; i < t->keys.count; i++) {
        tally_cell(t, row, i, &cell);
        grid_cell(grid, cell.size ? buffer_string(&cell) : "-");
        if (t->keys.items[i].kind == SORT_OBJECT && t->keys.count > 1)
            grid_style(grid, look->dim);
    }
}

static size_t column_count(const View *v) {
    return profile_event(v->result->profile, v->event)->column_count;
}

static void add_columns(Grid *grid, const Tally *t) {
    const View *v = &t->report->views[SIDE_AFTER];
    bool has_frames = sort_keys_have_frames(&t->keys);
    grid_column(grid, text_value_title(v), ALIGN_RIGHT);
    grid_column(grid, has_frames ? "self" : "share", ALIGN_RIGHT);
    grid_column(grid, has_frames ? "total" : "samples", ALIGN_RIGHT);
    for (View other = {v->result, .event = v->event}; other.column < column_count(v);
         other.column++)
        if (other.column != v->column)
            grid_column(grid, view_column_name(&other), ALIGN_RIGHT);
    text_key_columns(grid, t);
}

static void add_row(Grid *grid, const Look *look, const Tally *t, const TallyRow *row) {
    const View *v = &t->report->views[SIDE_AFTER];
    uint64_t all = view_total(v).value;
    grid_cell(grid, text_value(v, row->self[SIDE_AFTER].value).text);
    grid_cell(grid, format_share(row->self[SIDE_AFTER].value, all).text);
    if (sort_keys_have_frames(&t->keys))
        grid_cell(grid, format_share(row->total[SIDE_AFTER].value, all).text);
    else
        grid_cell(grid, format_count(row->self[SIDE_AFTER].count).text);
    for (View other = {v->result, .event = v->event}; other.column < column_count(v);
         other.column++)
        if (other.column != v->column)
            grid_cell(grid, format_value(row->values[other.column], view_unit(&other)).text);
    text_key_cells(grid, look, t, row);
}

static int print_functions(const Look *look, const Tally *t) {
    AUTO(grid_done) Grid grid = {0};
    add_columns(&grid, t);
    for (uint32_t i = 0; i < MIN(t->rows.count, text_row_limit(t->report, FUNCTIONS_SHOWN)); i++) {
        Amount self = tally_row(t, i)->self[SIDE_AFTER];
        if (self.count && (double)self.value >= text_least_value(t->report, 0))
            add_row(&grid, look, t, tally_row(t, i));
    }
    text_heading(look, "Hottest functions");
    return grid_print(&grid, look);
}

typedef struct Call {
    SymbolId caller, callee;
    uint64_t value;
} Call;

typedef struct Outflow {
    uint64_t all, largest; /* to itself and all callees, and to the largest callee */
} Outflow;

/* The node's function was called by its parent's. */
static int add_call(const View *v, StackId id, uint64_t value, Table *calls, Outflow *flows) {
    const Profile *profile = v->result->profile;
    const ProfileNode *node = profile_node(profile, id);
    if (!value || node->parent < STACK_ROOTS)
        return 0;
    Call call = {view_symbol(v, profile_node(profile, node->parent)->frame),
                 view_symbol(v, node->frame), 0};
    if (call.caller == call.callee)
        return 0;
    Call *known = table_ensure(calls, &call);
    if (!known)
        return -ENOMEM;
    known->value += value;
    flows[call.caller].all += value;
    flows[call.caller].largest = MAX(flows[call.caller].largest, known->value);
    return 0;
}

/* One for each symbol. A symbol that is twice on a stack counts twice, in both members. */
static int measure_outflows(const View *v, Outflow *flows) {
    const Profile *profile = v->result->profile;
    AUTO(table_done) Table calls = TABLE_KEYED(Call, value);
    AUTO_FREE uint64_t *below = calloc(profile->nodes.count, sizeof *below);
    if (!below)
        return -ENOMEM;
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->event != v->event || sum->stack < STACK_ROOTS)
            continue;
        below[sum->stack] += sum->wall_ns == SUM_ABRIDGED ? 0 : sum->values[v->column];
        flows[view_symbol(v, profile_node(profile, sum->stack)->frame)].all +=
            sum->values[v->column];
    }
    for (StackId id = profile->nodes.count; id-- > STACK_ROOTS;) {
        below[profile_node(profile, id)->parent] += below[id];
        if (add_call(v, id, below[id], &calls, flows) < 0)
            return -ENOMEM;
    }
    for (uint32_t i = 0; i < v->result->calls.count; i++) {
        const Sum *call = table_row(&v->result->calls, i);
        if (call->event != v->event || call->stack < STACK_ROOTS)
            continue;
        const ProfileNode *node = profile_node(profile, call->stack);
        if (node->parent < STACK_ROOTS)
            flows[view_symbol(v, node->frame)].all += call->values[v->column];
        else if (add_call(v, call->stack, call->values[v->column], &calls, flows) < 0)
            return -ENOMEM;
    }
    return 0;
}

static double rank_by_total(const Tally *t, const TallyRow *row) {
    (void)t;
    return (double)row->total[SIDE_AFTER].value;
}

/* Every stack starts with the same chain of functions that only pass the time on to the next.
 * They get the rows that the others leave over. */
static int choose_callers(const Tally *t, bool *is_chosen) {
    const View *v = &t->report->views[SIDE_AFTER];
    AUTO_FREE Outflow *flows = calloc(t->report->symbols.rows.count + 1, sizeof *flows);
    if (!flows || measure_outflows(v, flows) < 0)
        return -ENOMEM;
    uint32_t room = text_row_limit(t->report, CALLERS_SHOWN);
    for (int round = 0; round < 2; round++) {
        double least = text_least_value(t->report, round == 0 ? CALLER_PERCENT : 0);
        for (uint32_t i = 0; i < t->rows.count && room > 0; i++) {
            const TallyRow *row = tally_row(t, i);
            uint64_t self = row->self[SIDE_AFTER].value, total = row->total[SIDE_AFTER].value;
            if (is_chosen[i] || self == total || (double)total < least)
                continue;
            Outflow flow = flows[tally_symbol(t, row)];
            is_chosen[i] = round > 0 || ((double)flow.largest < PASSING_SHARE * (double)flow.all &&
                                         (double)self < PASSING_SHARE * (double)total);
            room -= is_chosen[i];
        }
    }
    return 0;
}

static int print_callers(const Look *look, Tally *t) {
    const View *v = &t->report->views[SIDE_AFTER];
    tally_sort(t, rank_by_total);
    AUTO_FREE bool *is_chosen = calloc(t->rows.count + 1, sizeof *is_chosen);
    if (!is_chosen || choose_callers(t, is_chosen) < 0)
        return -ENOMEM;

    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, text_value_title(v), ALIGN_RIGHT);
    grid_column(&grid, "self", ALIGN_RIGHT);
    grid_column(&grid, "total", ALIGN_RIGHT);
    text_key_columns(&grid, t);
    for (uint32_t i = 0; i < t->rows.count; i++) {
        const TallyRow *row = tally_row(t, i);
        if (!is_chosen[i])
            continue;
        grid_cell(&grid, text_value(v, row->total[SIDE_AFTER].value).text);
        grid_cell(&grid, format_share(row->self[SIDE_AFTER].value, view_total(v).value).text);
        grid_cell(&grid, format_share(row->total[SIDE_AFTER].value, view_total(v).value).text);
        text_key_cells(&grid, look, t, row);
    }
    if (grid.cell_count > grid.column_count)
        text_heading(look, "Main callers, with all that they call");
    return grid_print(&grid, look);
}

int text_functions(const Look *look, Report *report) {
    AUTO(tally_done) Tally tally = {0};
    bool has_lines = report->views[SIDE_AFTER].result->detail & DETAIL_ADDRESSES;
    int r = report->options->no_native ? 0 : text_language_functions(look, report);
    if (r >= 0)
        r = tally_build_by(&tally, report, has_lines ? "object,function,line" : "function");
    if (r >= 0)
        r = print_functions(look, &tally);
    if (r >= 0 && has_lines) {
        tally_done(&tally);
        r = tally_build_by(&tally, report, "function");
    }
    return r < 0 ? r : print_callers(look, &tally);
}

int text_sorted(const Look *look, Report *report) {
    AUTO(tally_done) Tally tally = {0};
    AUTO(grid_done) Grid grid = {0};
    int r = tally_build_as_asked(&tally, report);
    if (r < 0)
        return r;
    add_columns(&grid, &tally);
    uint32_t shown = 0, limit = text_row_limit(report, SORTED_SHOWN);
    for (uint32_t i = 0; i < tally.rows.count && shown < limit; i++) {
        if ((double)tally_row(&tally, i)->total[SIDE_AFTER].value < text_least_value(report, 0))
            continue;
        add_row(&grid, look, &tally, tally_row(&tally, i));
        shown++;
    }
    fputc('\n', look->out);
    r = grid_print(&grid, look);
    if (shown == limit && shown < tally.rows.count)
        fprintf(look->out, "  %sand %s more; --rows all shows them%s\n", look->dim,
                format_count(tally.rows.count - shown).text, look->plain);
    return r;
}
