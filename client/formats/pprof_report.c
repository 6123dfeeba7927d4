#include "client/formats/formats.h"
#include "client/report/caveats.h"
#include "common/export/pprof.h"

int format_pprof(FILE *out, Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    const Result *result = v->result;
    AUTO(buffer_done) Buffer remark = {0};
    if (report->why_empty)
        buffer_printf(&remark, "%s\n", report->why_empty);
    describe_losses(result, &remark);

    AUTO(buffer_done) Buffer bytes = {0};
    PprofInput input = {
        .profile = result->profile,
        .sums = (const Sum *)result->sums.rows,
        .sum_count = result->sums.count,
        .window = result->window,
        .event = v->event,
        .column = v->column,
        .remark = buffer_string(&remark),
    };
    int r = pprof_encode(&input, &bytes);
    if (r >= 0)
        fwrite(bytes.data, 1, bytes.size, out);
    return r;
}
