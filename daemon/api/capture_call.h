/* io.perfd.Capture: a capture whose owner is a call on the control socket. */
#pragma once

#include "daemon/control/control.h"

/* A Method's `run`, with the Manager as userdata. */
void capture_call_run(Call *call, json_object *parameters, void *userdata);
