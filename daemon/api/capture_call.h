/* io.perfd.Capture: a capture whose owner is a call on the control socket. */
#pragma once

#include "daemon/capture/captures.h"
#include "daemon/control/control.h"

/* `origin` must outlive the call. */
void capture_call_run(Captures *captures, const Origin *origin, Call *call,
                      json_object *parameters);
