#include "common/query/condense.h"

#include <math.h>

#include "common/profile/waits.h"
#include "common/query/merge.h"
#include "common/symbols/symbols.h"

/* Of a service's weight in a minute. A change is at least 5% and 0.6 s of it. */
#define TRUNK_SHARE 0.02F
#define TRUNK_NS_MIN (200.0F * NS_PER_MS)
#define FUNCTION_SHARE 0.005F
#define FUNCTION_NS_MIN (50.0F * NS_PER_MS)
#define PROCESS_SHARE 0.04 /* of its weight in all. A restart is told by processes of 5% */

#define NO_GROUP UINT32_MAX

ServiceKey service_key(const Profile *profile, TaskId task) {
    const StringId *text = profile_task(profile, task)->text;
    return (ServiceKey){text[TASK_PROCESS], text[TASK_SCRIPT], text[TASK_UNIT],
                        text[TASK_CONTAINER], text[TASK_POD]};
}

/* Idle threads would dilute the shares. A wait for a CPU is the doing of whoever has it. */
bool sum_is_telling(const Profile *profile, const Sum *sum) {
    WaitLabel label;
    return !profile_stack_label(profile, sum->stack, &label) ||
           (!label.is_idle && label.kind != WAIT_FOR_CPU);
}

/* The sums of one service and event. */
typedef struct Group {
    ServiceKey service;
    EventId event;
    uint32_t tick_count;
    double weight;
} Group;

/* A node or a symbol. Marks are numbers that differ for each slice, group or tick, so that nothing
 * has to be cleared between them. */
typedef struct Gauge {
    float weight;
    uint32_t slice_mark; /* that the weight belongs to */
    uint32_t group_mark; /* in which it was heavy */
} Gauge;

/* Kept beside each node, so that a walk touches one place for it. */
typedef struct Node {
    StackId parent;
    SymbolId symbol;
    Gauge gauge;
} Node;

typedef struct Further {
    uint32_t group_mark, row; /* in the new sums */
} Further;

typedef struct Condensing {
    const Result *from;
    Result to;
    Copier copier;
    Symbols symbols;
    Table groups;
    double *task_weights;
    Tick *ticks; /* by group, and within it by slice */
    Node *nodes;
    Gauge *symbol_gauges;
    uint32_t *symbol_marks; /* of the tick that last credited it */
    Further *furthers;      /* by frame */
    SideArray weights;      /* of double, by new sum and slice */
    uint32_t mark, group_mark;
} Condensing;

static void condensing_done(Condensing *c) {
    result_done(&c->to);
    copier_done(&c->copier);
    symbols_done(&c->symbols);
    table_done(&c->groups);
    side_array_done(&c->weights);
    void *arrays[] = {c->task_weights,  c->ticks,        c->nodes,
                      c->symbol_gauges, c->symbol_marks, c->furthers};
    for (size_t i = 0; i < ARRAY_SIZE(arrays); i++)
        free(arrays[i]);
}

static int find_groups(Condensing *c, uint32_t *group_of_sum) {
    const Profile *profile = c->from->profile;
    for (uint32_t i = 0; i < c->from->sums.count; i++) {
        const Sum *sum = result_sum(c->from, i);
        group_of_sum[i] = NO_GROUP;
        if (!sum_is_telling(profile, sum))
            continue;
        Group key = {service_key(profile, sum->task), sum->event};
        if (table_intern(&c->groups, &key, &group_of_sum[i]) < 0)
            return -ENOMEM;
        ((Group *)table_row(&c->groups, group_of_sum[i]))->weight += (double)sum->values[0];
        c->task_weights[(size_t)sum->task * profile->events.count + sum->event] +=
            (double)sum->values[0];
    }
    return 0;
}

/* A counting sort. */
static int sort_ticks(Condensing *c) {
    const Result *from = c->from;
    AUTO_FREE uint32_t *group_of_sum = calloc(from->sums.count + 1, sizeof *group_of_sum);
    if (!group_of_sum || find_groups(c, group_of_sum) < 0)
        return -ENOMEM;
    size_t cell_count = c->groups.count * from->slice_count;
    AUTO_FREE uint32_t *places = calloc(cell_count + 1, sizeof *places);
    if (!places)
        return -ENOMEM;
    const Tick *ticks = (const Tick *)from->ticks.rows;
    for (uint32_t i = 0; i < from->ticks.count; i++) {
        uint32_t group = group_of_sum[ticks[i].sum];
        if (group == NO_GROUP)
            continue;
        places[group * from->slice_count + ticks[i].slice + 1]++;
        ((Group *)table_row(&c->groups, group))->tick_count++;
    }
    for (size_t i = 0; i < cell_count; i++)
        places[i + 1] += places[i];
    for (uint32_t i = 0; i < from->ticks.count; i++)
        if (group_of_sum[ticks[i].sum] != NO_GROUP)
            c->ticks[places[group_of_sum[ticks[i].sum] * from->slice_count + ticks[i].slice]++] =
                ticks[i];
    return 0;
}

