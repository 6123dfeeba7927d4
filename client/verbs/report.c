#include "client/verbs/pipeline.h"
#include "client/verbs/report_memory.h"
#include "client/verbs/verbs.h"

int verb_report(Options *o) {
    if (o->memory)
        return report_memory(o);
    AUTO(pipeline_done) Pipeline pipeline = {0};
    AUTO(input_done) Input input = {0};
    int r = pipeline_open(&pipeline, o);
    input.detail = pipeline.detail;
    if (r >= 0)
        r = input_open(&input, o, &o->sides[0]);
    return r < 0 ? r : pipeline_run(&pipeline, &input, 1);
}
