#include "client/changes/courses.h"

#include "common/base/hash.h"

#define LEAST_NS (250 * NS_PER_MS)
#define LEAST_SAMPLES 4
#define COURSES_MAX 2048 /* the functions with the least weight go without */

void courses_done(Courses *c) {
    free(c->sums);
    free(c->of_symbol);
    *c = (Courses){0};
}

/* One for each symbol, and after those one for the whole. */
typedef struct Presence {
    uint64_t print; /* of the set of sums that have it */
    double weight;
    uint32_t last_sum; /* + 1 */
} Presence;

typedef struct Building {
    const Service *service;
    Presence *presences;
    SymbolId whole;
    uint32_t *starts; /* by sum: where its list starts, and with the next where it ends */
    Table lists;      /* of uint32_t: each sum's symbols, which then become its courses */
} Building;

static void building_done(Building *b) {
    free(b->presences);
    free(b->starts);
    table_done(&b->lists);
}

static int note(Building *b, SymbolId symbol, uint32_t index, const Sum *sum) {
    Presence *p = &b->presences[symbol];
    if (p->last_sum == index + 1)
        return 0;
    *p = (Presence){p->print + hash_u64(index + 1), p->weight + (double)sum->values[0], index + 1};
    return table_append(&b->lists, &symbol);
}

static int list_symbols(Building *b) {
    const View *v = b->service->view;
    for (uint32_t i = 0; i < b->service->sum_count; i++) {
        const Sum *sum = service_sum(b->service, i);
        if (sum->wall_ns != SUM_FURTHER && note(b, b->whole, i, sum) < 0)
            return -ENOMEM;
        for (StackId stack = sum->stack; stack >= STACK_ROOTS;) {
            const ProfileNode *node = profile_node(v->result->profile, stack);
            if (note(b, view_symbol(v, node->frame), i, sum) < 0)
                return -ENOMEM;
            stack = node->parent;
        }
        b->starts[i + 1] = b->lists.count;
    }
    return 0;
}

/* Leaves `last_sum` set only for the one symbol that feeds each course. */
static int choose_courses(Courses *c, Building *b, double least_ns) {
    AUTO(table_done) Table prints = TABLE_OF(uint64_t);
    int r = table_append(&prints, &b->presences[b->whole].print);
    c->of_symbol[b->whole] = COURSE_ALL;
    for (SymbolId id = 0; r >= 0 && id < b->whole; id++) {
        Presence *p = &b->presences[id];
        uint32_t known = 0;
        r = p->weight < least_ns ? 0 : table_intern(&prints, &p->print, &known);
        c->of_symbol[id] = COURSE_ALL + known;
        p->last_sum = r > 0;
    }
    c->count = COURSE_ALL + prints.count;
    return r;
}

static void turn_lists_into_courses(const Courses *c, Building *b) {
    uint32_t *items = (uint32_t *)b->lists.rows, kept = 0;
    for (uint32_t i = 0, next = 0; items && i < b->service->sum_count; i++) {
        for (; next < b->starts[i + 1]; next++)
            if (b->presences[items[next]].last_sum)
                items[kept++] = c->of_symbol[items[next]];
        b->starts[i + 1] = kept;
    }
}

static void add_ticks(Courses *c, const Building *b) {
    const Service *s = b->service;
    const uint32_t *items = (const uint32_t *)b->lists.rows;
    float per_ns = (float)(1 / c->sample_ns);
    for (const Tick *tick = s->ticks; tick < s->ticks + s->tick_count; tick++) {
        float *row = c->sums + (size_t)(tick->slice + 1) * c->count, amount = tick->weight * per_ns;
        for (uint32_t i = b->starts[tick->sum]; items && i < b->starts[tick->sum + 1]; i++)
            row[items[i]] += amount;
    }
    const Result *result = s->view->result;
    for (uint32_t slice = 0; slice < c->slice_count; slice++) {
        float *row = c->sums + (size_t)(slice + 1) * c->count;
        row[COURSE_TIME] = (float)result_covered_ns(result, result_slice(result, slice)) * per_ns;
        for (uint32_t course = 0; course < c->count; course++)
            row[course] += courses_row(c, slice)[course];
    }
}

int courses_build(Courses *c, const Service *s, size_t symbol_count) {
    const EventTotal *total = result_total(s->view->result, s->view->event);
    *c = (Courses){.slice_count = s->view->result->slice_count,
                   .sample_ns = (double)total->values[0] / (double)MAX(total->count, 1)};
    if (!view_has_cores(s->view))
        c->sample_ns = NS_PER_SEC; /* a look */
    double least_ns = MAX(LEAST_NS, LEAST_SAMPLES * c->sample_ns), weight = 0;
    for (uint32_t i = 0; i < s->sum_count; i++)
        weight += (double)service_sum(s, i)->values[0];
    if (weight < least_ns)
        return 0;
    c->least = least_ns / c->sample_ns;

    c->of_symbol = calloc(symbol_count + 1, sizeof *c->of_symbol);
    AUTO(building_done) Building b = {
        s, calloc(symbol_count + 1, sizeof *b.presences), symbol_count,
        .starts = calloc(s->sum_count + 1, sizeof *b.starts), .lists = TABLE_OF(uint32_t)};
    if (!c->of_symbol || !b.presences || !b.starts || list_symbols(&b) < 0)
        return -ENOMEM;
    do {
        if (choose_courses(c, &b, least_ns) < 0)
            return -ENOMEM;
        least_ns *= 2;
    } while (c->count > COURSES_MAX);
    c->sums = calloc((size_t)(c->slice_count + 1) * c->count, sizeof *c->sums);
    if (!c->sums)
        return -ENOMEM;
    turn_lists_into_courses(c, &b);
    add_ticks(c, &b);
    return 1;
}