static inline void weigh(const Condensing *c, Gauge *g, uint32_t slice_mark, float weight,
                         float least) {
    g->weight = weight + (g->slice_mark == slice_mark ? g->weight : 0);
    g->slice_mark = slice_mark;
    if (g->weight >= least)
        g->group_mark = c->group_mark;
}

static inline bool is_first_credit(Condensing *c, SymbolId symbol) {
    bool is_first = c->symbol_marks[symbol] != c->mark;
    c->symbol_marks[symbol] = c->mark;
    return is_first;
}

/* Marks what is heavy in the slice of the first tick, and returns the first of the next slice. */
static const Tick *weigh_slice(Condensing *c, const Tick *first, const Tick *end) {
    float all = 0;
    const Tick *next = first;
    for (; next < end && next->slice == first->slice; next++)
        all += next->weight;
    float least_trunk = MAX(TRUNK_SHARE * all, TRUNK_NS_MIN);
    float least_function = MAX(FUNCTION_SHARE * all, FUNCTION_NS_MIN);
    uint32_t slice_mark = ++c->mark;
    for (const Tick *tick = first; tick < next; tick++) {
        c->mark++;
        for (StackId id = result_sum(c->from, tick->sum)->stack; id >= STACK_ROOTS;) {
            Node *node = &c->nodes[id];
            weigh(c, &node->gauge, slice_mark, tick->weight, least_trunk);
            if (is_first_credit(c, node->symbol))
                weigh(c, &c->symbol_gauges[node->symbol], slice_mark, tick->weight, least_function);
            id = node->parent;
        }
    }
    return next;
}

static int copy_task(Condensing *c, TaskId id, bool keeps_process, TaskId *ret) {
    if (keeps_process)
        return copier_task(&c->copier, id, ret);
    ProfileTask task = *profile_task(c->from->profile, id);
    task.pid = task.tid = task.parent_pid = task.uid = PROFILE_UNKNOWN_ID;
    task.text[TASK_COMMAND_LINE] = task.text[TASK_PARENT] = 0;
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (copier_string(&c->copier, task.text[i], &task.text[i]) < 0)
            return -ENOMEM;
    return profile_intern_task(c->to.profile, &task, ret);
}

/* `sum` has only its key. */
static int find_row(Condensing *c, const Sum *sum, uint32_t *ret) {
    if (table_intern(&c->to.sums, sum, ret) < 0)
        return -ENOMEM;
    return side_array_cover(&c->weights, c->to.sums.count * c->to.slice_count, sizeof(double));
}

static void credit(Condensing *c, uint32_t row, const Tick *tick, uint32_t height) {
    Sum *sum = table_row(&c->to.sums, row);
    sum->values[0] += (uint64_t)tick->weight;
    sum->values[FURTHER_HEIGHT] += (uint64_t)tick->weight * height;
    ((double *)c->weights.items)[row * c->to.slice_count + tick->slice] += tick->weight;
}

static int add_further(Condensing *c, const Tick *tick, StackId id, uint32_t height) {
    FrameId frame = profile_node(c->from->profile, id)->frame;
    Further *further = &c->furthers[frame];
    if (further->group_mark != c->group_mark) {
        const Sum *sum = result_sum(c->from, tick->sum);
        Sum key = {SUM_FURTHER, .event = sum->event, .cpu = sum->cpu};
        if (copy_task(c, sum->task, false, &key.task) < 0 ||
            copier_frame(&c->copier, frame, &frame) < 0 ||
            profile_intern_node(c->to.profile, STACK_COMPLETE, frame, &key.stack) < 0 ||
            find_row(c, &key, &further->row) < 0)
            return -ENOMEM;
        further->group_mark = c->group_mark;
    }
    credit(c, further->row, tick, height);
    return 0;
}

