/* Picks out of a layout the values that say something about the recording as a whole. */
#pragma once

#include "common/perf/field.h"

typedef enum PerfFact {
    FACT_NONE,
    FACT_NAME,
    FACT_TEXT,
    FACT_ID,
    FACT_INDEX,
    FACT_KIND,
    FACT_SIZE,
    FACT_DATA,
    FACT_ATTR,
    FACT_MISC,
    FACT_TIME,
    FACT_START_TIME,
    FACT_WALL_TIME,
    FACT_PATH,
    FACT_ADDRESS,
    FACT_BASE_ADDRESS,
    FACT_BASE_OFFSET,
    /* These mark groups. */
    FACT_ROW,
    FACT_SYMBOL,
    FACT_LIMIT,
} PerfFact;

/* A fact that was not there is zero; one that was has a `node`. */
typedef struct PerfFacts {
    FieldValue of[FACT_LIMIT];
} PerfFacts;

/* Called at the end of each FACT_ROW and FACT_SYMBOL, and with FACT_NONE at the end of all. */
typedef int PerfFactsFound(void *userdata, PerfFact what, const PerfFacts *facts);

/* Returns the first error of `found`. Bytes that do not fit the table just end the facts. */
int perf_facts_read(const Field *table, Cursor bytes, uint16_t misc, PerfFactsFound *found,
                    void *userdata);

/* Appends one row. Fields that are no fact are zero. */
int perf_facts_write(const Field *table, const PerfFacts *facts, FieldSlots slots, Buffer *out);

static inline FieldValue field_text(const char *text) {
    return (FieldValue){.data = (const uint8_t *)text, .size = strlen(text)};
}
