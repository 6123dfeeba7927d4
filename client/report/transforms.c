#include "client/report/transforms.h"

#include "client/report/lines.h"
#include "common/export/anonymizer.h"

static bool anonymize_is_wanted(const Options *o) {
    return o->anonymize;
}

static int anonymize_apply(const Options *o, Result *result) {
    Anonymizer a;

    int r = anonymizer_init(&a, o->anonymize);
    if (r < 0)
        return r;
    r = anonymize_result(&a, result);
    return r < 0 ? log_errno(r, "Cannot anonymize the profile") : 0;
}

/* In the order in which they are applied. */
static const Transform transforms[] = {
    {lines_are_wanted, lines_apply, DETAIL_STACKS | DETAIL_ADDRESSES},
    {anonymize_is_wanted, anonymize_apply, 0}, /* last, so that it sees all that others add */
    {0},
};

unsigned transforms_detail(const Options *o) {
    unsigned detail = 0;
    for (const Transform *t = transforms; t->apply; t++)
        detail |= t->is_wanted(o) ? t->detail : 0;
    return detail;
}

int transforms_apply(const Options *o, Result *result) {
    int r = 0;
    for (const Transform *t = transforms; r >= 0 && t->apply; t++)
        r = t->is_wanted(o) ? t->apply(o, result) : 0;
    return r;
}
