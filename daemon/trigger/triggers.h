/* The triggers of the config: watches their conditions, and fires them. */
#pragma once

#include "daemon/control/control.h"
#include "daemon/manager.h"

/* After the manager has its captures and its recorder. */
int triggers_new(Manager *m, Triggers **ret);

/* After control_free, and before captures_free. */
void triggers_free(Triggers *all);

/* Takes up the manager's config anew. Cool-downs and firings go on. */
void triggers_configure(Triggers *all);

/* Calls `done`, maybe at once, when the incidents under way have been saved. */
void triggers_shutdown(Triggers *all, void (*done)(void *userdata), void *userdata);

/* For io.perfd.Status. */
json_object *triggers_status(const Triggers *all);

/* io.perfd.Trigger: a Method's `run`, with the Manager as userdata. */
void triggers_run_call(Call *call, json_object *parameters, void *userdata);
