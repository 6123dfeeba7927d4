/* The always-on stream: its event, the way from there into the store and the captures, and the
 * rhythm of chunks. */
#pragma once

#include "daemon/manager.h"

/* After the manager has its stages. */
int recorder_new(Manager *m, Recorder **ret, Problem *problem);
void recorder_free(Recorder *r);

/* Opens the event that `config` asks for, in place of the present one, which stays on failure. */
int recorder_open_event(Recorder *r, const Config *config, Problem *problem);

void recorder_count(Recorder *r, CounterKind kind, const char *subject, uint64_t value);

typedef enum FlushKind {
    FLUSH_ONLY,
    FLUSH_ROTATE,
    FLUSH_ROTATE_EARLY, /* in place of the next rotation that is due */
} FlushKind;

/* Puts all that has been sampled on disk, and maybe starts a new file. `done` is called once, from
 * the event loop, unless recorder_cancel_flush is called with its userdata first. */
int recorder_flush(Recorder *r, FlushKind kind, StoreDone *done, void *userdata);
void recorder_cancel_flush(Recorder *r, void *userdata);
