/* The caller's side of io.perfd.Capture. Every `problem` is a whole message for the user. */
#pragma once

#include "common/protocol/capture_request.h"

typedef struct CaptureClient CaptureClient;

/* Returns once sampling is on, so a command that was started held can then be let go. */
int capture_client_start(const char *socket_path, const CaptureRequest *request,
                         CaptureClient **ret, Problem *problem);
void capture_client_free(CaptureClient *c);
DEFINE_AUTO(CaptureClient, capture_client_free)

const Origin *capture_client_origin(const CaptureClient *c);

/* Waits for the next batch (1), of which there are several a second, or finds the end (0). The
 * batches' spans adjoin and make up the window; the first is empty and marks its start. The profile
 * is always the same one and only grows; the batch lasts until the next call. After -EINTR (a
 * signal was handled) call again. After another error the earlier batches stand. */
int capture_client_next(CaptureClient *c, const Profile **ret_profile, const Batch **ret_batch,
                        Problem *problem);

/* Where the bytes that the request's `keep_failed` asks for go. The stream stays the caller's. */
void capture_client_keep_failed(CaptureClient *c, FILE *stream);

/* Asks perfd to end the capture now. Keep calling capture_client_next for the rest. */
int capture_client_stop(CaptureClient *c, Problem *problem);

/* Why it ended: "time", "stopped", "exited", "shutdown" or "size"; "" until then. */
const char *capture_client_ended(const CaptureClient *c);
