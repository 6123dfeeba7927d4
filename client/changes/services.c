#include "client/changes/services.h"

#include "common/query/condense.h"

#define NO_SERVICE UINT32_MAX

/* Where a service's sums and ticks lie in the arrays that all share. */
typedef struct Group {
    ServiceKey key;
    uint32_t first_sum, sum_count, first_tick, tick_count;
} Group;

/* One for each sum of the result. */
typedef struct Member {
    uint32_t group, index;
} Member;

static int find_groups(const View *v, Table *groups, Member *members) {
    const Result *result = v->result;
    for (uint32_t i = 0; i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        members[i].group = NO_SERVICE;
        if (sum->event != v->event || !sum_is_telling(result->profile, sum))
            continue;
        Group key = {service_key(result->profile, sum->task)};
        if (table_intern(groups, &key, &members[i].group) < 0)
            return -ENOMEM;
        members[i].index = ((Group *)table_row(groups, members[i].group))->sum_count++;
    }
    return 0;
}

static void sort_into_groups(const Result *result, const Table *groups, const Member *members,
                             uint32_t *sums, Tick *sorted) {
    Group *all = (Group *)groups->rows;
    const Tick *ticks = (const Tick *)result->ticks.rows;
    for (uint32_t i = 0; i < result->ticks.count; i++)
        if (members[ticks[i].sum].group != NO_SERVICE)
            all[members[ticks[i].sum].group].tick_count++;
    for (uint32_t i = 1; i < groups->count; i++) {
        all[i].first_sum = all[i - 1].first_sum + all[i - 1].sum_count;
        all[i].first_tick = all[i - 1].first_tick + all[i - 1].tick_count;
    }
    for (uint32_t i = 0; i < groups->count; i++)
        all[i].tick_count = 0;
    for (uint32_t i = 0; i < result->sums.count; i++)
        if (members[i].group != NO_SERVICE)
            sums[all[members[i].group].first_sum + members[i].index] = i;
    for (uint32_t i = 0; i < result->ticks.count; i++) {
        Member member = members[ticks[i].sum];
        if (member.group != NO_SERVICE)
            sorted[all[member.group].first_tick + all[member.group].tick_count++] =
                (Tick){member.index, ticks[i].slice, ticks[i].weight};
    }
}

int services_visit(const View *v, int (*visit)(void *userdata, const Service *s), void *userdata) {
    const Result *result = v->result;
    AUTO(table_done) Table groups = TABLE_KEYED(Group, first_sum);
    AUTO_FREE Member *members = calloc(result->sums.count + 1, sizeof *members);
    AUTO_FREE uint32_t *sums = calloc(result->sums.count + 1, sizeof *sums);
    AUTO_FREE Tick *ticks = calloc(result->ticks.count + 1, sizeof *ticks);
    int r = members && sums && ticks ? find_groups(v, &groups, members) : -ENOMEM;
    if (r < 0 || !groups.count)
        return r;
    sort_into_groups(result, &groups, members, sums, ticks);
    for (uint32_t i = 0; r >= 0 && i < groups.count; i++) {
        const Group *g = table_row(&groups, i);
        r = visit(userdata, &(Service){v, sums + g->first_sum, g->sum_count, ticks + g->first_tick,
                                       g->tick_count});
    }
    return r;
}
