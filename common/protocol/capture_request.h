/* The parameters of io.perfd.Capture. */
#pragma once

#include "common/protocol/json.h"
#include "common/query/selector.h"

/* Works when zeroed. */
typedef struct CaptureRequest {
    Selector selector;
    uint64_t duration_ns;  /* 0: ten seconds; or with follow_pid, as long as perfd allows */
    uint32_t follow_pid;   /* only this process and what it starts; its exit ends the capture */
    uint32_t frequency_hz; /* 0: the always-on rate, or the event's default */
    uint64_t period;       /* events per sample, in place of a frequency */
    char event[128];       /* "": the always-on event */
    bool keep_failed;      /* the samples with cut stacks come raw as well */
    bool off_cpu;
    bool wall;       /* off-CPU time and CPU time */
    bool from_looks; /* those two come from what is always on */
    bool threads;    /* also a sample of each thread as it is at the start */
} CaptureRequest;

void capture_request_done(CaptureRequest *request);

/* NULL without memory. */
json_object *capture_request_to_json(const CaptureRequest *request);

/* Expects members of the right types. -EINVAL for a value that makes no sense. */
int capture_request_from_json(json_object *json, CaptureRequest *ret, Problem *problem);
