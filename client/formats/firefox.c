/* The Firefox Profiler's processed format, version 48, which its later releases upgrade. Unlike the
 * Gecko format it has weights. Each thread has tables of its own, stored as columns. */
#include <inttypes.h>

#include "client/formats/caption.h"
#include "client/formats/formats.h"
#include "common/base/text.h"
#include "common/protocol/json.h"

#define NO_ROW UINT32_MAX

/* By symbol kind, after the grey one that the format requires. */
static const char *const categories[][2] = {
    {"Other", "grey"},
    [1 + FRAME_NATIVE] = {"Native", "yellow"},
    [1 + FRAME_KERNEL] = {"Kernel", "blue"},
    [1 + FRAME_JIT] = {"JIT", "green"},
    [1 + FRAME_INTERPRETED] = {"Interpreted", "green"},
    [1 + FRAME_INLINED] = {"Inlined", "orange"},
    [1 + SYMBOL_PROCESS] = {"Process", "grey"},
    [1 + SYMBOL_MARK] = {"Cut or joined", "red"},
};

typedef struct FunctionRow {
    SymbolId symbol;
    uint32_t name, resource, file;
} FunctionRow;

typedef struct FrameRow {
    uint32_t function, line;
    uint32_t category;
} FrameRow;

typedef struct StackRow {
    uint32_t prefix, frame;
    uint32_t category;
} StackRow;

typedef struct ResourceRow {
    ObjectId object;
    uint32_t name, lib;
} ResourceRow;

typedef struct Thread {
    StringPool strings;
    Table functions, frames, stacks, resources;
    Table samples; /* of their stacks */
} Thread;

typedef struct Printer {
    FILE *out;
    Report *report;
    const Result *result;
    const Profile *profile;
    Table ids; /* of each thread printed: its TID and how often that was seen */
    Buffer text;
} Printer;

static void thread_done(Thread *t) {
    string_pool_done(&t->strings);
    table_done(&t->functions);
    table_done(&t->frames);
    table_done(&t->stacks);
    table_done(&t->resources);
    table_done(&t->samples);
}

static void printer_done(Printer *p) {
    table_done(&p->ids);
    buffer_done(&p->text);
}

static int add_string(Thread *t, const char *text, uint32_t *ret) {
    return string_pool_intern(&t->strings, text, strlen(text), ret);
}

/* `source` is NULL for a mark. */
static int add_function(Printer *p, Thread *t, SymbolId symbol, const ProfileFunction *source,
                        uint32_t *ret) {
    int r = table_intern(&t->functions, &(FunctionRow){symbol, 0, NO_ROW, NO_ROW}, ret);
    if (r <= 0)
        return r;
    FunctionRow *row = table_row(&t->functions, *ret);
    r = add_string(t, symbol_name(&p->report->symbols, symbol), &row->name);
    if (r >= 0 && source && source->file)
        r = add_string(t, profile_string(p->profile, source->file), &row->file);
    if (r < 0 || !source || !source->object)
        return r;
    ResourceRow resource = {.object = source->object, .lib = source->object - 1};
    r = add_string(t, symbol_object(&p->report->symbols, symbol), &resource.name);
    return r < 0 ? r : table_intern(&t->resources, &resource, &row->resource);
}

static int push(Printer *p, Thread *t, SymbolId symbol, const ProfileFrame *source,
                uint32_t *stack) {
    FrameRow frame = {.line = source && source->line ? source->line : NO_ROW,
                      .category = 1 + symbol_row(&p->report->symbols, symbol)->kind};
    StackRow row = {.prefix = *stack, .category = frame.category};
    int r =
        add_function(p, t, symbol, source ? profile_function(p->profile, source->function) : NULL,
                     &frame.function);
    if (r >= 0)
        r = table_intern(&t->frames, &frame, &row.frame);
    return r < 0 ? r : table_intern(&t->stacks, &row, stack);
}

static int add_stack(Printer *p, Thread *t, StackId id, uint32_t *ret) {
    Stack stack;
    profile_stack(p->profile, id, &stack);
    const char *mark = stack_end_mark(stack.end);
    if (!mark && !stack.depth)
        mark = "[no frames]"; /* else the sample would be in no total */
    *ret = NO_ROW;
    SymbolId symbol;
    int r = mark ? symbols_intern(&p->report->symbols, mark, SYMBOL_MARK, "", &symbol) : 0;
    if (r >= 0 && mark)
        r = push(p, t, symbol, NULL, ret);
    while (r >= 0 && stack.depth-- > 0) {
        FrameId frame = stack.frames[stack.depth];
        r = push(p, t, view_symbol(&p->report->views[SIDE_AFTER], frame),
                 profile_frame(p->profile, frame), ret);
    }
    return r;
}

