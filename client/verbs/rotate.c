#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

int verb_rotate(Options *o) {
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Rotate", NULL, &reply, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    AUTO(buffer_done) Buffer raw = {0}, path = {0};
    text_escape(&path, json_get_name(reply, "path", &raw), NULL);
    if (path.size)
        puts(buffer_string(&path));
    return 0;
}
