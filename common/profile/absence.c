#include "common/profile/absence.h"

#include <inttypes.h>

#include "common/base/clock.h"

#define KEYWORD "absent "

const char *const absence_explanations[ABSENCE_CAUSE_COUNT] = {
    [ABSENCE_MAX_AGE] = "it has expired by Storage.MaxAge",
    [ABSENCE_MAX_SIZE] = "it was deleted to keep history within Storage.MaxSize",
    [ABSENCE_KEEP_FREE] = "it was deleted because the disk had less free than Storage.KeepFree",
    [ABSENCE_DISK_FULL] = "it was deleted because the disk was full",
    [ABSENCE_INCIDENTS_SIZE] = "it was deleted to keep incidents within Storage.IncidentsSize",
    [ABSENCE_NOT_WRITTEN] = "perfd could not write to its disk",
    [ABSENCE_DAMAGED] = "its snapshot is damaged",
};

void absences_add(Absences *all, Absence absence) {
    for (Absence *a = all->items; a < all->items + all->count; a++) {
        if (a->cause == absence.cause && a->since_wall_ns <= absence.since_wall_ns &&
            absence.since_wall_ns <= a->until_wall_ns + NS_PER_SEC) {
            a->until_wall_ns = MAX(a->until_wall_ns, absence.until_wall_ns);
            return;
        }
    }
    if (all->count == ABSENCES_MAX)
        memmove(all->items, all->items + 1, --all->count * sizeof *all->items);
    all->items[all->count++] = absence;
}

void absences_format(const Absences *all, Buffer *out) {
    for (const Absence *a = all->items; a < all->items + all->count; a++)
        buffer_printf(out, KEYWORD "%" PRIu64 " %" PRIu64 " %d\n", a->since_wall_ns,
                      a->until_wall_ns, a->cause);
}

Absences absences_parse(const char *text) {
    Absences all = {0};
    for (char *next; (next = strstr(text, KEYWORD)); text = next) {
        uint64_t since_ns = strtoull(next + strlen(KEYWORD), &next, 10);
        uint64_t until_ns = strtoull(next, &next, 10), cause = strtoull(next, &next, 10);
        if (cause > ABSENCE_NONE && cause < ABSENCE_CAUSE_COUNT)
            absences_add(&all, (Absence){since_ns, until_ns, cause});
    }
    return all;
}
