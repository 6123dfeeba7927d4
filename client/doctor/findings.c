#include "client/doctor/findings.h"

#include <stdarg.h>

void finding_add(json_object *findings, Severity severity, const char *subject, const char *remedy,
                 const char *format, ...) {
    static const char *const severities[] = {"ok", "advice", "problem"};
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    json_object *finding = json_append(findings, json_object_new_object());
    json_set_name(finding, "severity", severities[severity]);
    json_set_name(finding, "subject", subject);
    json_set_name(finding, "finding", text);
    json_set_name(finding, "remedy", remedy);
}
