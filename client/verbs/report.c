#include "client/verbs/pipeline.h"
#include "client/verbs/report_memory.h"
#include "client/verbs/verbs.h"

int verb_report(Options *o) {
    const Format *format = NULL;
    int r = o->memory ? report_memory_format(o, &format) : 0;
    if (r < 0)
        return r;
    /* The page has the timeline of memory anyway, beside the stacks that ran. */
    if (format && !(format->flags & FORMAT_SURVEYS))
        return report_memory(o, format);
    o->memory = false;
    AUTO(pipeline_done) Pipeline pipeline = {0};
    AUTO(input_done) Input input = {0};
    r = pipeline_open(&pipeline, o);
    input.detail = pipeline.detail;
    if (r >= 0)
        r = input_open(&input, o, &o->sides[0]);
    return r < 0 ? r : pipeline_run(&pipeline, &input, 1);
}
