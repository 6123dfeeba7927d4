/* Where threads waited. Every wait ends in the scheduler, so the innermost frame says nothing: a
 * wait is named by the kernel function that called it, and by the program's own function. */
#include "client/formats/text.h"
#include "common/base/text.h"
#include "common/profile/waits.h"

#define WAITS_SHOWN 15
#define NO_SYMBOL UINT32_MAX

typedef struct Place {
    StringId process;
    uint32_t is_unseen;
    SymbolId kernel, caller;
    uint64_t value, count, sleeping_ns, runnable_ns;
} Place;

bool view_has_waits(const View *v) {
    return event_has_waits(v->result->profile, v->event);
}

bool is_c_library(const char *object) {
    return text_after(object, "libc.so") || text_after(object, "libc-") ||
           text_after(object, "libpthread") || text_after(object, "ld-musl");
}

static Place find_place(const Report *report, const Sum *sum) {
    const View *v = &report->views[SIDE_AFTER];
    const Profile *profile = v->result->profile;
    Place place = {
        .process = profile_task(profile, sum->task)->text[TASK_PROCESS],
        .kernel = NO_SYMBOL,
        .caller = NO_SYMBOL,
    };
    Stack stack;
    profile_stack(profile, sum->stack, &stack);
    place.is_unseen = stack.end == STACK_NOT_SEEN;
    for (uint32_t i = 0; i < stack.depth; i++) {
        SymbolId id = view_symbol(v, stack.frames[i]);
        if (symbol_row(&report->symbols, id)->kind == FRAME_KERNEL) {
            if (place.kernel == NO_SYMBOL && !strstr(symbol_name(&report->symbols, id), "schedule"))
                place.kernel = id;
        } else if (!is_c_library(symbol_object(&report->symbols, id))) {
            place.caller = id;
            break;
        }
    }
    return place;
}

static int compare_places(const void *left, const void *right) {
    const Place *a = left, *b = right;
    return a->value != b->value ? (a->value > b->value ? -1 : 1) : memcmp(a, b, sizeof *a);
}

static int sum_places(const Report *report, Table *places) {
    const View *v = &report->views[SIDE_AFTER];
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->event != v->event || sum->values[WAIT_SLEEPING] + sum->values[WAIT_RUNNABLE] == 0)
            continue;
        Place key = find_place(report, sum);
        Place *place = table_ensure(places, &key);
        if (!place)
            return -ENOMEM;
        place->value += sum->values[v->column];
        place->count += sum->count;
        place->sleeping_ns += sum->values[WAIT_SLEEPING];
        place->runnable_ns += sum->values[WAIT_RUNNABLE];
    }
    if (places->count)
        qsort(places->rows, places->count, sizeof(Place), compare_places);
    return 0;
}

static void add_row(Grid *grid, const Report *report, const Place *place) {
    const View *v = &report->views[SIDE_AFTER];
    const Symbols *symbols = &report->symbols;
    grid_cell(grid, format_share(place->value, view_total(v).value).text);
    grid_cell(grid, format_value(place->sleeping_ns, UNIT_NANOSECONDS).text);
    grid_cell(grid, format_value(place->runnable_ns, UNIT_NANOSECONDS).text);
    grid_cell(grid, format_count(place->count).text);
    grid_cell(grid, profile_string(v->result->profile, place->process));
    grid_cell(grid, place->kernel == NO_SYMBOL ? "-" : symbol_name(symbols, place->kernel));
    grid_cell(grid, place->caller != NO_SYMBOL ? symbol_name(symbols, place->caller)
                    : place->is_unseen         ? "unknown: the wait's start was not seen"
                                               : "-");
}

int text_waits(const Look *look, const Report *report) {
    AUTO(table_done) Table places = TABLE_KEYED(Place, value);
    AUTO(grid_done) Grid grid = {0};
    int r = sum_places(report, &places);
    if (r < 0 || places.count == 0)
        return r;
    grid_column(&grid, "share", ALIGN_RIGHT);
    grid_column(&grid, "sleeping", ALIGN_RIGHT);
    grid_column(&grid, "runnable", ALIGN_RIGHT);
    grid_column(&grid, "waits", ALIGN_RIGHT);
    grid_column(&grid, "process", ALIGN_LEFT);
    grid_column(&grid, "in the kernel", ALIGN_LEFT);
    grid_column(&grid, "called from", ALIGN_LEFT);
    for (uint32_t i = 0; i < MIN(places.count, text_row_limit(report, WAITS_SHOWN)); i++) {
        const Place *place = table_row(&places, i);
        if ((double)place->value >= text_least_value(report, 0))
            add_row(&grid, report, place);
    }
    text_heading(look, "Where threads waited (runnable is waiting for a CPU)");
    return grid_print(&grid, look);
}
