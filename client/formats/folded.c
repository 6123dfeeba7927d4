/* "comm;outermost;...;innermost COUNT", in order of name. A diff has two counts, as
 * difffolded.pl writes them: before, scaled to the later side's length or total, and after. */
#include <inttypes.h>
#include <math.h>

#include "client/formats/formats.h"
#include "client/formats/text.h"
#include "client/report/tree.h"
#include "common/base/text.h"
#include "common/profile/waits.h"

typedef struct Folding {
    const Report *report;
    uint64_t wait_period_ns; /* for history's waits, whose counts depend on how they were stored */
    double scale;            /* of a diff's first count */
} Folding;

static uint64_t count_of(const Folding *f, size_t side, Amount amount) {
    if (f->report->options->weight || f->report->options->column)
        return amount.value;
    if (f->wait_period_ns && amount.value)
        return MAX((amount.value + f->wait_period_ns / 2) / f->wait_period_ns, 1);
    return view_scaled_count(&f->report->views[side], amount);
}

/* What one unit of Change.before is, in the counts of the later side. */
static double counts_per_measure(const Folding *f) {
    const Report *report = f->report;
    Amount totals[] = {view_total(&report->views[0]), view_total(&report->views[1])};
    Change all = report_change(report, totals);
    size_t side = all.after > 0 ? SIDE_AFTER : SIDE_BEFORE;
    double measure = side == SIDE_AFTER ? all.after : all.before;
    return measure > 0 ? (double)count_of(f, side, totals[side]) / measure : 0;
}

static void print_line(FILE *out, const Folding *f, const Buffer *path, const TreeNode *node) {
    if (!node->self[SIDE_AFTER].count && !node->self[SIDE_BEFORE].count)
        return;
    fwrite(path->data, 1, path->size, out);
    if (f->report->is_diff)
        fprintf(out, " %.0f", round(report_change(f->report, node->self).before * f->scale));
    fprintf(out, " %" PRIu64 "\n", count_of(f, SIDE_AFTER, node->self[SIDE_AFTER]));
}

int format_folded(FILE *out, Report *report) {
    AUTO(tree_done) Tree tree = {0};
    int r = tree_build(&tree, report, (TreeShape){.by_process = true, .by_name = true});
    AUTO_FREE size_t *ends = calloc(tree.nodes.count + 1, sizeof *ends); /* of each node's path */
    if (r < 0 || !ends)
        return -ENOMEM;

    Folding f = {report,
                 report_has_looks(report) ? wait_period_ns(report->options->capture.wall) : 0};
    f.scale = report->is_diff ? counts_per_measure(&f) : 0;
    AUTO(buffer_done) Buffer path = {0};
    for (uint32_t id = tree_next(&tree, 0, true); id; id = tree_next(&tree, id, true)) {
        const TreeNode *node = tree_node(&tree, id);
        path.size = ends[node->parent];
        buffer_puts(&path, node->parent ? ";" : "");
        text_escape(&path, symbol_name(&report->symbols, node->symbol), ";");
        buffer_puts(&path, symbol_suffix(&report->symbols, node->symbol));
        if (path.failed)
            return -ENOMEM;
        ends[id] = path.size;
        print_line(out, &f, &path, node);
    }
    return 0;
}
