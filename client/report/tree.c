#include "client/report/tree.h"

#include <math.h>

void tree_done(Tree *tree) {
    table_done(&tree->nodes);
}

typedef struct Builder {
    Tree *tree;
    Report *report;
    TreeShape shape;
    size_t side;
    const View *view;
} Builder;

static int descend(Builder *b, SymbolId symbol, uint32_t *node) {
    return table_intern(&b->tree->nodes, &(TreeNode){.parent = *node, .symbol = symbol}, node);
}

static int descend_by_name(Builder *b, const char *name, unsigned kind, uint32_t *node) {
    SymbolId symbol;
    int r = name ? symbols_intern(&b->report->symbols, name, kind, "", &symbol) : 0;
    return r < 0 || !name ? r : descend(b, symbol, node);
}

static int find_base(Builder *b, const Sum *sum, uint32_t *ret) {
    const Profile *profile = b->view->result->profile;
    *ret = 0;
    return descend_by_name(b, b->shape.by_process ? task_process_name(profile, sum->task) : NULL,
                           SYMBOL_PROCESS, ret);
}

/* Caches the tree node of a stack, for the base node that it was last put under. */
typedef struct Placed {
    uint32_t base, node;
} Placed;

static int place_stack(Builder *b, Placed *placed, StackId stack, uint32_t *node) {
    const Profile *profile = b->view->result->profile;
    uint32_t base = *node;
    StackId missing[PROFILE_DEPTH_MAX];
    size_t count = 0;
    for (; stack >= STACK_ROOTS && count < PROFILE_DEPTH_MAX &&
           (!placed[stack].node || placed[stack].base != base);
         stack = profile_node(profile, stack)->parent)
        missing[count++] = stack;

    int r = 0;
    if (stack < STACK_ROOTS || count == PROFILE_DEPTH_MAX)
        r = descend_by_name(b, stack_end_mark(MIN(stack, STACK_TOO_DEEP)), SYMBOL_MARK, node);
    else
        *node = placed[stack].node;
    while (r >= 0 && count > 0) {
        stack = missing[--count];
        r = descend(b, view_symbol(b->view, profile_node(profile, stack)->frame), node);
        placed[stack] = (Placed){base, *node};
    }
    return r;
}

static int add_outermost_first(Builder *b) {
    const Result *result = b->view->result;
    AUTO_FREE Placed *placed = calloc(result->profile->nodes.count, sizeof *placed);
    int r = placed ? 0 : -ENOMEM;
    for (uint32_t i = 0; r >= 0 && i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        if (sum->event != b->view->event)
            continue;
        uint32_t node;
        r = find_base(b, sum, &node);
        if (r >= 0)
            r = place_stack(b, placed, sum->stack, &node);
        if (r >= 0)
            amount_add(&tree_node(b->tree, node)->self[b->side], view_amount(b->view, sum));
    }
    for (uint32_t id = b->tree->nodes.count; id-- > 0;) {
        TreeNode *node = tree_node(b->tree, id);
        amount_add(&node->total[b->side], node->self[b->side]);
        if (id > 0)
            amount_add(&tree_node(b->tree, node->parent)->total[b->side], node->total[b->side]);
    }
    return r;
}

/* A sum on its way from its innermost frame outwards. */
typedef struct Walker {
    Amount amount;
    StackId rest;
    uint32_t node;
} Walker;

/* Returns 0 if the stack has nothing more. */
static int step_outwards(Builder *b, Walker *w) {
    if (w->rest == STACK_COMPLETE) {
        amount_add(&tree_node(b->tree, w->node)->self[b->side], w->amount);
        return 0;
    }
    int r;
    if (w->rest < STACK_ROOTS) {
        r = descend_by_name(b, stack_end_mark(w->rest), SYMBOL_MARK, &w->node);
        w->rest = STACK_COMPLETE;
    } else {
        const ProfileNode *row = profile_node(b->view->result->profile, w->rest);
        r = descend(b, view_symbol(b->view, row->frame), &w->node);
        w->rest = row->parent;
    }
    if (r < 0)
        return r;
    amount_add(&tree_node(b->tree, w->node)->total[b->side], w->amount);
    return 1;
}

