#include "client/cli/grid.h"
#include "client/doctor/findings.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

/* The strings are escaped already. */
static void print_findings(json_object *findings) {
    Look look = look_of(stdout);
    for (size_t i = 0; i < json_length(findings); i++) {
        json_object *finding = json_object_array_get_idx(findings, i);
        const char *severity = json_get_string(finding, "severity");
        printf("%s%-7s%s  %s: %s\n", text_equal(severity, "ok") ? "" : look.bold, severity,
               look.plain, json_get_string(finding, "subject"),
               json_get_string(finding, "finding"));
        if (json_get(finding, "remedy"))
            printf("%9s-> %s\n", "", json_get_string(finding, "remedy"));
    }
}

int verb_doctor(Options *o) {
    int as_json = options_choose_json(o);
    if (as_json < 0)
        return as_json;
    AUTO_JSON json_object *result = json_object_new_object();
    json_object *findings = json_set(result, "findings", json_object_new_array());
    if (!findings)
        return log_error(-ENOMEM, "Out of memory");

    AUTO_JSON json_object *status = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Status", NULL, &status, &problem);
    doctor_check_kernel(findings, json_get_uint(status, "pid"));
    if (r < 0) {
        finding_add(findings, SEVERITY_PROBLEM, "perfd", NULL, "%s", problem.text);
    } else {
        doctor_check_daemon(findings, status);
        doctor_check_runtimes(findings, status);
        doctor_check_binaries(findings, status);
        doctor_check_names(findings, status, o);
    }
    if (as_json)
        puts(json_text(result));
    else
        print_findings(findings);
    return 0;
}
