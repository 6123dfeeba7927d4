/* The status in Prometheus's text format. */
#pragma once

#include "common/protocol/json.h"

/* `status` is the reply of io.perfd.Status, or NULL if perfd gave none. `cursor` is push's, or NULL
 * for the timer's, which may be missing. */
void status_print_prometheus(FILE *out, json_object *status, const char *cursor);
