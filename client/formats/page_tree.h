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

/* The symbol of a task's process, which is added to the report's if it is new. */
int page_process(Report *report, const Profile *profile, TaskId task, SymbolId *ret);

/* A page counts time from the start of its timeline. */
static inline uint64_t page_time_ms(const Result *result, uint64_t wall_ns) {
    return (wall_ns - result->slices_since) / NS_PER_MS;
}

static inline PageNode *page_node(const Table *nodes, uint32_t id) {
    return table_row(nodes, id);
}
