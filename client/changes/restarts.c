#include "client/changes/restarts.h"

/* A slice can hold the end of the old process and the start of the new. */
#define OVERLAP_MAX 0.2

/* Where no process has this much, they come and go all the time. */
#define MAIN_SHARE_MIN 0.05

/* A process or a binary, and the share of each side that it has. */
typedef struct Holder {
    uint32_t id;
    uint32_t unused;
    double shares[SIDE_COUNT];
} Holder;

static int hold(Table *holders, uint32_t id, size_t side, double share) {
    Holder *holder = table_ensure(holders, &(Holder){.id = id});
    if (holder)
        holder->shares[side] += share;
    return holder ? 0 : -ENOMEM;
}

static bool are_replaced(const Table *processes) {
    double overlap = 0, largest[SIDE_COUNT] = {0};
    for (uint32_t i = 0; i < processes->count; i++) {
        const Holder *p = table_row(processes, i);
        overlap += MIN(p->shares[SIDE_AFTER], p->shares[SIDE_BEFORE]);
        for (size_t side = 0; side < SIDE_COUNT; side++)
            largest[side] = MAX(largest[side], p->shares[side]);
    }
    return overlap < OVERLAP_MAX &&
           MIN(largest[SIDE_AFTER], largest[SIDE_BEFORE]) >= MAIN_SHARE_MIN;
}

static bool is_only_on(const Holder *h, size_t side) {
    return h->shares[SIDE_COUNT - 1 - side] < OVERLAP_MAX * h->shares[side];
}

static ObjectId find_new_build(const Profile *profile, const Table *binaries) {
    for (uint32_t i = 0; i < binaries->count; i++) {
        const Holder *late = table_row(binaries, i);
        const ProfileObject *object = profile_object(profile, late->id);
        for (uint32_t k = 0; is_only_on(late, SIDE_AFTER) && k < binaries->count; k++) {
            const Holder *early = table_row(binaries, k);
            const ProfileObject *other = profile_object(profile, early->id);
            if (is_only_on(early, SIDE_BEFORE) && other->path == object->path && other->build_id &&
                object->build_id && other->build_id != object->build_id)
                return late->id;
        }
    }
    return 0;
}

int restarts_find(const Case *c, bool *ret_is_restart, ObjectId *ret_new_build) {
    const Clue *clues = (const Clue *)c->clues.rows;
    double totals[SIDE_COUNT] = {0};
    for (uint32_t i = 0; i < c->clues.count; i++)
        totals[clues[i].side] += clue_is_further(&clues[i]) ? 0 : (double)clues[i].amount.value;

    AUTO(table_done) Table processes = TABLE_KEYED(Holder, unused);
    AUTO(table_done) Table binaries = TABLE_KEYED(Holder, unused);
    const Profile *profile = c->clues.count ? clues->view->result->profile : NULL;
    int r = 0;
    for (uint32_t i = 0; r >= 0 && i < c->clues.count; i++)
        r = clue_is_further(&clues[i])
                ? 0
                : hold(&processes, profile_task(profile, clues[i].sum->task)->pid, clues[i].side,
                       (double)clues[i].amount.value / totals[clues[i].side]);
    for (uint32_t i = 0; r >= 0 && i < c->clues.count; i++) {
        ObjectId last = 0;
        for (StackId stack = clues[i].sum->stack; r >= 0 && stack >= STACK_ROOTS;) {
            const ProfileNode *node = profile_node(profile, stack);
            ObjectId object =
                profile_function(profile, profile_frame(profile, node->frame)->function)->object;
            if (object != last)
                r = hold(&binaries, object, clues[i].side,
                         (double)clues[i].amount.value / totals[clues[i].side]);
            last = object;
            stack = node->parent;
        }
    }
    *ret_is_restart = are_replaced(&processes);
    *ret_new_build = find_new_build(profile, &binaries);
    return r;
}
