/* Who made a difference between two sides: the deepest function that explains most of it, among
 * those that are nearest to the user. */
#pragma once

#include "client/report/report.h"

/* What one sum has on one side. */
typedef struct Clue {
    const View *view;
    const Sum *sum;
    size_t side;
    Amount amount;
} Clue;

static inline bool clue_is_further(const Clue *clue) {
    return clue->sum->wall_ns == SUM_FURTHER;
}

typedef struct Case {
    const Report *report;
    Table clues;               /* of Clue */
    double scales[SIDE_COUNT]; /* make the sides' values comparable */
} Case;

static inline void case_done(Case *c) {
    table_done(&c->clues);
}

typedef struct Culprit {
    SymbolId symbol;
    SymbolId below;             /* where in its callees most of the change is; else `symbol` */
    Amount amounts[SIDE_COUNT]; /* with all that it calls */
    const View *view;           /* these three are from the clue that speaks most against it */
    TaskId task;
    FrameId frame;
} Culprit;

/* Of what grew (1) or what shrank (-1). Returns 0 if nothing did, else 1. */
int culprit_find(const Case *c, int direction, Culprit *ret);

/* Removes the clues that it explains, so that the next culprit can be found. */
void culprit_dismiss(Case *c, const Culprit *culprit);

/* Appends "check_address (app.py:41)", as far as that is known. It is not escaped. */
void culprit_describe(const Report *report, const Culprit *culprit, Buffer *out);

/* The culprits of a diff that are beyond noise, the largest first. Returns how many. */
#define DIFF_CULPRITS_MAX 3
int culprits_of_diff(const Report *report, Culprit ret[static DIFF_CULPRITS_MAX]);

/* How telling a change is: a function that comes from nothing outweighs all that it displaces. */
double culprit_surprise(const Case *c, const Culprit *culprit);
