#include "client/formats/page_tree.h"

#define NODES TABLE_KEYED(PageNode, share)
#define SHARE_MIN 1e-7

void page_tree_done(PageTree *tree) {
    table_done(&tree->nodes);
    for (size_t side = 0; side < SIDE_COUNT; side++)
        free(TAKE(tree->leaves[side]));
}

static int descend(Table *nodes, SymbolId symbol, uint32_t *node) {
    return table_intern(nodes, &(PageNode){.parent = *node, .symbol = symbol}, node);
}

/* Caches the tree node of a stack, for the process that it was last seen in. */
typedef struct Placed {
    uint32_t process, node;
} Placed;

/* A mark's object is the reason for the cut. A diff matches by name alone, so it can have none. */
static int add_mark(Table *nodes, Report *report, StackEnd end, uint32_t *node) {
    if (end == STACK_COMPLETE)
        return 0;
    const char *reason = report->is_diff || end == STACK_JOINED ? "" : stack_end_names[end];
    SymbolId symbol;
    int r = symbols_intern(&report->symbols, stack_end_mark(end), SYMBOL_MARK, reason, &symbol);
    return r < 0 ? r : descend(nodes, symbol, node);
}

/* Takes `node` from a process to the end of the stack. */
static int place(Table *nodes, Report *report, const View *v, Placed *placed, StackId stack,
                 uint32_t *node) {
    const Profile *profile = v->result->profile;
    uint32_t process = *node;
    StackId missing[PROFILE_DEPTH_MAX];
    size_t count = 0;
    for (; stack >= STACK_ROOTS && count < PROFILE_DEPTH_MAX && placed[stack].process != process;
         stack = profile_node(profile, stack)->parent)
        missing[count++] = stack;

    int r = 0;
    if (stack >= STACK_ROOTS && placed[stack].process == process)
        *node = placed[stack].node;
    else
        r = add_mark(nodes, report, stack < STACK_END_COUNT ? stack : STACK_TOO_DEEP, node);
    while (r >= 0 && count > 0) {
        stack = missing[--count];
        r = descend(nodes, view_symbol(v, profile_node(profile, stack)->frame), node);
        placed[stack] = (Placed){process, *node};
    }
    return r;
}

static double share_of(const Result *result, const Sum *sum) {
    const EventTotal *total = result_total(result, sum->event);
    double most = 0;
    for (size_t i = 0; i < PROFILE_VALUES_MAX; i++)
        if (sum->values[i])
            most = MAX(most, (double)sum->values[i] / (double)total->values[i]);
    return most;
}

int page_process(Report *report, const Profile *profile, TaskId task, SymbolId *ret) {
    return symbols_intern(&report->symbols, task_process_name(profile, task), SYMBOL_PROCESS, "",
                          ret);
}

static int add_side(PageTree *tree, Report *report, size_t side) {
    const View *v = &report->views[side];
    const Profile *profile = v->result->profile;
    AUTO_FREE Placed *placed = calloc(profile->nodes.count, sizeof *placed);
    AUTO_FREE uint32_t *processes = calloc(profile->tasks.count + 1, sizeof *processes);
    uint32_t *leaves = tree->leaves[side] = calloc(v->result->sums.count + 1, sizeof *leaves);
    int r = placed && processes && leaves ? 0 : -ENOMEM;
    for (uint32_t i = 0; r >= 0 && i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (!processes[sum->task]) {
            SymbolId symbol;
            if (page_process(report, profile, sum->task, &symbol) < 0 ||
                descend(&tree->nodes, symbol, &processes[sum->task]) < 0)
                return -ENOMEM;
        }
        leaves[i] = processes[sum->task];
        r = place(&tree->nodes, report, v, placed, sum->stack, &leaves[i]);
        if (r >= 0)
            page_node(&tree->nodes, leaves[i])->share += share_of(v->result, sum);
    }
    return r;
}