static int add_samples(Printer *p, Thread *t, const Sum *const *sums, size_t count) {
    AUTO(table_done) Table seen = {.row_size = 2 * sizeof(uint32_t), .key_size = sizeof(StackId)};
    int r = 0;
    for (size_t i = 0; r >= 0 && i < count; i++) {
        uint32_t id;
        r = table_intern(&seen, (uint32_t[]){sums[i]->stack, 0}, &id);
        if (r < 0)
            return r;
        uint32_t *stack = (uint32_t *)table_row(&seen, id) + 1;
        if (r > 0)
            r = add_stack(p, t, sums[i]->stack, stack);
        if (r >= 0)
            r = table_append(&t->samples, stack);
    }
    return r;
}

static void print_name(Printer *p, const char *before, const char *name) {
    p->text.size = 0;
    json_quote_name(&p->text, name);
    fprintf(p->out, "%s%s", before, buffer_string(&p->text));
}

/* The member of each row at `offset`, with `none` for NO_ROW. */
static void print_column(Printer *p, const char *key, const Table *table, size_t offset,
                         const char *none) {
    fprintf(p->out, ",\"%s\":[", key);
    for (uint32_t i = 0; i < table->count; i++) {
        uint32_t value = *(const uint32_t *)((const char *)table_row(table, i) + offset);
        if (value == NO_ROW)
            fprintf(p->out, "%s%s", i ? "," : "", none);
        else
            fprintf(p->out, "%s%u", i ? "," : "", value);
    }
    fputc(']', p->out);
}

static void print_constant(Printer *p, const char *key, const Table *table, const char *value) {
    fprintf(p->out, ",\"%s\":[", key);
    for (uint32_t i = 0; i < table->count; i++)
        fprintf(p->out, "%s%s", i ? "," : "", value);
    fputc(']', p->out);
}

static void print_tables(Printer *p, const Thread *t) {
    fprintf(p->out, ",\n\"stackTable\":{\"length\":%u", t->stacks.count);
    print_column(p, "prefix", &t->stacks, offsetof(StackRow, prefix), "null");
    print_column(p, "frame", &t->stacks, offsetof(StackRow, frame), "null");
    print_column(p, "category", &t->stacks, offsetof(StackRow, category), "null");
    print_constant(p, "subcategory", &t->stacks, "0");

    fprintf(p->out, "},\n\"frameTable\":{\"length\":%u", t->frames.count);
    print_column(p, "func", &t->frames, offsetof(FrameRow, function), "null");
    print_column(p, "line", &t->frames, offsetof(FrameRow, line), "null");
    print_column(p, "category", &t->frames, offsetof(FrameRow, category), "null");
    print_constant(p, "subcategory", &t->frames, "0");
    print_constant(p, "address", &t->frames, "-1");
    print_constant(p, "inlineDepth", &t->frames, "0");
    print_constant(p, "nativeSymbol", &t->frames, "null");
    print_constant(p, "innerWindowID", &t->frames, "null");
    print_constant(p, "implementation", &t->frames, "null");
    print_constant(p, "column", &t->frames, "null");

    fprintf(p->out, "},\n\"funcTable\":{\"length\":%u", t->functions.count);
    print_column(p, "name", &t->functions, offsetof(FunctionRow, name), "null");
    print_column(p, "resource", &t->functions, offsetof(FunctionRow, resource), "-1");
    print_column(p, "fileName", &t->functions, offsetof(FunctionRow, file), "null");
    print_constant(p, "isJS", &t->functions, "false");
    print_constant(p, "relevantForJS", &t->functions, "false");
    print_constant(p, "lineNumber", &t->functions, "null");
    print_constant(p, "columnNumber", &t->functions, "null");

    fprintf(p->out, "},\n\"resourceTable\":{\"length\":%u", t->resources.count);
    print_column(p, "name", &t->resources, offsetof(ResourceRow, name), "null");
    print_column(p, "lib", &t->resources, offsetof(ResourceRow, lib), "null");
    print_constant(p, "host", &t->resources, "null");
    print_constant(p, "type", &t->resources, "1"); /* a library */

    fputs("},\n\"nativeSymbols\":{\"length\":0,\"libIndex\":[],\"address\":[],\"name\":[],"
          "\"functionSize\":[]},\"markers\":{\"length\":0,\"data\":[],\"name\":[],\"startTime\":[],"
          "\"endTime\":[],\"phase\":[],\"category\":[]},\n\"stringArray\":[",
          p->out);
    for (uint32_t i = 0; i < t->strings.entries.count; i++)
        print_name(p, i ? "," : "", string_pool_get(&t->strings, i));
    fputc(']', p->out);
}

