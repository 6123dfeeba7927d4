#include "client/input/fleet_call.h"

#include <inttypes.h>

#include "client/cli/program.h"
#include "client/cli/sort_keys.h"
#include "common/protocol/fleet.h"
#include "common/query/result.h"

/* The words of a command, each ended by NUL. See fleet/stores.c for their use. */
typedef struct Call {
    Buffer words;
    size_t count;
    const char **argv;
} Call;

static void call_done(Call *c) {
    buffer_done(&c->words);
    free(c->argv);
}

static void add_text(Call *c, const char *name, const char *value) {
    if (!value)
        return;
    buffer_printf(&c->words, "%s=%s%c", name, value, '\0');
    c->count++;
}

static void add_number(Call *c, const char *name, uint64_t value) {
    buffer_printf(&c->words, "%s=%" PRIu64 "%c", name, value, '\0');
    c->count++;
}

static int call_finish(Call *c, const char *job, const StoreOptions *store) {
    add_text(c, "url", store->clickhouse ?: store->pyroscope);
    add_text(c, "credentials", store->credentials);
    add_text(c, "ca-file", store->ca_file);
    add_text(c, "tenant", store->tenant);
    if (store->timeout_ns)
        add_number(c, "timeout", store->timeout_ns);
    if (store->series)
        add_number(c, "series", store->series);
    if (store->tries)
        add_number(c, "tries", store->tries);

    c->argv = calloc(c->count + 3, sizeof *c->argv);
    if (!c->argv || c->words.failed)
        return log_errno(-ENOMEM, "Cannot run perfd-fleet");
    c->argv[0] = "perfd-fleet";
    c->argv[1] = job;
    const char *word = buffer_string(&c->words);
    for (size_t i = 0; i < c->count; i++, word += strlen(word) + 1)
        c->argv[2 + i] = word;
    return 0;
}

static void add_events(Call *c, const Options *o) {
    add_number(c, "events",
               o->capture.wall      ? FLEET_BOTH
               : o->capture.off_cpu ? FLEET_WAITS
                                    : FLEET_ALWAYS_ON);
}

int fleet_push(const Options *o, const char *directory) {
    AUTO(call_done) Call call = {0};
    add_text(&call, "directory", directory);
    add_text(&call, "cursor", o->store.cursor);
    add_text(&call, "anonymize", o->anonymize);
    add_events(&call, o);
    int r = call_finish(&call, o->store.clickhouse ? "clickhouse" : "pyroscope", &o->store);
    char path[PATH_MAX];
    if (r >= 0)
        r = program_find(call.argv[0], path);
    if (r < 0)
        return r;
    /* A child would outlive a perfctl that is killed, and keep the cursor locked. */
    execv(path, (char *const *)call.argv);
    return log_errno(-errno, "Cannot run %s", path);
}

/* An option that needs more than ClickHouse keeps. Lines would be those of a function's start. */
static const char *find_lacking(const Options *o, const Side *side) {
    SortKeys keys = {0};
    sort_keys_parse(&o->sort, &keys);
    if (sort_keys_have(&keys, SORT_CPU))
        return "--sort cpu";
    if (sort_keys_have(&keys, SORT_LINE))
        return "--sort line";
    if (selector_has(&side->selector, SELECT_CPU))
        return "--cpu";
    return o->samples ? "--samples" : o->lines ? "--lines" : NULL;
}

int fleet_query(Input *in, Side *side) {
    const Options *o = in->options;
    if (side->arguments.count)
        return usage_error("--clickhouse takes the place of files; leave out %s",
                           side->arguments.items[0]);
    const char *lacking = find_lacking(o, side);
    if (lacking)
        return usage_error("ClickHouse has only sums by function, so %s needs the snapshots",
                           lacking);

    /* The report must name the window that was really used, which is of whole slices. */
    in->window = fleet_slices(in->window);
    in->is_selected = true;
    unsigned detail = in->detail | (o->peak_ns || (in->detail & DETAIL_TICKS) ? DETAIL_SLICES : 0);
    in->resolution_ns = detail & (DETAIL_SLICES | DETAIL_SAMPLES) ? FLEET_SLICE_NS : UINT64_MAX;

    AUTO(call_done) Call call = {0};
    add_number(&call, "since", in->window.since);
    add_number(&call, "until", in->window.until);
    add_events(&call, o);
    add_number(&call, "detail", detail & ~(DETAIL_TICKS | DETAIL_LINES));
    for (size_t i = 0; i < side->selector.term_count; i++)
        add_text(&call, selector_key_names[side->selector.terms[i].key],
                 selector_term_text(&side->selector.terms[i]));
    int r = call_finish(&call, "query", &o->store);
    return r < 0 ? r : input_add_program(in, "ClickHouse's reply", call.argv);
}