typedef struct Merger {
    const Table *nodes;
    const Symbols *symbols;
    SymbolId mark;
    Table merged;
    bool *is_leaf;   /* some sum ends here */
    bool *is_kept;   /* with its whole path */
    uint32_t *ids;   /* of a kept node, or a leaf: what it became */
    uint32_t *bases; /* what its nearest kept ancestor, or itself, became */
} Merger;

static void merger_done(Merger *m) {
    table_done(&m->merged);
    free(m->is_leaf);
    free(m->is_kept);
    free(m->ids);
    free(m->bases);
}

/* Gives up, with 0, once the tree is past the limit. Processes and marks are always kept. */
static int try_merge(Merger *m, double share, uint32_t limit) {
    table_done(&m->merged);
    int r = table_append(&m->merged, page_node(m->nodes, 0));
    m->is_kept[0] = true;
    for (uint32_t id = 1; r >= 0 && id < m->nodes->count && m->merged.count <= limit; id++) {
        const PageNode *node = page_node(m->nodes, id);
        m->is_kept[id] =
            node->share >= share || symbol_row(m->symbols, node->symbol)->kind >= SYMBOL_PROCESS;
        m->ids[id] = m->bases[id] = m->bases[node->parent];
        if (!m->is_kept[id] && !m->is_leaf[id])
            continue;
        if (!m->is_kept[node->parent])
            r = descend(&m->merged, m->mark, &m->ids[id]);
        if (r >= 0)
            r = descend(&m->merged, node->symbol, &m->ids[id]);
        if (m->is_kept[id])
            m->bases[id] = m->ids[id];
    }
    return r < 0 ? r : m->merged.count <= limit;
}

static int merge_rare_paths(PageTree *tree, Report *report, uint32_t limit) {
    uint32_t count = tree->nodes.count;
    AUTO(merger_done)
    Merger m = {&tree->nodes,
                &report->symbols,
                .merged = NODES,
                .is_leaf = calloc(count, sizeof(bool)),
                .is_kept = calloc(count, sizeof(bool)),
                .ids = calloc(count, sizeof(uint32_t)),
                .bases = calloc(count, sizeof(uint32_t))};
    if (!m.is_leaf || !m.is_kept || !m.ids || !m.bases ||
        symbols_intern(&report->symbols, "[merged]", SYMBOL_MARK, "", &m.mark) < 0)
        return -ENOMEM;
    for (size_t side = 0; side < report_side_count(report); side++)
        for (uint32_t i = 0; i < report->views[side].result->sums.count; i++)
            m.is_leaf[tree->leaves[side][i]] = true;
    for (uint32_t id = count; --id > 0;) {
        const PageNode *node = page_node(&tree->nodes, id);
        page_node(&tree->nodes, node->parent)->share += node->share;
    }

    /* Innermost frames alone can be too many; then the limit is exceeded to keep the call paths. */
    int r = 0;
    for (tree->merged_share = SHARE_MIN / 2; r == 0;) {
        tree->merged_share *= 2;
        r = try_merge(&m, tree->merged_share, tree->merged_share < 1e-4 ? limit : UINT32_MAX);
    }
    if (r < 0)
        return r;
    for (size_t side = 0; side < report_side_count(report); side++)
        for (uint32_t i = 0; i < report->views[side].result->sums.count; i++)
            tree->leaves[side][i] = m.ids[tree->leaves[side][i]];
    Table whole = tree->nodes;
    tree->nodes = m.merged;
    m.merged = whole;
    return 0;
}

int page_tree_build(PageTree *tree, Report *report, uint32_t node_limit) {
    *tree = (PageTree){.nodes = NODES};
    int r = table_append(&tree->nodes, &(PageNode){.symbol = UINT32_MAX});
    for (size_t side = 0; r >= 0 && side < report_side_count(report); side++)
        r = add_side(tree, report, side);
    if (r >= 0 && tree->nodes.count > node_limit)
        r = merge_rare_paths(tree, report, node_limit);
    return r;
}
