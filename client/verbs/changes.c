#include "client/changes/changes.h"
#include "client/verbs/pipeline.h"
#include "client/verbs/verbs.h"

int verb_changes(Options *o) {
    AUTO(pipeline_done) Pipeline pipeline = {0};
    AUTO(input_done) Input input = {.recent_ns = NS_PER_HOUR,
                                    .resolution_ns = CHANGES_SLICE_NS_MIN};
    int r = options_choose_json(o);
    if (r >= 0)
        r = pipeline_open_as(&pipeline, o, format_of_changes(r));
    input.detail = pipeline.detail;
    if (r >= 0)
        r = input_open(&input, o, &o->sides[0]);
    return r < 0 ? r : pipeline_run(&pipeline, &input, 1);
}
