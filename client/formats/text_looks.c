/* The waits that looks have found. Most threads of a machine wait nearly always, and that is no
 * news. So those that have hardly ever worked are set apart, and come last. */
#include <ctype.h>

#include "client/formats/text.h"
#include "common/base/text.h"
#include "common/profile/waits.h"

#define WAITS_SHOWN 15
#define IDLE_WAITS_SHOWN 8
#define CALLERS_MAX 4
#define NO_SYMBOL UINT32_MAX
#define NO_KIND WAIT_KIND_COUNT /* a capture's wait, or one whose kernel side is hidden */

typedef struct Cause {
    StringId process;
    uint32_t kind;
    SymbolId callers[CALLERS_MAX]; /* outermost first */
    uint64_t value;
} Cause;

/* The part of a result that is, or is not, of idle threads. It shares the whole one's profile. */
typedef struct Part {
    Result result;
    TimeSeries series;
    Report report;
} Part;

bool report_has_looks(const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    if (!view_has_waits(v))
        return false;
    for (uint32_t i = 0; i < v->result->sums.count; i++)
        if (profile_stack_label(v->result->profile, result_sum(v->result, i)->stack,
                                &(WaitLabel){0}))
            return true;
    return report->options->user && options_want_waits(report->options) &&
           !report->options->verb->runs_command;
}

static void part_done(Part *p) {
    table_done(&p->result.sums);
    table_done(&p->result.totals);
    free(p->series.weights);
}

static int part_init(Part *p, const Report *report, bool of_idle) {
    const View *v = &report->views[SIDE_AFTER];
    const Result *whole = v->result;
    *p = (Part){
        *whole, {v->event, .weights = calloc(whole->slice_count + 1, sizeof(uint64_t))}, *report};
    p->report.views[SIDE_AFTER].result = &p->result;
    p->result.sums = TABLE_KEYED(Sum, count);
    p->result.totals = TABLE_OF(EventTotal);
    p->result.series = (Table){(uint8_t *)&p->series, 1, 1, sizeof p->series};
    int r = p->series.weights ? 0 : -ENOMEM;
    while (r >= 0 && p->result.totals.count < whole->totals.count)
        r = table_append(&p->result.totals, &(EventTotal){0});

    for (uint32_t i = 0; r >= 0 && i < whole->sums.count; i++) {
        const Sum *sum = result_sum(whole, i);
        WaitLabel label = {0};
        profile_stack_label(whole->profile, sum->stack, &label);
        if (sum->event != v->event || label.is_idle != of_idle)
            continue;
        EventTotal *total = table_row(&p->result.totals, v->event);
        total->count += sum->count;
        for (size_t column = 0; column < PROFILE_VALUES_MAX; column++)
            total->values[column] += sum->values[column];
        if (whole->detail & DETAIL_SLICES)
            p->series.weights[(sum->wall_ns - whole->slices_since) / whole->slice_ns] +=
                sum->values[WAIT_TOTAL];
        Sum timeless = *sum;
        timeless.wall_ns = 0;
        r = sums_add(&p->result.sums, &timeless);
    }
    return r;
}