static int add_tick(Condensing *c, const Group *group, const Tick *tick, bool keeps_stack) {
    const Sum *sum = result_sum(c->from, tick->sum);
    StackId trunk = sum->stack;
    while (!keeps_stack && trunk >= STACK_ROOTS &&
           c->nodes[trunk].gauge.group_mark != c->group_mark)
        trunk = c->nodes[trunk].parent;
    double process_weight =
        c->task_weights[(size_t)sum->task * c->from->profile->events.count + sum->event];
    Sum key = {.event = sum->event, .cpu = sum->cpu};
    uint32_t row, height = 0;
    if (copy_task(c, sum->task, process_weight >= PROCESS_SHARE * group->weight, &key.task) < 0 ||
        copier_stack(&c->copier, trunk, &key.stack) < 0 || find_row(c, &key, &row) < 0)
        return -ENOMEM;
    credit(c, row, tick, 0);

    c->mark++;
    for (StackId id = trunk; id >= STACK_ROOTS && trunk != sum->stack; id = c->nodes[id].parent)
        is_first_credit(c, c->nodes[id].symbol);
    for (StackId id = sum->stack; id != trunk; id = c->nodes[id].parent, height++) {
        SymbolId symbol = c->nodes[id].symbol;
        if (c->symbol_gauges[symbol].group_mark == c->group_mark && is_first_credit(c, symbol) &&
            add_further(c, tick, id, height) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_groups(Condensing *c) {
    const Tick *first = c->ticks;
    for (uint32_t i = 0; i < c->groups.count; i++) {
        const Group *group = table_row(&c->groups, i);
        const Tick *end = first + group->tick_count;
        /* Waits are few, and their innermost frame tells their kind. */
        bool keeps_stacks = !event_is_cpu_time(c->from->profile, group->event);
        c->group_mark = i + 1;
        for (const Tick *tick = first; !keeps_stacks && tick < end;)
            tick = weigh_slice(c, tick, end);
        for (; first < end; first++)
            if (add_tick(c, group, first, keeps_stacks) < 0)
                return -ENOMEM;
    }
    return 0;
}

static int make_ticks(Condensing *c) {
    const double *weight = c->weights.items;
    for (uint32_t row = 0; row < c->to.sums.count; row++) {
        for (uint32_t slice = 0; slice < c->to.slice_count; slice++) {
            Tick tick = {row, slice, (float)(round(*weight++ / NS_PER_MS) * NS_PER_MS)};
            if (tick.weight > 0 && table_append(&c->to.ticks, &tick) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static int allocate(Condensing *c) {
    const Profile *profile = c->from->profile;
    AUTO_FREE SymbolId *symbols = NULL;
    if (symbols_of_profile(&c->symbols, profile, &symbols) < 0)
        return -ENOMEM;
    c->task_weights =
        calloc((size_t)profile->tasks.count * profile->events.count + 1, sizeof *c->task_weights);
    c->ticks = calloc(c->from->ticks.count + 1, sizeof *c->ticks);
    c->nodes = calloc(profile->nodes.count, sizeof *c->nodes);
    c->symbol_gauges = calloc(c->symbols.rows.count + 1, sizeof *c->symbol_gauges);
    c->symbol_marks = calloc(c->symbols.rows.count + 1, sizeof *c->symbol_marks);
    c->furthers = calloc(profile->frames.count + 1, sizeof *c->furthers);
    if (!c->task_weights || !c->ticks || !c->nodes || !c->symbol_gauges || !c->symbol_marks ||
        !c->furthers)
        return -ENOMEM;
    for (StackId id = STACK_ROOTS; id < profile->nodes.count; id++) {
        const ProfileNode *node = profile_node(profile, id);
        c->nodes[id] = (Node){node->parent, symbols[profile_frame(profile, node->frame)->function]};
    }
    return 0;
}

int condense(Result *result) {
    AUTO(condensing_done) Condensing c = {result, .symbols = SYMBOLS(MATCH_ACROSS_BUILDS),
                                          .groups = TABLE_KEYED(Group, tick_count)};
    Result rest = *result;
    rest.sums.count = rest.ticks.count = rest.tasks.count = 0;
    /* This copies the events first, so they keep their IDs. */
    if (result_init_like(&c.to, result) < 0 || result_merge(&c.to, &rest) < 0)
        return -ENOMEM;
    copier_bind(&c.copier, result->profile, c.to.profile);
    if (allocate(&c) < 0 || sort_ticks(&c) < 0 || add_groups(&c) < 0 || make_ticks(&c) < 0)
        return -ENOMEM;
    Result whole = *result;
    *result = c.to;
    c.to = whole;
    return 0;
}
