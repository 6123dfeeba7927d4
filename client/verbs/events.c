#include <fnmatch.h>

#include "client/cli/grid.h"
#include "client/verbs/verbs.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

static bool is_wanted(const Words *patterns, json_object *event) {
    const char *name = json_get_string(event, "name");
    for (size_t i = 0; i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        if (strcasestr(name, pattern) || fnmatch(pattern, name, FNM_CASEFOLD) == 0 ||
            strcasecmp(json_get_string(event, "kind"), pattern) == 0)
            return true;
    }
    return patterns->count == 0;
}

static int print_text(json_object *events) {
    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, "event", ALIGN_LEFT);
    grid_column(&grid, "kind", ALIGN_LEFT);
    for (size_t i = 0; i < json_length(events); i++) {
        json_object *event = json_object_array_get_idx(events, i);
        grid_cell(&grid, json_get_string(event, "name"));
        grid_cell(&grid, json_get_string(event, "kind"));
    }
    if (json_length(events) == 0)
        log_info("This machine has no such events");
    Look look = look_of(stdout);
    look.width = 0; /* a name is for copying, so it is never cut */
    return grid_print(&grid, &look) < 0 ? log_errno(-ENOMEM, "Cannot list the events") : 0;
}

int verb_events(Options *o) {
    int as_json = options_choose_json(o);
    if (as_json < 0)
        return as_json;
    AUTO_JSON json_object *reply = NULL, *wanted = json_object_new_array();
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".ListEvents", NULL, &reply, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    if (json_get(reply, "problem"))
        log_warning("%s", json_get_string(reply, "problem"));

    json_object *events = json_get(reply, "events");
    for (size_t i = 0; i < json_length(events); i++) {
        json_object *event = json_object_array_get_idx(events, i);
        if (is_wanted(options_arguments(o), event))
            json_append(wanted, json_object_get(event));
    }
    if (!as_json)
        return print_text(wanted);
    puts(json_text(wanted));
    return 0;
}
