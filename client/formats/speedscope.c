/* speedscope's file format: one sampled profile for each value column of each event, with the
 * process as the outermost frame. */
#include <inttypes.h>

#include "client/formats/caption.h"
#include "client/formats/formats.h"
#include "client/report/tree.h"
#include "common/protocol/json.h"

static const char *const units[VALUE_UNIT_COUNT] = {
    [UNIT_COUNT] = "none",
    [UNIT_NANOSECONDS] = "nanoseconds",
    [UNIT_BYTES] = "bytes",
};

static int print_name(FILE *out, const char *before, const char *name) {
    AUTO(buffer_done) Buffer quoted = {0};
    json_quote_name(&quoted, name);
    fprintf(out, "%s%s", before, buffer_string(&quoted));
    return quoted.failed ? -ENOMEM : 0;
}

static int print_stacks(FILE *out, const Tree *tree) {
    AUTO_FREE size_t *ends = calloc(tree->nodes.count, sizeof *ends); /* of each node's path */
    AUTO(buffer_done) Buffer path = {0};
    AUTO(buffer_done) Buffer weights = {0};
    fputs(",\"samples\":[", out);
    for (uint32_t id = tree_next(tree, 0, true); ends && id; id = tree_next(tree, id, true)) {
        const TreeNode *node = tree_node(tree, id);
        path.size = ends[node->parent];
        buffer_printf(&path, "%s%u", node->parent ? "," : "", node->symbol);
        ends[id] = path.size;
        if (!node->self[SIDE_AFTER].value)
            continue;
        const char *comma = weights.size ? "," : "";
        fprintf(out, "%s\n[%s]", comma, buffer_string(&path));
        buffer_printf(&weights, "%s%" PRIu64, comma, node->self[SIDE_AFTER].value);
    }
    fprintf(out, "],\n\"weights\":[%s]}", buffer_string(&weights));
    return !ends || path.failed || weights.failed ? -ENOMEM : 0;
}

static int print_profile(FILE *out, Report *report, const char *before) {
    const View *v = &report->views[SIDE_AFTER];
    AUTO(tree_done) Tree tree = {0};
    AUTO(buffer_done) Buffer name = {0};
    int r = tree_build(&tree, report, (TreeShape){.by_process = true, .by_name = true});
    caption_measure(v, &name);
    if (r >= 0)
        r = print_name(out, before, buffer_string(&name));
    fprintf(out, ",\"type\":\"sampled\",\"unit\":\"%s\",\"startValue\":0,\"endValue\":%" PRIu64,
            units[view_unit(v)], view_total(v).value);
    return r < 0 ? r : print_stacks(out, &tree);
}

/* The one that was asked for comes first, which is the one that opens. */
static int print_profiles(FILE *out, Report *report) {
    View *v = &report->views[SIDE_AFTER], chosen = *v;
    int r = print_profile(out, report, ",\"activeProfileIndex\":0,\"profiles\":[{\"name\":");
    for (v->event = 0; v->event < v->result->totals.count; v->event++) {
        unsigned columns = profile_event(v->result->profile, v->event)->column_count;
        for (v->column = 0; r >= 0 && v->column < columns; v->column++)
            if (view_total(v).value && (v->event != chosen.event || v->column != chosen.column))
                r = print_profile(out, report, ",\n{\"name\":");
    }
    *v = chosen;
    return r;
}

int format_speedscope(FILE *out, Report *report) {
    AUTO(buffer_done) Buffer title = {0};
    caption_title(report, &report->views[SIDE_AFTER], &title);
    fputs("{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
          "\"exporter\":\"perfd@" PERFD_VERSION "\"",
          out);
    int r = print_name(out, ",\"name\":", buffer_string(&title));
    if (r >= 0)
        r = print_profiles(out, report);

    const Symbols *symbols = &report->symbols;
    fputs("],\n\"shared\":{\"frames\":[", out);
    for (SymbolId id = 0; r >= 0 && id < symbols->rows.count; id++) {
        r = print_name(out, id ? ",\n{\"name\":" : "\n{\"name\":", symbol_name(symbols, id));
        if (r >= 0 && *symbol_object(symbols, id))
            r = print_name(out, ",\"file\":", symbol_object(symbols, id));
        fputc('}', out);
    }
    fputs("]}}\n", out);
    return r;
}
