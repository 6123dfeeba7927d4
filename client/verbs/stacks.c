/* Every thread's state and stack, now. Threads that are alike are shown once. */
#include <inttypes.h>

#include "client/cli/grid.h"
#include "client/report/filter.h"
#include "client/verbs/verbs.h"
#include "common/base/map.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/protocol/capture_client.h"
#include "common/query/projector.h"
#include "common/symbols/symbols.h"

/* A thread that is running has the stack of its first always-on sample within this time. */
#define CAPTURE_NS (60 * NS_PER_MS)
#define THREADS_NAMED 8 /* of a group, in the text */

typedef struct SeenThread {
    TaskId task;
    StackId stack;
    uint32_t pid;
    bool is_running;
    WaitLabel label;
    uint64_t in_state_ns;
} SeenThread;

typedef struct Group {
    const SeenThread *threads; /* the longest in its state first */
    size_t count;
} Group;

typedef struct Dump {
    Profile *profile;
    Copier copier;
    Batch samples;
    uint64_t wall_ns, lost;

    Profile *shown; /* has the stacks as the options want them */
    Symbols symbols;
    SymbolId *symbol_of; /* by function */
    SeenThread *threads;
    Group *groups;
    size_t thread_count, group_count;
} Dump;

static void dump_done(Dump *d) {
    copier_done(&d->copier);
    batch_done(&d->samples);
    profile_free(d->profile);
    profile_free(d->shown);
    symbols_done(&d->symbols);
    free(d->symbol_of);
    free(d->threads);
    free(d->groups);
}

