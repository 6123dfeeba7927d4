#include "client/report/call_sites.h"

#include <inttypes.h>

#include "common/base/text.h"

bool view_is_kmem(const View *v) {
    return text_equal(view_event_name(v), KMEM_EVENT) &&
           profile_event(v->result->profile, v->event)->column_count == KMEM_COLUMN_COUNT;
}

bool result_find_kmem(const Result *result, EventId *ret) {
    for (View v = {.result = result}; v.event < result->totals.count; v.event++) {
        if (view_total(&v).count && view_is_kmem(&v)) {
            *ret = v.event;
            return true;
        }
    }
    return false;
}

static int compare_sites(const void *left, const void *right, void *column) {
    const CallSite *a = left, *b = right;
    uint64_t of_a = a->values[*(unsigned *)column], of_b = b->values[*(unsigned *)column];
    if (of_a != of_b)
        return of_a > of_b ? -1 : 1;
    return (a->frame > b->frame) - (a->frame < b->frame);
}

int call_sites_build(const View *v, Table *ret) {
    AUTO(table_done) Table sites = TABLE_KEYED(CallSite, values);
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->event != v->event)
            continue;
        CallSite key = {.frame = UINT64_MAX};
        if (sum->stack >= STACK_ROOTS)
            key.frame = profile_node(v->result->profile, sum->stack)->frame;
        CallSite *site = table_ensure(&sites, &key);
        if (!site)
            return -ENOMEM;
        for (size_t column = 0; column < KMEM_COLUMN_COUNT; column++)
            site->values[column] += sum->values[column];
    }
    unsigned column = v->column;
    if (sites.count)
        qsort_r(sites.rows, sites.count, sizeof(CallSite), compare_sites, &column);
    *ret = sites;
    sites = (Table){0};
    return 0;
}

const char *call_site_name(const View *v, const CallSite *site, Buffer *out) {
    if (site->frame == UINT64_MAX)
        return "[unknown]";
    const Profile *profile = v->result->profile;
    const ProfileFrame *frame = profile_frame(profile, site->frame);
    const ProfileFunction *function = profile_function(profile, frame->function);
    function_name(profile, frame->function, out);
    if (frame->offset > function->start)
        buffer_printf(out, "+0x%" PRIx64, frame->offset - function->start);
    return buffer_string(out);
}

double kmem_fragmentation(const uint64_t values[KMEM_COLUMN_COUNT]) {
    double allocated = (double)values[KMEM_ALLOCATED];
    return allocated ? 100 - 100 * (double)values[KMEM_REQUESTED] / allocated : 0;
}
