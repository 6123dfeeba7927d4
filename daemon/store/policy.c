#include "daemon/store/policy.h"

#define AUTOMATIC_FLOOR_MAX (4 * GIB)
#define HEADROOM_SHARE 16 /* of the spare space: an index that is in use cannot make way */
#define SUMS_SHARE 8      /* of the limit on history's size */

static uint64_t less(uint64_t a, uint64_t b) {
    return a - MIN(a, b);
}

static uint64_t floor_bytes(const SpaceLimits *l, const Space *s) {
    return l->keep_free_bytes == UINT64_MAX ? MIN(s->disk_bytes / 20, AUTOMATIC_FLOOR_MAX)
                                            : l->keep_free_bytes;
}

static uint64_t kept_bytes(const KeptFiles *files) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++)
        bytes += files->items[i].cause ? 0 : files->items[i].bytes;
    return bytes;
}

static void keep_all(KeptFiles *files) {
    for (size_t i = 0; i < files->count; i++)
        files->items[i].cause = ABSENCE_NONE;
}

/* The newest stays, whatever its size. */
static void decide_incidents(const SpaceLimits *l, KeptFiles *incidents) {
    uint64_t bytes = kept_bytes(incidents);
    for (size_t i = 0; i + 1 < incidents->count && bytes > l->incidents_bytes; i++) {
        incidents->items[i].cause = ABSENCE_INCIDENTS_SIZE;
        bytes -= incidents->items[i].bytes;
    }
}

/* Returns the room that is left. */
static uint64_t decide_sums(KeptFiles *sums, uint64_t room) {
    bool is_full = false;
    for (size_t i = sums->count; i-- > 0;) {
        KeptFile *f = &sums->items[i];
        is_full |= !f->is_useless && f->bytes > room;
        f->cause = f->is_useless ? ABSENCE_MAX_AGE : is_full ? ABSENCE_KEEP_FREE : ABSENCE_NONE;
        room -= f->cause ? 0 : f->bytes;
    }
    return room;
}

SpacePlan policy_decide(const SpaceLimits *l, Space *s) {
    keep_all(&s->history);
    keep_all(&s->incidents);
    keep_all(&s->sums);
    decide_incidents(l, &s->incidents);

    /* Indexes and sums can be built again, so history counts their space as its own. */
    uint64_t history = kept_bytes(&s->history) + s->open_bytes + s->coming_bytes;
    uint64_t shared =
        history - s->coming_bytes + s->index_bytes + kept_bytes(&s->sums) + s->free_bytes;
    uint64_t above_floor = less(shared, floor_bytes(l, s));
    uint64_t lacking = s->write_failed && !s->unrepaid_bytes ? s->coming_bytes : 0;
    for (size_t i = 0; i < s->history.count; i++) {
        KeptFile *f = &s->history.items[i];
        if (less(s->now_wall_ns, f->modified_wall_ns) > l->max_age_ns)
            f->cause = ABSENCE_MAX_AGE;
        else if (history > l->max_bytes)
            f->cause = ABSENCE_MAX_SIZE;
        else if (history > above_floor && history - f->bytes >= l->reserve_bytes)
            f->cause = ABSENCE_KEEP_FREE;
        else if (lacking && i < s->history.count / 2)
            f->cause = ABSENCE_DISK_FULL;
        else
            break;
        history -= f->bytes;
        lacking = less(lacking, f->bytes);
    }

    uint64_t reserved = MAX(history, MIN(l->reserve_bytes, l->max_bytes));
    uint64_t spare = MIN(less(above_floor, history), less(shared, reserved));
    uint64_t index_bytes_max =
        s->write_failed ? 0 : MIN(l->index_bytes, spare - spare / HEADROOM_SHARE);
    /* Recording needs the indexes, so they come first. */
    uint64_t sums_bytes_max =
        MIN(spare - MIN(s->index_bytes, index_bytes_max), l->max_bytes / SUMS_SHARE);
    return (SpacePlan){
        .index_bytes_max = index_bytes_max,
        .sums_room_bytes = decide_sums(&s->sums, s->write_failed ? 0 : sums_bytes_max),
        .history_bytes_max = MIN(l->max_bytes, MAX(above_floor, MIN(l->reserve_bytes, shared))),
    };
}

bool policy_is_drastic(const SpaceLimits *from, const SpaceLimits *to, Space *s) {
    policy_decide(from, s);
    uint64_t history = kept_bytes(&s->history) + s->open_bytes;
    uint64_t incidents = kept_bytes(&s->incidents);
    policy_decide(to, s);
    return 2 * (kept_bytes(&s->history) + s->open_bytes) < history ||
           2 * kept_bytes(&s->incidents) < incidents;
}

SpaceLimits policy_loosest(const SpaceLimits *a, const SpaceLimits *b, const Space *s) {
    return (SpaceLimits){
        .max_age_ns = MAX(a->max_age_ns, b->max_age_ns),
        .max_bytes = MAX(a->max_bytes, b->max_bytes),
        .keep_free_bytes = MIN(floor_bytes(a, s), floor_bytes(b, s)),
        .reserve_bytes = MAX(a->reserve_bytes, b->reserve_bytes),
        .incidents_bytes = MAX(a->incidents_bytes, b->incidents_bytes),
        .index_bytes = MAX(a->index_bytes, b->index_bytes),
    };
}
