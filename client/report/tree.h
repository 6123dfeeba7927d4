/* Stacks merged by symbol, for call trees and flame graphs. In a diff both sides share one tree. */
#pragma once

#include "client/report/report.h"

typedef struct TreeNode {
    uint32_t parent; /* comes earlier in the table */
    SymbolId symbol;
    uint32_t first_child, next_sibling; /* 0 for none */
    Amount total[SIDE_COUNT];
    Amount self[SIDE_COUNT]; /* of the stacks that have nothing further from the root */
    double rank; /* its total; in a diff, the largest change beyond noise at or below it */
} TreeNode;

/* Node 0 is the root, which has no symbol. */
typedef struct Tree {
    Table nodes;
} Tree;

typedef struct TreeShape {
    bool by_process; /* the root's children are the process names */
    bool by_name;    /* siblings are in order of name; else of rank */
    bool inverted;   /* from the innermost frames towards their callers */
    /* An inverted tree can be huge, so nodes below this share or this deep get no children. */
    double least_share;
    unsigned depth_limit; /* 0 for none */
} TreeShape;

/* A cut or joined stack has a SYMBOL_MARK as its outermost frame. Adds to the report's symbols. */
int tree_build(Tree *tree, Report *report, TreeShape shape);
void tree_done(Tree *tree);

static inline TreeNode *tree_node(const Tree *tree, uint32_t id) {
    return table_row(&tree->nodes, id);
}

/* The node after `id` in a depth-first walk, which starts and ends with 0. */
static inline uint32_t tree_next(const Tree *tree, uint32_t id, bool enter_children) {
    if (enter_children && tree_node(tree, id)->first_child)
        return tree_node(tree, id)->first_child;
    while (id && !tree_node(tree, id)->next_sibling)
        id = tree_node(tree, id)->parent;
    return tree_node(tree, id)->next_sibling;
}
