#include "client/report/culprit.h"

#include <math.h>

#include "client/report/nearness.h"
#include "common/base/text.h"
#include "common/profile/waits.h"

#define MOST                                                                                       \
    0.65 /* of a change. Well above half, or one of two equal callees would get the blame */
#define GROWTH_BIAS 2    /* where one function takes another's place, the new one is the news */
#define LEAST_SHARE 0.01 /* of all: less counts as nothing */

/* One for each symbol. */
typedef struct Suspect {
    double change;                         /* in the direction that is looked at */
    double deepest;                        /* the part of it that no deeper candidate has */
    double further;                        /* the part of it that is in SUM_FURTHER sums, */
    double further_weight, further_height; /* and for their mean height */
    const Clue *last_clue;
    FrameId frame; /* in that clue */
    Nearness nearness;
    bool is_candidate;
} Suspect;

#define FOR_CLUES(clue, c)                                                                         \
    for (const Clue *(clue) = (const Clue *)(c)->clues.rows;                                       \
         (clue) && (clue) < (const Clue *)(c)->clues.rows + (c)->clues.count; (clue)++)

static double growth_of(const Case *c, const Clue *clue) {
    double value = (double)clue->amount.value * c->scales[clue->side];
    return clue->side == SIDE_AFTER ? value : -value;
}

static const ProfileNode *node_of(const Clue *clue, StackId stack) {
    return stack < STACK_ROOTS ? NULL : profile_node(clue->view->result->profile, stack);
}

#define FOR_NODES(node, clue)                                                                      \
    for (const ProfileNode *(node) = node_of(clue, (clue)->sum->stack); (node);                    \
         (node) = node_of(clue, (node)->parent))

static const ProfileNode *find_node(const Clue *clue, SymbolId symbol) {
    FOR_NODES (node, clue)
        if (view_symbol(clue->view, node->frame) == symbol)
            return node;
    return NULL;
}

/* Returns the largest change of any function. */
static double weigh(const Case *c, int direction, Suspect *suspects) {
    FOR_CLUES (clue, c) {
        FOR_NODES (node, clue) {
            Suspect *s = &suspects[view_symbol(clue->view, node->frame)];
            s->change += s->last_clue == clue ? 0 : direction * growth_of(c, clue);
            s->last_clue = clue;
            s->frame = node->frame;
            if (clue_is_further(clue)) {
                s->further += direction * growth_of(c, clue);
                s->further_weight += (double)clue->sum->values[0];
                s->further_height += (double)clue->sum->values[FURTHER_HEIGHT];
            }
        }
    }
    double largest = 0;
    for (SymbolId id = 0; id < c->report->symbols.rows.count; id++)
        largest = MAX(largest, suspects[id].change);
    return largest;
}

/* A function that changed mostly beyond the stacks that were kept lies deeper than all in them. */
static const Suspect *choose_furthest(const Case *c, const Suspect *suspects, Nearness least) {
    const Suspect *best = NULL;
    for (const Suspect *s = suspects; s < suspects + c->report->symbols.rows.count; s++)
        if (s->is_candidate && s->nearness >= least && s->further > s->change / 2 &&
            (!best ||
             s->further_height * best->further_weight < best->further_height * s->further_weight))
            best = s;
    return best;
}

static SymbolId choose_deepest(const Case *c, int direction, Suspect *suspects, Nearness least) {
    const Suspect *furthest = choose_furthest(c, suspects, least);
    if (furthest)
        return furthest - suspects;
    FOR_CLUES (clue, c) {
        FOR_NODES (node, clue) {
            Suspect *s = &suspects[view_symbol(clue->view, node->frame)];
            if (s->is_candidate && s->nearness >= least) {
                s->deepest += direction * growth_of(c, clue);
                break;
            }
        }
    }
    SymbolId best = 0;
    double most = -INFINITY;
    for (SymbolId id = 0; id < c->report->symbols.rows.count; id++) {
        Suspect *s = &suspects[id];
        if (s->is_candidate && s->nearness >= least && s->deepest > most) {
            most = s->deepest;
            best = id;
        }
        s->deepest = 0;
    }
    return best;
}

static void gather(const Case *c, int direction, Culprit *culprit) {
    double most = -INFINITY;
    FOR_CLUES (clue, c) {
        const ProfileNode *node = find_node(clue, culprit->symbol);
        if (node)
            amount_add(&culprit->amounts[clue->side], clue->amount);
        if (node && direction * growth_of(c, clue) > most) {
            most = direction * growth_of(c, clue);
            culprit->view = clue->view;
            culprit->task = clue->sum->task;
            culprit->frame = node->frame;
        }
    }
}

