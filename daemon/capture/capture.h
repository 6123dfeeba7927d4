/* One capture, as its owner sees it. */
#pragma once

#include "common/protocol/capture_request.h"
#include "daemon/capture/captures.h"
#include "daemon/capture/collection.h"
#include "daemon/capture/failures.h"

typedef struct Capture Capture;

/* The callbacks run from the event loop, and may free the capture. */
typedef struct CaptureOwner {
    uint32_t uid;
    bool is_root;    /* others cannot use up its share of Limits.Captures */
    bool is_trigger; /* it is under no such limit, and logs for itself */
    bool may_open_events;
    void *userdata;
    /* It could not start. */
    void (*failed)(void *userdata, int error, const Problem *problem);
    /* When sampling is on, then a few times a second, and when it has ended. */
    void (*progress)(void *userdata);
} CaptureOwner;

/* It may take the request's contents. */
int capture_start(Captures *all, CaptureRequest *request, const CaptureOwner *owner, Capture **ret,
                  Problem *problem);
void capture_free(Capture *c);

/* Ends it early; the rest of its samples follow. `reason` is a constant. */
void capture_stop(Capture *c, const char *reason);

/* -ESRCH if there is no such capture; -EACCES if it is another user's, unless `is_root`. */
int captures_stop_by_id(Captures *all, uint64_t id, uint32_t uid, bool is_root);

uint64_t capture_id(const Capture *c);

/* Why it ended, once the batch has its last samples; until then NULL. */
const char *capture_ended(const Capture *c);

/* What has been gathered. The batch only grows, until the owner asks for the next, which may also
 * clear the profile. */
const Profile *capture_profile(const Capture *c);
const Batch *capture_batch(const Capture *c);
void capture_next_batch(Capture *c);

/* NULL unless the request has `keep_failed`. */
Failures *capture_failures(const Capture *c);

/* Hands over all that an ended capture has gathered. Only capture_free may follow. */
void capture_take_collection(Capture *c, Collection *ret);

/* Counts samples that the owner has had to leave out. */
void capture_count_dropped(Capture *c, uint64_t count);