/* Whether a function's name says only that it waits, and not for what. */
static bool merely_waits(const char *name) {
    static const char *const words[] = {"wait", "sleep",  "poll",    "park",    "futex",
                                        "lock", "select", "acquire", "syscall", "+0x"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        for (const char *at = name; (at = strcasestr(at, words[i])); at++)
            if (at == name || !isalpha((uint8_t)at[-1]) || !islower((uint8_t)*at))
                return true;
    return false;
}

/* From the innermost function that explains the wait, on towards the wait. Where a stack has a
 * language's frames, the runtime's own explain nothing. */
static void find_callers(const Report *report, StackId id, SymbolId ret[CALLERS_MAX]) {
    const View *v = &report->views[SIDE_AFTER];
    Stack stack;
    profile_stack(v->result->profile, id, &stack);
    bool has_language = false;
    for (uint32_t i = 0; i < stack.depth; i++) {
        FrameKind kind = symbol_row(&report->symbols, view_symbol(v, stack.frames[i]))->kind;
        has_language |= kind == FRAME_JIT || kind == FRAME_INTERPRETED;
    }
    memset(ret, 0xff, CALLERS_MAX * sizeof *ret);
    for (uint32_t i = 0; i < stack.depth; i++) {
        SymbolId symbol = view_symbol(v, stack.frames[i]);
        FrameKind kind = symbol_row(&report->symbols, symbol)->kind;
        if (kind == FRAME_KERNEL || (kind == FRAME_NATIVE && has_language) ||
            is_c_library(symbol_object(&report->symbols, symbol)))
            continue;
        memmove(ret + 1, ret, (CALLERS_MAX - 1) * sizeof *ret);
        *ret = symbol;
        if (!merely_waits(symbol_name(&report->symbols, symbol)))
            return;
    }
}

static int compare_causes(const void *left, const void *right) {
    const Cause *a = left, *b = right;
    return a->value != b->value ? (a->value > b->value ? -1 : 1) : memcmp(a, b, sizeof *a);
}

static int sum_causes(const Report *report, Table *causes) {
    const View *v = &report->views[SIDE_AFTER];
    const Profile *profile = v->result->profile;
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->values[WAIT_SLEEPING] + sum->values[WAIT_RUNNABLE] == 0)
            continue;
        WaitLabel label = {NO_KIND};
        profile_stack_label(profile, sum->stack, &label);
        Cause key = {profile_task(profile, sum->task)->text[TASK_PROCESS], label.kind};
        find_callers(report, sum->stack, key.callers);
        Cause *cause = table_ensure(causes, &key);
        if (!cause)
            return -ENOMEM;
        cause->value += sum->values[v->column];
    }
    if (causes->count)
        qsort(causes->rows, causes->count, sizeof(Cause), compare_causes);
    return 0;
}

static void add_row(Grid *grid, const Report *report, const Cause *cause) {
    const View *v = &report->views[SIDE_AFTER];
    AUTO(buffer_done) Buffer path = {0};
    for (size_t i = 0; i < CALLERS_MAX && cause->callers[i] != NO_SYMBOL; i++)
        buffer_printf(&path, "%s%s", i ? " > " : "",
                      symbol_name(&report->symbols, cause->callers[i]));
    grid_cell(grid, format_value(cause->value, UNIT_NANOSECONDS).text);
    grid_cell(grid, format_share(cause->value, view_total(v).value).text);
    grid_cellf(grid, "%.2f", view_rate(v, cause->value));
    grid_cell(grid, cause->kind == NO_KIND ? "-" : wait_kind_names[cause->kind]);
    grid_cell(grid, profile_string(v->result->profile, cause->process));
    grid_cell(grid, path.size ? buffer_string(&path) : "-");
}

static int print_causes(const Look *look, const Report *report, const char *title, uint32_t rows) {
    AUTO(table_done) Table causes = TABLE_KEYED(Cause, value);
    AUTO(grid_done) Grid grid = {0};
    int r = sum_causes(report, &causes);
    if (r < 0 || causes.count == 0)
        return r;
    grid_column(&grid, "time", ALIGN_RIGHT);
    grid_column(&grid, "share", ALIGN_RIGHT);
    grid_column(&grid, "threads", ALIGN_RIGHT);
    grid_column(&grid, "kind", ALIGN_LEFT);
    grid_column(&grid, "process", ALIGN_LEFT);
    grid_column(&grid, "caller", ALIGN_LEFT);
    for (uint32_t i = 0; i < MIN(causes.count, text_row_limit(report, rows)); i++) {
        const Cause *cause = table_row(&causes, i);
        if ((double)cause->value >= text_least_value(report, 0))
            add_row(&grid, report, cause);
    }
    text_heading(look, title);
    return grid_print(&grid, look);
}

int text_looks(const Look *look, Report *report) {
    AUTO(part_done) Part working = {0}, idle = {0};
    int r = part_init(&working, report, false);
    if (r >= 0)
        r = part_init(&idle, report, true);
    bool has_work = working.result.sums.count;
    if (r >= 0 && has_work && (working.result.detail & DETAIL_SLICES))
        r = text_timeline(look, &working.report);
    if (r >= 0)
        r = print_causes(look, &working.report,
                         "Waits that held up work (threads: how many at a time, on average)",
                         WAITS_SHOWN);
    if (r >= 0 && has_work)
        r = text_stacks(look, &working.report);
    return r < 0 ? r
                 : print_causes(look, &idle.report,
                                "Idle threads, which have hardly used a CPU since they started",
                                IDLE_WAITS_SHOWN);
}