int culprit_find(const Case *c, int direction, Culprit *ret) {
    AUTO_FREE Suspect *suspects = calloc(c->report->symbols.rows.count + 1, sizeof *suspects);
    if (!suspects)
        return -ENOMEM;
    double largest = weigh(c, direction, suspects);
    if (largest <= 0)
        return 0;
    Nearness nearest = NEARNESS_NAMELESS;
    for (Suspect *s = suspects; s < suspects + c->report->symbols.rows.count; s++) {
        s->is_candidate = s->last_clue && s->change >= MOST * largest;
        if (s->is_candidate)
            s->nearness = frame_nearness(c->report, s->last_clue->view, s->frame);
        nearest = MAX(nearest, s->nearness);
    }
    /* Every wait ends in the scheduler, and below that in a label that tells its kind. */
    const Clue *any = table_row(&c->clues, 0);
    Nearness least = event_has_waits(any->view->result->profile, any->view->event)
                         ? NEARNESS_NAMELESS
                         : NEARNESS_LIBRARY;
    *ret = (Culprit){.symbol = choose_deepest(c, direction, suspects, nearest),
                     .below = choose_deepest(c, direction, suspects, MIN(nearest, least))};
    /* What a stripped interpreter exports is plumbing on the way to the nameless code that works.
     */
    if (nearest > NEARNESS_PROGRAM && suspects[ret->below].nearness == NEARNESS_PROGRAM &&
        choose_deepest(c, direction, suspects, NEARNESS_NAMELESS) != ret->below)
        ret->below = choose_deepest(c, direction, suspects, NEARNESS_LANGUAGE_LIBRARY);
    gather(c, direction, ret);
    return 1;
}

double culprit_surprise(const Case *c, const Culprit *culprit) {
    double totals[SIDE_COUNT] = {0}, values[SIDE_COUNT];
    FOR_CLUES (clue, c)
        totals[clue->side] += clue_is_further(clue) ? 0 : fabs(growth_of(c, clue));
    for (size_t side = 0; side < SIDE_COUNT; side++)
        values[side] = (double)culprit->amounts[side].value * c->scales[side] +
                       LEAST_SHARE * MAX(totals[SIDE_AFTER], totals[SIDE_BEFORE]);
    double growth = values[SIDE_AFTER] - values[SIDE_BEFORE];
    return growth * log(values[SIDE_AFTER] / values[SIDE_BEFORE]) * (growth > 0 ? GROWTH_BIAS : 1);
}

void culprit_dismiss(Case *c, const Culprit *culprit) {
    uint32_t kept = 0;
    FOR_CLUES (clue, c)
        if (!find_node(clue, culprit->symbol))
            *(Clue *)table_row(&c->clues, kept++) = *clue;
    c->clues.count = kept;
}

void culprit_describe(const Report *report, const Culprit *culprit, Buffer *out) {
    const Profile *profile = culprit->view->result->profile;
    const ProfileFrame *frame = profile_frame(profile, culprit->frame);
    const char *file = profile_string(profile, profile_function(profile, frame->function)->file);
    buffer_puts(out, symbol_name(&report->symbols, culprit->symbol));
    if (*file && frame->line)
        buffer_printf(out, " (%s:%u)", path_basename(file), frame->line);
    else if (*file)
        buffer_printf(out, " (%s)", path_basename(file));
}

static int open_diff(Case *c) {
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        const View *v = &c->report->views[side];
        c->scales[side] = report_scale(c->report, side);
        for (uint32_t i = 0; i < v->result->sums.count; i++) {
            const Sum *sum = result_sum(v->result, i);
            WaitLabel label = {0};
            profile_stack_label(v->result->profile, sum->stack, &label);
            if (sum->event == v->event && !label.is_idle &&
                table_append(&c->clues, &(Clue){v, sum, side, view_amount(v, sum)}) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

int culprits_of_diff(const Report *report, Culprit ret[static DIFF_CULPRITS_MAX]) {
    AUTO(case_done) Case c = {report, TABLE_OF(Clue), {0}};
    if (open_diff(&c) < 0)
        return -ENOMEM;
    double first = 0;
    for (int count = 0; count < DIFF_CULPRITS_MAX; count++) {
        double most = 0;
        for (int direction = 1; direction >= -1; direction -= 2) {
            Culprit found;
            int r = culprit_find(&c, direction, &found);
            if (r < 0)
                return r;
            if (r && !report_change(report, found.amounts).is_noise &&
                culprit_surprise(&c, &found) > most) {
                most = culprit_surprise(&c, &found);
                ret[count] = found;
            }
        }
        first = MAX(first, most);
        /* What only made room for the first culprit is far less telling. */
        if (most <= first / 4)
            return count;
        culprit_dismiss(&c, &ret[count]);
    }
    return DIFF_CULPRITS_MAX;
}
