/* io.perfd.ListEvents. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/control/control.h"

/* Reading tracefs can block, so it is done on one of `jobs`. */
void events_call_run(JobPool *jobs, Call *call);
