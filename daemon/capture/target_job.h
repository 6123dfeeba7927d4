/* Checks a capture's targets off the event loop. */
#pragma once

#include "common/protocol/capture_request.h"
#include "daemon/capture/target.h"
#include "daemon/jobs.h"

typedef struct TargetJob TargetJob;

/* `problem` is set if `result` is negative. */
typedef void TargetsChecked(void *userdata, int result, const Problem *problem);

/* Copies its inputs. The job frees itself after calling `done`, from the event loop. */
int target_job_start(JobPool *pool, const Scope *scope, const CaptureRequest *request,
                     TargetsChecked *done, void *userdata, TargetJob **ret);

/* Keeps `done` from being called. */
void target_job_cancel(TargetJob *job);
