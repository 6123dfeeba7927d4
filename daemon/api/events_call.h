/* io.perfd.ListEvents. */
#pragma once

#include "daemon/control/control.h"

/* A Method's `run`, with the Manager as userdata. */
void events_call_run(Call *call, json_object *parameters, void *userdata);
