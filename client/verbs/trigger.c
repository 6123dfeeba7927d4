#include "client/cli/grid.h"
#include "client/cli/output.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

static void add_name(Grid *grid, const char *before, json_object *trigger, const char *key) {
    AUTO(buffer_done) Buffer name = {0};
    grid_cellf(grid, "%s%s", before, json_get_name(trigger, key, &name));
}

static void add_state(Grid *grid, json_object *trigger) {
    uint64_t cooldown_ns = json_get_uint(trigger, "cooldown_ns");
    if (json_get(trigger, "refused"))
        add_name(grid, "refused: ", trigger, "refused");
    else if (json_get_bool(trigger, "firing"))
        grid_cell(grid, "firing");
    else if (cooldown_ns)
        grid_cellf(grid, "cooling down for %s", format_duration(cooldown_ns).text);
    else if (json_get(trigger, "problem"))
        add_name(grid, "", trigger, "problem");
    else
        grid_cell(grid, "ready");
}

/* A thread that is blocked all the time is 100%. */
static void add_percent(Grid *grid, json_object *trigger, const char *key) {
    if (!json_get(trigger, key))
        grid_cell(grid, "");
    else if (text_equal(json_get_string(trigger, "when"), "blocked"))
        grid_cellf(grid, "%.1f threads", json_get_double(trigger, key) / 100);
    else
        grid_cellf(grid, "%.0f%%", json_get_double(trigger, key));
}

static int list_triggers(const Options *o) {
    AUTO_JSON json_object *status = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Status", NULL, &status, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);

    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, "trigger", ALIGN_LEFT);
    grid_column(&grid, "when", ALIGN_LEFT);
    grid_column(&grid, "of", ALIGN_LEFT);
    grid_column(&grid, "above", ALIGN_RIGHT);
    grid_column(&grid, "now", ALIGN_RIGHT);
    grid_column(&grid, "fired", ALIGN_RIGHT);
    grid_column(&grid, "state", ALIGN_LEFT);
    json_object *triggers = json_get(status, "triggers");
    for (size_t i = 0; i < json_length(triggers); i++) {
        json_object *trigger = json_object_array_get_idx(triggers, i);
        add_name(&grid, "", trigger, "name");
        grid_cell(&grid, json_get_string(trigger, "when"));
        add_name(&grid, "", trigger, "target");
        add_percent(&grid, trigger, "above_percent");
        add_percent(&grid, trigger, "percent");
        grid_cell(&grid, format_count(json_get_uint(trigger, "fired")).text);
        add_state(&grid, trigger);
    }
    if (json_length(triggers) == 0)
        log_info("There are no triggers. perfd.conf(5) shows how to add one");
    Look look = look_of(stdout);
    return grid_print(&grid, &look) < 0 ? log_errno(-ENOMEM, "Cannot list the triggers") : 0;
}

static int fire(const Options *o, const char *name, json_object **ret, Problem *problem) {
    AUTO(varlink_free_at) Varlink *connection = NULL;
    AUTO_JSON json_object *parameters = json_object_new_object();
    json_set_name(parameters, "name", name);
    int r = varlink_connect(o->socket, &connection, problem);
    if (r >= 0)
        r = varlink_send(connection, PERFD_INTERFACE ".Trigger", parameters, !o->no_wait, problem);
    for (bool continues = r >= 0; continues;) {
        json_object_put(TAKE(*ret));
        r = varlink_receive(connection, ret, problem);
        continues = r > 0 || r == -EINTR;
        if (r > 0)
            progress_show("Fired. Sampling the time after; perfd goes on if you leave.");
    }
    progress_clear();
    return r;
}

int verb_trigger(Options *o) {
    const Words *arguments = options_arguments(o);
    if (arguments->count == 0)
        return list_triggers(o);
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = fire(o, arguments->items[0], &reply, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    puts(json_get_string(reply, "path"));
    return 0;
}
