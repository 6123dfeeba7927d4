/* Each sample as `perf script` prints it, which is what the FlameGraph scripts read. */
#include <inttypes.h>

#include "client/formats/formats.h"
#include "common/base/text.h"

static void append_heading(Buffer *text, const Profile *profile, const Sum *sum) {
    const ProfileTask *task = profile_task(profile, sum->task);
    const char *name = task_process_name(profile, sum->task);
    /* Those scripts take a leading space for a frame, and a leading '#' for a comment. */
    text_escape(text, name, *name == ' ' || *name == '#' ? "; #" : ";");
    buffer_printf(text, " %d/%d ", MAX((int)task->pid, 0), MAX((int)task->tid, 0));
    if (sum->cpu != SAMPLE_NO_CPU)
        buffer_printf(text, "[%03u] ", sum->cpu);
    buffer_printf(text, "%" PRIu64 ".%06" PRIu64 ": %10" PRIu64 " ", sum->wall_ns / NS_PER_SEC,
                  sum->wall_ns % NS_PER_SEC / NS_PER_US, sum->values[0]);
    text_escape(text, profile_string(profile, profile_event(profile, sum->event)->name), " ");
    buffer_puts(text, ": \n");
}

static void append_frame(Buffer *text, const Report *report, FrameId id) {
    const View *v = &report->views[SIDE_AFTER];
    const Profile *profile = v->result->profile;
    const ProfileFrame *frame = profile_frame(profile, id);
    const ProfileFunction *function = profile_function(profile, frame->function);
    const ProfileObject *object = profile_object(profile, function->object);
    const char *path = object->path ? profile_string(profile, object->path) : "[unknown]";
    if (function->kind == FRAME_INLINED)
        path = "inlined";
    else if (text_equal(path, "[kernel]"))
        path = "[kernel.kallsyms]";

    buffer_printf(text, "\t%16" PRIx64 " ", object_address(object, frame->offset));
    text_escape(text, symbol_name(&report->symbols, view_symbol(v, id)), ";");
    /* Always an offset: the scripts strip one, and would take a nameless function's start. */
    buffer_printf(text, "+0x%" PRIx64 " (",
                  frame->offset >= function->start ? frame->offset - function->start : 0);
    text_escape(text, path, " ()");
    buffer_puts(text, ")\n");
}

int format_text_samples(FILE *out, Report *report) {
    const Result *result = report->views[SIDE_AFTER].result;
    AUTO(buffer_done) Buffer text = {0};
    for (uint32_t i = 0; i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        Stack stack;
        profile_stack(result->profile, sum->stack, &stack);
        buffer_clear(&text);
        append_heading(&text, result->profile, sum);
        for (uint32_t depth = 0; depth < stack.depth; depth++)
            append_frame(&text, report, stack.frames[depth]);
        if (stack.end != STACK_COMPLETE)
            buffer_printf(&text, "\t%16x %s ([%s])\n", 0, stack_end_mark(stack.end),
                          stack_end_names[stack.end]);
        buffer_puts(&text, "\n");
        if (text.failed)
            return -ENOMEM;
        fwrite(text.data, 1, text.size, out);
    }
    return 0;
}
