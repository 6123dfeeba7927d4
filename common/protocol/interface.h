/* The Varlink interface io.perfd, which io.perfd.varlink describes. */
#pragma once

#include "common/profile/batch.h"
#include "common/protocol/json.h"

#define PERFD_INTERFACE "io.perfd"
#define PERFD_DEFAULT_SOCKET "/run/perfd/perfd.sock"

extern const char perfd_interface_description[];

/* The interface's error for a negative errno, and the reverse. */
const char *perfd_error_name(int error);
int perfd_error_number(const char *name);

json_object *origin_to_json(const Origin *origin);
void origin_from_json(json_object *json, Origin *ret);