static ShortText milliseconds(uint64_t ns) {
    ShortText ms;
    uint64_t rest = ns % NS_PER_MS;
    snprintf(ms.text, sizeof ms.text, rest ? "%" PRIu64 ".%06" PRIu64 : "%" PRIu64, ns / NS_PER_MS,
             rest);
    return ms;
}

/* Whether each sample of the view is the profile's interval of CPU time. */
static bool is_steady(const Printer *p, const View *v) {
    const EventTotal *total = result_total(p->result, v->event);
    return v->event == p->report->views[SIDE_AFTER].event && view_has_cores(v) &&
           total->least_weight == total->most_weight;
}

static void print_samples(Printer *p, const Thread *t, const View *v, const Sum *const *sums) {
    bool steady = is_steady(p, v), is_time = !steady && view_unit(v) == UNIT_NANOSECONDS;
    const char *type = is_time ? "tracing-ms" : view_unit(v) == UNIT_BYTES ? "bytes" : "samples";
    uint32_t count = t->samples.count;
    fprintf(p->out, ",\n\"samples\":{\"length\":%u,\"weightType\":\"%s\"", count, type);
    print_column(p, "stack", &t->samples, 0, "null");
    for (uint32_t i = 0; i < count; i++)
        fprintf(p->out, "%s%s", i ? "," : ",\"time\":[",
                milliseconds(sums[i]->wall_ns - p->result->window.since).text);
    for (uint32_t i = 0; i < count; i++) {
        fputs(i ? "," : "],\"weight\":[", p->out);
        if (is_time)
            fputs(milliseconds(sums[i]->values[v->column]).text, p->out);
        else
            fprintf(p->out, "%" PRIu64, steady ? sums[i]->count : sums[i]->values[v->column]);
    }
    /* Without it a thread is drawn as busy between its samples, however far apart they are. */
    for (uint32_t i = 0; view_has_cores(v) && i < count; i++)
        fprintf(p->out, "%s%" PRIu64, i ? "," : "],\"threadCPUDelta\":[", sums[i]->values[0]);
    fputs("]}", p->out);
}

/* A TID comes again after an exec, for another event or from another host, but must be unique. */
static int print_identity(Printer *p, const View *v, TaskId id) {
    const ProfileTask *task = profile_task(p->profile, id);
    uint32_t *seen = table_ensure(&p->ids, (uint32_t[]){task->tid, 0});
    if (!seen)
        return -ENOMEM;
    uint32_t repeats = seen[1]++;
    fprintf(p->out, repeats ? "{\"tid\":\"%d.%u\"" : "{\"tid\":%d", (int)task->tid, repeats);
    fprintf(p->out, ",\"pid\":\"%d\",\"isMainThread\":%s", (int)task->pid,
            task->pid == task->tid && !repeats ? "true" : "false");

    AUTO(buffer_done) Buffer name = {0};
    const char *process = task_process_name(p->profile, id);
    buffer_puts(&name,
                task->text[TASK_THREAD] ? profile_task_text(p->profile, id, TASK_THREAD) : process);
    if (!view_has_cores(v) || v->event != p->report->views[SIDE_AFTER].event) {
        buffer_puts(&name, " (");
        caption_measure(v, &name);
        buffer_puts(&name, ")");
    }
    print_name(p, ",\"name\":", buffer_string(&name));
    print_name(p, ",\"processName\":", process);
    fputs(",\"processType\":\"default\",\"processStartupTime\":0,\"processShutdownTime\":null,"
          "\"registerTime\":0,\"unregisterTime\":null,\"pausedRanges\":[]",
          p->out);
    return name.failed ? -ENOMEM : 0;
}

