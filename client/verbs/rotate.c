#include "client/verbs/verbs.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

int verb_rotate(Options *o) {
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Rotate", NULL, &reply, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    if (json_get(reply, "path"))
        puts(json_get_string(reply, "path"));
    return 0;
}

int verb_vacuum(Options *o) {
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Vacuum", NULL, NULL, &problem);
    return r < 0 ? log_error(r, "%s", problem.text) : 0;
}
