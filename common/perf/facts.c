#include "common/perf/facts.h"

typedef struct Collector {
    FieldVisitor visitor;
    PerfFacts facts;
    PerfFactsFound *found;
    void *userdata;
    int result;
} Collector;

static void collect(FieldVisitor *v, const Field *f, const FieldValue *value) {
    Collector *c = (Collector *)v;

    c->facts.of[f->fact] = *value;
    c->facts.of[f->fact].node = c;
    if (f->fact >= FACT_ROW && c->result >= 0)
        c->result = c->found(c->userdata, f->fact, &c->facts);
}

/* A row must not inherit the optional fields of the one before. */
static void forget(FieldVisitor *v, const Field *f) {
    Collector *c = (Collector *)v;

    if (f->fact == FACT_ROW)
        c->facts = (PerfFacts){0};
    else if (f->fact == FACT_SYMBOL)
        for (const Field *member = f->fields; member->name; member++)
            c->facts.of[member->fact] = (FieldValue){0};
}

int perf_facts_read(const Field *table, Cursor bytes, uint16_t misc, PerfFactsFound *found,
                    void *userdata) {
    Collector c = {
        .visitor = {.value = collect, .open = forget, .close = collect},
        .facts.of[FACT_MISC].number = misc,
        .found = found,
        .userdata = userdata,
    };

    if (fields_read(table, bytes, (FieldSlots){.value[SLOT_MISC] = misc}, &c.visitor) ||
        c.result < 0)
        return MIN(c.result, 0);
    return found(userdata, FACT_NONE, &c.facts);
}

typedef struct FactSource {
    FieldSource source;
    const PerfFacts *facts;
} FactSource;

static int get_fact(FieldSource *s, const FieldValue *parent, size_t index, const Field *f,
                    FieldValue *ret, Problem *problem) {
    (void)parent, (void)index, (void)problem;
    *ret = ((FactSource *)s)->facts->of[f->fact];
    return f->fact != FACT_NONE || !(f->flags & FIELD_OPTIONAL);
}

int perf_facts_write(const Field *table, const PerfFacts *facts, FieldSlots slots, Buffer *out) {
    FactSource s = {.source.get = get_fact, .facts = facts};
    return fields_write(table, &(FieldValue){0}, slots, &s.source, out, NULL);
}
