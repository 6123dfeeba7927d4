/* The triggers of the config: watches their conditions, and fires them. */
#pragma once

#include "daemon/control/control.h"
#include "daemon/trigger/firing.h"

typedef struct Triggers Triggers;

int triggers_new(sd_event *loop, const FiringSettings *settings, Triggers **ret);

/* After control_free, and before captures_free. */
void triggers_free(Triggers *all);

/* Takes up the config anew. Cool-downs and firings go on. */
void triggers_configure(Triggers *all);

/* No trigger fires after this. */
void triggers_stop(Triggers *all);

/* Calls `done`, maybe at once, when the incidents under way have been saved. */
void triggers_shutdown(Triggers *all, void (*done)(void *userdata), void *userdata);

/* For io.perfd.Status. */
json_object *triggers_status(const Triggers *all);

/* Answers io.perfd.Trigger. */
void triggers_run_call(Triggers *all, Call *call, const char *name);
