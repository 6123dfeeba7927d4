/* The hottest functions of languages. Each is charged with the native code that runs for it, which
 * in the table of all functions hides them behind their interpreter. */
#include "client/formats/text.h"
#include "common/base/text.h"

#define FUNCTIONS_SHOWN 10

typedef struct Row {
    SymbolId symbol;
    StringId file;
    uint64_t own;    /* it was the innermost frame of a language */
    uint64_t native; /* the part of that with native frames below it */
    uint64_t total;
    const Sum *last_sum;
} Row;

static int compare_rows(const void *left, const void *right) {
    const Row *a = left, *b = right;
    return a->own != b->own ? (a->own > b->own ? -1 : 1)
                            : (a->symbol > b->symbol) - (a->symbol < b->symbol);
}

/* `rows` has one for each symbol. */
static void add_sum(const View *v, const Sum *sum, bool has_own, Row *rows) {
    const Profile *profile = v->result->profile;
    uint64_t value = sum->values[v->column];
    for (StackId stack = sum->stack; stack >= STACK_ROOTS;
         stack = profile_node(profile, stack)->parent) {
        FunctionId function = profile_frame(profile, profile_node(profile, stack)->frame)->function;
        Row *row = &rows[v->symbols[function]];
        if (!function_is_of_language(profile, function) ||
            !profile_function(profile, function)->name || row->last_sum == sum)
            continue;
        row->symbol = v->symbols[function];
        row->file = profile_function(profile, function)->file;
        row->last_sum = sum;
        row->total += value;
        row->own += has_own ? value : 0;
        row->native += has_own && stack != sum->stack ? value : 0;
        has_own = false;
    }
}

static bool has_language(const Profile *profile) {
    for (FunctionId id = 0; id < profile->functions.count; id++)
        if (function_is_of_language(profile, id))
            return true;
    return false;
}

int text_language_functions(const Look *look, const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    if (!has_language(v->result->profile))
        return 0;
    size_t count = report->symbols.rows.count;
    AUTO_FREE Row *rows = calloc(count, sizeof *rows);
    if (!rows)
        return -ENOMEM;
    for (const Table *sums = &v->result->sums; sums;
         sums = sums == &v->result->sums ? &v->result->passed : NULL)
        for (uint32_t i = 0; i < sums->count; i++)
            if (((const Sum *)table_row(sums, i))->event == v->event)
                add_sum(v, table_row(sums, i), sums == &v->result->sums, rows);
    qsort(rows, count, sizeof *rows, compare_rows);

    AUTO(grid_done) Grid grid = {0};
    const char *columns[] = {text_value_title(v), "own", "native", "total", "name", "file"};
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
        grid_column(&grid, columns[i], i < 4 ? ALIGN_RIGHT : ALIGN_LEFT);
    uint64_t all = view_total(v).value;
    for (const Row *row = rows; row < rows + MIN(count, text_row_limit(report, FUNCTIONS_SHOWN));
         row++) {
        if (!row->own || (double)row->own < text_least_value(report, 0))
            break;
        grid_cell(&grid, text_value(v, row->own).text);
        grid_cell(&grid, format_share(row->own, all).text);
        grid_cell(&grid, format_share(row->native, all).text);
        grid_cell(&grid, format_share(row->total, all).text);
        grid_cell(&grid, symbol_name(&report->symbols, row->symbol));
        grid_cell(&grid, path_basename(profile_string(v->result->profile, row->file)));
        grid_style(&grid, look->dim);
    }
    if (grid.cell_count > grid.column_count)
        text_heading(look, "Language functions, each with the native code below it");
    return grid_print(&grid, look);
}
