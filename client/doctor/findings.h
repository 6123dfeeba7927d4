/* What `perfctl doctor` has found, and what to do about it. */
#pragma once

#include "client/cli/options.h"
#include "common/protocol/json.h"

typedef enum Severity {
    SEVERITY_OK,
    SEVERITY_ADVICE,  /* profiles are poorer than they could be */
    SEVERITY_PROBLEM, /* perfd cannot work, or loses data */
} Severity;

/* Appends {severity, subject, finding, remedy} to a JSON array. `remedy` may be NULL. One that
 * has been given is not repeated, but referred to. */
void finding_add(json_object *findings, Severity severity, const char *subject, const char *remedy,
                 const char *format, ...) PRINTF_LIKE(5, 6);

/* Each looks at one thing. `status` is the daemon's. */
void doctor_check_kernel(json_object *findings, uint32_t daemon_pid);
void doctor_check_daemon(json_object *findings, json_object *status);
void doctor_check_names(json_object *findings, json_object *status, const Options *o);
void doctor_check_runtimes(json_object *findings, json_object *status);
void doctor_check_binaries(json_object *findings, json_object *status);