/* Level by level, so that a node's total is known before anything is built below it. */
static int add_innermost_first(Builder *b) {
    const Result *result = b->view->result;
    AUTO_FREE Walker *walkers = calloc(result->sums.count + 1, sizeof *walkers);
    if (!walkers)
        return -ENOMEM;
    size_t count = 0;
    for (uint32_t i = 0; i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        if (sum->event != b->view->event)
            continue;
        Walker *w = &walkers[count++];
        *w = (Walker){view_amount(b->view, sum), sum->stack, 0};
        if (find_base(b, sum, &w->node) < 0)
            return -ENOMEM;
        amount_add(&tree_node(b->tree, w->node)->total[b->side], w->amount);
    }
    tree_node(b->tree, 0)->total[b->side] = view_total(b->view);

    double least = b->shape.least_share * (double)view_total(b->view).value;
    for (unsigned depth = 0; count > 0 && (!b->shape.depth_limit || depth < b->shape.depth_limit);
         depth++) {
        size_t kept = 0;
        for (Walker *w = walkers; w < walkers + count; w++) {
            if ((double)tree_node(b->tree, w->node)->total[b->side].value < least)
                continue;
            int r = step_outwards(b, w);
            if (r < 0)
                return r;
            if (r > 0)
                walkers[kept++] = *w;
        }
        count = kept;
    }
    return 0;
}

static int compare_siblings(const void *left, const void *right, void *userdata) {
    const Builder *b = userdata;
    const TreeNode *x = tree_node(b->tree, *(const uint32_t *)left);
    const TreeNode *y = tree_node(b->tree, *(const uint32_t *)right);
    if (x->parent != y->parent)
        return x->parent < y->parent ? -1 : 1;
    if (!b->shape.by_name && x->rank != y->rank)
        return x->rank > y->rank ? -1 : 1;
    const Symbols *symbols = &b->report->symbols;
    int by_name = strcmp(symbol_name(symbols, x->symbol), symbol_name(symbols, y->symbol));
    return by_name ? by_name : (x->symbol > y->symbol) - (x->symbol < y->symbol);
}

static void rank_nodes(Builder *b) {
    for (uint32_t id = b->tree->nodes.count; --id > 0;) {
        TreeNode *node = tree_node(b->tree, id), *parent = tree_node(b->tree, node->parent);
        double own = (double)node->total[SIDE_AFTER].value;
        if (b->report->is_diff) {
            Change change = report_change(b->report, node->total);
            own = change.is_noise ? 0 : fabs(change.after - change.before);
        }
        node->rank = MAX(node->rank, own);
        parent->rank = MAX(parent->rank, node->rank);
    }
}

static int link_siblings(Builder *b) {
    rank_nodes(b);
    uint32_t count = b->tree->nodes.count - 1;
    AUTO_FREE uint32_t *order = calloc(count + 1, sizeof *order);
    if (!order)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        order[i] = i + 1;
    qsort_r(order, count, sizeof *order, compare_siblings, b);
    while (count-- > 0) {
        TreeNode *node = tree_node(b->tree, order[count]),
                 *parent = tree_node(b->tree, node->parent);
        node->next_sibling = parent->first_child;
        parent->first_child = order[count];
    }
    return 0;
}

int tree_build(Tree *tree, Report *report, TreeShape shape) {
    *tree = (Tree){TABLE_KEYED(TreeNode, first_child)};
    Builder b = {.tree = tree, .report = report, .shape = shape};
    int r = table_append(&tree->nodes, &(TreeNode){.symbol = UINT32_MAX});
    for (; r >= 0 && b.side < report_side_count(report); b.side++) {
        b.view = &report->views[b.side];
        r = shape.inverted ? add_innermost_first(&b) : add_outermost_first(&b);
    }
    return r < 0 ? r : link_siblings(&b);
}