static int print_thread(Printer *p, const Sum *const *sums, size_t count) {
    AUTO(thread_done)
    Thread t = {
        .functions = TABLE_KEYED(FunctionRow, name),
        .frames = TABLE_KEYED(FrameRow, category),
        .stacks = TABLE_KEYED(StackRow, category),
        .resources = TABLE_KEYED(ResourceRow, name),
        .samples = TABLE_OF(uint32_t),
    };
    View v = p->report->views[SIDE_AFTER];
    if (v.event != sums[0]->event)
        v = (View){.result = p->result, .event = sums[0]->event};
    int r = add_samples(p, &t, sums, count);
    if (r >= 0)
        r = print_identity(p, &v, sums[0]->task);
    if (r < 0)
        return r;
    print_samples(p, &t, &v, sums);
    print_tables(p, &t);
    fputc('}', p->out);
    return 0;
}

static uint64_t thread_key(const Sum *sum) {
    return (uint64_t)sum->event << 32 | sum->task;
}

/* Within a thread they stay in order of time. */
static int compare_threads(const void *left, const void *right) {
    const Sum *a = *(const Sum *const *)left, *b = *(const Sum *const *)right;
    if (thread_key(a) != thread_key(b))
        return thread_key(a) < thread_key(b) ? -1 : 1;
    return (a > b) - (a < b);
}

static int print_threads(Printer *p) {
    size_t count = p->result->sums.count;
    AUTO_FREE const Sum **sums = calloc(count + 1, sizeof *sums);
    if (!sums)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        sums[i] = result_sum(p->result, i);
    qsort(sums, count, sizeof *sums, compare_threads);
    int r = 0;
    for (size_t start = 0, end = 0; r >= 0 && start < count; start = end) {
        while (end < count && thread_key(sums[end]) == thread_key(sums[start]))
            end++;
        fputs(start ? ",\n" : "\n", p->out);
        r = print_thread(p, sums + start, end - start);
    }
    return r;
}

static void print_libs(Printer *p) {
    for (ObjectId id = 1; id < p->profile->objects.count; id++) {
        const ProfileObject *object = profile_object(p->profile, id);
        const char *path = profile_string(p->profile, object->path);
        print_name(p, id > 1 ? ",\n{\"name\":" : "\n{\"name\":", path_basename(path));
        print_name(p, ",\"debugName\":", path_basename(path));
        print_name(p, ",\"path\":", path);
        print_name(p, ",\"debugPath\":", path);
        print_name(p, ",\"codeId\":", profile_string(p->profile, object->build_id));
        print_name(p, ",\"breakpadId\":\"\",\"arch\":", p->result->origin.machine);
        fputc('}', p->out);
    }
}

static void print_meta(Printer *p) {
    const View *v = &p->report->views[SIDE_AFTER];
    Amount total = view_total(v);
    uint64_t interval_ns = view_has_cores(v) && total.count ? total.value / total.count : NS_PER_MS;
    fprintf(p->out,
            "{\"meta\":{\"version\":29,\"preprocessedProfileVersion\":48,\"processType\":0,"
            "\"interval\":%s,\"startTime\":%s,\"stackwalk\":1,\"symbolicated\":true,"
            "\"importedFrom\":\"perfd " PERFD_VERSION "\",\"markerSchema\":[],"
            "\"sampleUnits\":{\"time\":\"ms\",\"eventDelay\":\"ms\",\"threadCPUDelta\":\"ns\"}",
            milliseconds(MAX(interval_ns, 1)).text, milliseconds(p->result->window.since).text);
    AUTO(buffer_done) Buffer text = {0};
    caption_title(p->report, v, &text);
    print_name(p, ",\"product\":", buffer_string(&text));
    for (size_t i = 0; i < ARRAY_SIZE(categories); i++)
        fprintf(p->out, "%s{\"name\":\"%s\",\"color\":\"%s\",\"subcategories\":[\"Other\"]}",
                i ? "," : ",\"categories\":[", categories[i][0], categories[i][1]);
    fputs("]}", p->out);
}

int format_firefox(FILE *out, Report *report) {
    const Result *result = report->views[SIDE_AFTER].result;
    AUTO(printer_done)
    Printer p = {out, report, result, result->profile,
                 .ids = {.row_size = 2 * sizeof(uint32_t), .key_size = sizeof(uint32_t)}};
    print_meta(&p);
    fputs(",\"pages\":[],\"libs\":[", out);
    print_libs(&p);
    fputs("],\"threads\":[", out);
    int r = print_threads(&p);
    fputs("]}\n", out);
    return r >= 0 && p.text.failed ? -ENOMEM : r;
}