static int keep_batch(Dump *d, const Profile *profile, const Batch *batch) {
    d->wall_ns = d->wall_ns ?: batch_window(batch).since;
    for (size_t i = 0; i < batch->counter_count; i++)
        if (batch->counters[i].kind == COUNTER_LOST_MEMORY ||
            batch->counters[i].kind == COUNTER_LOST_CLIENT)
            d->lost += batch->counters[i].value;
    copier_bind(&d->copier, profile, d->profile);
    for (size_t i = 0; i < batch->sample_count; i++) {
        Sample sample;
        if (copier_sample(&d->copier, &batch->samples[i], &sample) < 0 ||
            batch_add(&d->samples, &sample) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int ask(Dump *d, const Options *o) {
    CaptureRequest request = {o->sides[0].selector, CAPTURE_NS, .threads = true};
    AUTO(capture_client_free_at) CaptureClient *client = NULL;
    Problem problem;
    const Profile *profile;
    const Batch *batch;
    int r = capture_client_start(o->socket, &request, &client, &problem);
    while (r >= 0 && (r = capture_client_next(client, &profile, &batch, &problem)) > 0)
        if (keep_batch(d, profile, batch) < 0)
            return log_errno(-ENOMEM, "Cannot keep the stacks");
    return r < 0 ? log_error(r, "%s", problem.text) : 0;
}

static bool is_thread(const Dump *d, const Sample *sample) {
    const ProfileEvent *event = profile_event(d->profile, sample->event);
    return text_equal(profile_string(d->profile, event->name), THREAD_EVENT);
}

static StackId running_stack(const Dump *d, TaskId task) {
    for (const Sample *s = d->samples.samples; s < d->samples.samples + d->samples.sample_count;
         s++)
        if (profile_task(d->profile, s->task)->tid == profile_task(d->profile, task)->tid &&
            !is_thread(d, s))
            return s->stack;
    return STACK_NOT_SEEN;
}

static int list_threads(Dump *d, const Filter *filter) {
    Query query = {.filter = filter->stacks, .detail = DETAIL_STACKS | DETAIL_LINES};
    AUTO(projector_done) Projector projector = {0};
    d->threads = calloc(d->samples.sample_count + 1, sizeof *d->threads);
    int r = d->threads ? projector_bind(&projector, &query, d->profile, d->shown) : -ENOMEM;
    for (size_t i = 0; r >= 0 && i < d->samples.sample_count; i++) {
        const Sample *s = &d->samples.samples[i];
        if (!is_thread(d, s))
            continue;
        SeenThread t = {s->task, .pid = profile_task(d->profile, s->task)->pid,
                        .in_state_ns = s->values[0]};
        t.is_running = !profile_stack_label(d->profile, s->stack, &t.label);
        StackId stack =
            t.is_running ? running_stack(d, s->task) : profile_node(d->profile, s->stack)->parent;
        if ((r = projector_stack(&projector, stack, &t.stack)) > 0)
            d->threads[d->thread_count++] = t;
    }
    return r;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static const char *state_of(const SeenThread *t) {
    return t->is_running ? "running" : wait_kind_names[t->label.kind];
}

static int compare_likeness(const SeenThread *a, const SeenThread *b) {
    return ORDER(a->pid, b->pid) ?: ORDER(a->stack, b->stack) ?: strcmp(state_of(a), state_of(b));
}

static int compare_threads(const void *left, const void *right) {
    const SeenThread *a = left, *b = right;
    return compare_likeness(a, b) ?: ORDER(b->in_state_ns, a->in_state_ns);
}

/* Those that are held up come first, then those at work, then the idle ones. */
static int urgency(const Group *g) {
    int most = 0;
    for (const SeenThread *t = g->threads; t < g->threads + g->count; t++)
        most =
            MAX(most, !t->is_running && t->label.kind < WAIT_FOR_NETWORK ? 2 : !t->label.is_idle);
    return most;
}

static int compare_groups(const void *left, const void *right) {
    const Group *a = left, *b = right;
    return ORDER(urgency(b), urgency(a))
               ?: ORDER(b->threads->in_state_ns, a->threads->in_state_ns)
               ?: compare_likeness(a->threads, b->threads);
}

static int make_groups(Dump *d) {
    if (!(d->groups = calloc(d->thread_count + 1, sizeof *d->groups)))
        return -ENOMEM;
    qsort(d->threads, d->thread_count, sizeof *d->threads, compare_threads);
    for (const SeenThread *t = d->threads; t < d->threads + d->thread_count; t++) {
        if (t == d->threads || compare_likeness(t - 1, t) != 0)
            d->groups[d->group_count++].threads = t;
        d->groups[d->group_count - 1].count++;
    }
    qsort(d->groups, d->group_count, sizeof *d->groups, compare_groups);
    return symbols_of_profile(&d->symbols, d->shown, &d->symbol_of);
}

typedef struct NamedFrame {
    const char *name, *object, *file;
    uint32_t line;
    FrameKind kind;
} NamedFrame;

static NamedFrame name_frame(const Dump *d, FrameId id) {
    const ProfileFrame *frame = profile_frame(d->shown, id);
    const ProfileFunction *function = profile_function(d->shown, frame->function);
    SymbolId symbol = d->symbol_of[frame->function];
    return (NamedFrame){symbol_name(&d->symbols, symbol), symbol_object(&d->symbols, symbol),
                        profile_string(d->shown, function->file), frame->line, function->kind};
}

static void print_heading(const Dump *d, const Look *look, const Group *g) {
    const SeenThread *first = g->threads, *last = g->threads + g->count - 1;
    fputs(look->bold, stdout);
    print_name(stdout, profile_task_text(d->profile, first->task, TASK_PROCESS), 0);
    printf(" (PID %u): %zu thread%s, %s for ", first->pid, g->count, g->count > 1 ? "s" : "",
           state_of(first));
    ShortText least = format_duration(last->in_state_ns),
              most = format_duration(first->in_state_ns);
    if (!text_equal(least.text, most.text))
        printf("%s to ", least.text);
    printf("%s%s\n ", most.text, look->plain);
    for (size_t i = 0; i < MIN(g->count, THREADS_NAMED); i++) {
        printf("%s %u ", i ? "," : "", profile_task(d->profile, first[i].task)->tid);
        print_name(stdout, profile_task_text(d->profile, first[i].task, TASK_THREAD), 0);
    }
    if (g->count > THREADS_NAMED)
        printf(", and %zu more", g->count - THREADS_NAMED);
    putchar('\n');
}

static void print_group(const Dump *d, const Look *look, const Group *g) {
    print_heading(d, look, g);
    Stack stack;
    profile_stack(d->shown, g->threads->stack, &stack);
    for (uint32_t i = 0; i < stack.depth; i++) {
        NamedFrame frame = name_frame(d, stack.frames[i]);
        fputs("    ", stdout);
        print_name(stdout, frame.name, 0);
        printf("  %s", look->dim);
        print_name(stdout, *frame.file ? frame.file : frame.object, 0);
        if (frame.line)
            printf(":%u", frame.line);
        printf("%s\n", look->plain);
    }
    if (stack.end == STACK_NOT_SEEN)
        puts("    [no stack: it was not sampled while it ran]");
    else if (stack.end == STACK_JOINED)
        puts("    [joined]");
    else if (stack.end != STACK_COMPLETE)
        printf("    [truncated: %s]\n", stack_end_names[stack.end]);
}

static void add_frames(const Dump *d, StackId id, json_object *json) {
    Stack stack;
    profile_stack(d->shown, id, &stack);
    json_set_name(json, "end", stack_end_names[stack.end]);
    json_object *list = json_set(json, "frames", json_object_new_array());
    for (uint32_t i = 0; i < stack.depth; i++) {
        NamedFrame frame = name_frame(d, stack.frames[i]);
        json_object *item = json_append(list, json_object_new_object());
        json_set_name(item, "function", frame.name);
        json_set_name(item, "kind", frame_kind_names[frame.kind]);
        json_set_name(item, "object", frame.object);
        json_set_name(item, "file", *frame.file ? frame.file : NULL);
        if (frame.line)
            json_set_uint(item, "line", frame.line);
    }
}

static void add_group(const Dump *d, const Group *g, json_object *json) {
    json_set_uint(json, "pid", g->threads->pid);
    json_set_name(json, "process", profile_task_text(d->profile, g->threads->task, TASK_PROCESS));
    json_set_name(json, "state", state_of(g->threads));
    json_object *list = json_set(json, "threads", json_object_new_array());
    for (const SeenThread *t = g->threads; t < g->threads + g->count; t++) {
        json_object *item = json_append(list, json_object_new_object());
        json_set_uint(item, "tid", profile_task(d->profile, t->task)->tid);
        json_set_name(item, "name", profile_task_text(d->profile, t->task, TASK_THREAD));
        json_set_uint(item, "in_state_ns", t->in_state_ns);
        json_set(item, "idle", json_object_new_boolean(t->label.is_idle));
    }
    add_frames(d, g->threads->stack, json);
}

static void print_json(const Dump *d) {
    AUTO_JSON json_object *json = json_object_new_object();
    json_set_uint(json, "time_ns", d->wall_ns);
    json_set_uint(json, "lost", d->lost);
    json_object *list = json_set(json, "groups", json_object_new_array());
    for (size_t i = 0; i < d->group_count; i++)
        add_group(d, &d->groups[i], json_append(list, json_object_new_object()));
    puts(json_text(json) ?: "{}");
}

static void print_text(const Dump *d) {
    Look look = look_of(stdout);
    for (size_t i = 0; i < d->group_count; i++) {
        fputs(i ? "\n" : "", stdout);
        print_group(d, &look, &d->groups[i]);
    }
    if (!d->group_count)
        log_warning("No thread matches");
}

int verb_stacks(Options *o) {
    AUTO(dump_done) Dump d = {.symbols = SYMBOLS(MATCH_BY_OBJECT)};
    AUTO(filter_done) Filter filter = {0};
    int as_json = options_choose_json(o);
    int r = as_json < 0 ? as_json : filter_init(&filter, o);
    if (r >= 0 && (profile_new(&d.profile) < 0 || profile_new(&d.shown) < 0))
        r = log_errno(-ENOMEM, "Cannot keep the stacks");
    if (r >= 0)
        r = ask(&d, o);
    if (r < 0)
        return r;
    if (list_threads(&d, &filter) < 0 || make_groups(&d) < 0)
        return log_errno(-ENOMEM, "Cannot group the stacks");
    if (d.lost && !d.thread_count)
        return log_error(-EIO, "perfd could not look at the threads. perfctl status may say why");
    (as_json ? print_json : print_text)(&d);
    if (d.lost)
        log_warning("At least %" PRIu64 " threads are missing. Select fewer", d.lost);
    return 0;
}
