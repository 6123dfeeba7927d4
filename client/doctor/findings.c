#include "client/doctor/findings.h"

#include <stdarg.h>

#include "common/base/text.h"

/* The subject of the finding that has it, or NULL. */
static const char *find_remedy(json_object *findings, const char *remedy, Buffer *scratch) {
    for (size_t i = 0; remedy && i < json_length(findings); i++) {
        json_object *finding = json_object_array_get_idx(findings, i);
        if (text_equal(json_get_name(finding, "remedy", scratch), remedy))
            return json_get_name(finding, "subject", scratch);
    }
    return NULL;
}

void finding_add(json_object *findings, Severity severity, const char *subject, const char *remedy,
                 const char *format, ...) {
    static const char *const severities[] = {"ok", "advice", "problem"};
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO(buffer_done) Buffer scratch = {0};
    const char *earlier = find_remedy(findings, remedy, &scratch);
    char pointer[512];
    snprintf(pointer, sizeof pointer, "As above, for %s", earlier ?: "");

    json_object *finding = json_append(findings, json_object_new_object());
    json_set_name(finding, "severity", severities[severity]);
    json_set_name(finding, "subject", subject);
    json_set_name(finding, "finding", text);
    json_set_name(finding, "remedy", earlier ? pointer : remedy);
}
