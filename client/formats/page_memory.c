#include "client/formats/page_memory.h"

#include "client/formats/page_tree.h"
#include "common/query/levels.h"

typedef struct NamedLevels {
    uint64_t symbol;
    double bytes[LEVELS_SLICES_MAX];
} NamedLevels;

/* Processes that follow one another within a slice must not add up as if they lived together. */
static double share_alive(const ProcessLevels *p, Window slice) {
    Window life = {p->started_ns, p->ended_ns ?: slice.until};
    return (double)window_length_ns(window_overlap(life, slice)) /
           (double)MAX(window_length_ns(slice), 1);
}

static int add_process(Table *names, json_object *kills, Report *report, const ProcessLevels *p) {
    const Result *result = &report->levels->result;
    SymbolId symbol;
    if (page_process(report, result->profile, p->task, &symbol) < 0)
        return -ENOMEM;
    NamedLevels *sum = table_ensure(names, &(NamedLevels){.symbol = symbol});
    if (!sum)
        return -ENOMEM;
    for (size_t i = 0; i < result->slice_count; i++)
        sum->bytes[i] += (double)p->slices[i] * share_alive(p, result_slice(result, i));
    if (p->killed_ns) {
        json_object *kill = json_append(kills, json_object_new_array());
        json_append(kill, json_object_new_uint64(symbol));
        json_append(kill, json_object_new_uint64(page_time_ms(result, p->killed_ns)));
    }
    return 0;
}

int page_add_levels(json_object *memory, Report *report) {
    const Levels *levels = report->levels;
    AUTO(table_done) Table names = TABLE_KEYED(NamedLevels, bytes);
    json_object *kills = json_set(memory, "kills", json_object_new_array());
    for (uint32_t i = 0; i < levels->processes.count; i++)
        if (add_process(&names, kills, report, table_row(&levels->processes, i)) < 0)
            return -ENOMEM;

    json_object *list = json_set(memory, "levels", json_object_new_array());
    for (uint32_t i = 0; i < names.count; i++) {
        const NamedLevels *sum = table_row(&names, i);
        json_object *pair = json_append(list, json_object_new_array());
        json_append(pair, json_object_new_uint64(sum->symbol));
        json_object *sizes = json_append(pair, json_object_new_array());
        for (size_t slice = 0; slice < levels->result.slice_count; slice++)
            json_append(sizes, json_object_new_uint64((uint64_t)(sum->bytes[slice] / KIB)));
    }
    return 0;
}
