/* The one call tree of a page, for all its events and both sides of a diff, with a limit on its
 * size. Below the root are the processes; below those, a mark where a stack is cut or joined. */
#pragma once

#include "client/report/report.h"

typedef struct PageNode {
    uint32_t parent; /* comes earlier in the table */
    SymbolId symbol;
    double share; /* the sum of its shares in every measure, so no less than any one */
} PageNode;

typedef struct PageTree {
    Table nodes;                  /* node 0 is the root */
    uint32_t *leaves[SIDE_COUNT]; /* the node of each sum */
    /* If not 0, call paths below this share were shortened: one mark stands for the frames between
     * the last common caller and the innermost, which is kept. */
    double merged_share;
} PageTree;

/* Adds to the report's symbols. */
int page_tree_build(PageTree *tree, Report *report, uint32_t node_limit);
void page_tree_done(PageTree *tree);

static inline PageNode *page_node(const Table *nodes, uint32_t id) {
    return table_row(nodes, id);
}
