#include "client/input/fleet_call.h"
#include "client/verbs/verbs.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

int verb_push(Options *o) {
    if (!o->store.clickhouse == !o->store.pyroscope)
        return usage_error("Name one store: --pyroscope URL or --clickhouse URL");
    if (options_arguments(o)->count)
        return fleet_push(o, options_arguments(o)->items[0]);

    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Flush", NULL, &reply, &problem);
    if (r < 0)
        return log_error(r, "%s (To push without it, name its state directory.)", problem.text);
    AUTO(buffer_done) Buffer name = {0};
    return fleet_push(o, json_get_name(reply, "state_directory", &name));
}
