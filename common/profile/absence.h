/* Why history lacks a stretch of time in which perfd ran. perfd keeps the list in its state
 * directory, and reports read it. */
#pragma once

#include "common/base/buffer.h"

#define STATE_ABSENCES ".absences"
#define ABSENCES_MAX 48
#define ABSENCES_FILE_BYTES 4096 /* always, so that a full disk has room for a rewrite */

/* Stored by number: add at the end. */
typedef enum AbsenceCause {
    ABSENCE_NONE,
    ABSENCE_MAX_AGE,
    ABSENCE_MAX_SIZE,
    ABSENCE_KEEP_FREE,
    ABSENCE_DISK_FULL,
    ABSENCE_INCIDENTS_SIZE,
    ABSENCE_NOT_WRITTEN,
    ABSENCE_DAMAGED, /* found by a reader, and never stored */
    ABSENCE_CAUSE_COUNT,
} AbsenceCause;

/* Each is a clause about the missing data. */
extern const char *const absence_explanations[ABSENCE_CAUSE_COUNT];

typedef struct Absence {
    uint64_t since_wall_ns, until_wall_ns;
    AbsenceCause cause;
} Absence;

/* Works when zeroed. */
typedef struct Absences {
    Absence items[ABSENCES_MAX];
    size_t count;
} Absences;

/* One that follows another of its cause extends that. A full list forgets its oldest. */
void absences_add(Absences *all, Absence absence);

/* As lines of "absent SINCE UNTIL CAUSE". Parsing passes over other lines. */
void absences_format(const Absences *all, Buffer *out);
Absences absences_parse(const char *text);
