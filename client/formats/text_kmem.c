/* The table of slab allocations. */
#include "client/formats/text.h"
#include "client/report/call_sites.h"

#define SITES_SHOWN 20

static void add_row(Grid *grid, const uint64_t *values, const char *name) {
    grid_cell(grid, format_count(values[KMEM_HITS]).text);
    grid_cell(grid, format_count(values[KMEM_REQUESTED]).text);
    grid_cell(grid, format_count(values[KMEM_ALLOCATED]).text);
    grid_cellf(grid, "%.1f%%", kmem_fragmentation(values));
    grid_cell(grid, format_count(values[KMEM_REMOTE_FREES]).text);
    grid_cell(grid, format_count(values[KMEM_NOT_FREED]).text);
    grid_cell(grid, name);
}

int text_call_sites(const Look *look, const Report *report) {
    static const char *const titles[] = {"hits",          "requested",       "allocated",
                                         "fragmentation", "cross-cpu frees", "not freed"};
    const View *v = &report->views[SIDE_AFTER];
    AUTO(table_done) Table sites = {0};
    AUTO(buffer_done) Buffer name = {0};
    AUTO(grid_done) Grid grid = {0};
    int r = call_sites_build(v, &sites);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(titles); i++)
        grid_column(&grid, titles[i], ALIGN_RIGHT);
    grid_column(&grid, "call site", ALIGN_LEFT);
    for (uint32_t i = 0; i < MIN(sites.count, text_row_limit(report, SITES_SHOWN)); i++) {
        const CallSite *site = table_row(&sites, i);
        if ((double)site->values[v->column] >= text_least_value(report, 0))
            add_row(&grid, site->values, call_site_name(v, site, &name));
    }
    buffer_clear(&name);
    buffer_printf(&name, "all %s call sites", format_count(sites.count).text);
    add_row(&grid, result_total(v->result, v->event)->values, buffer_string(&name));
    text_heading(look, "Slab allocations, in bytes");
    return grid_print(&grid, look);
}
