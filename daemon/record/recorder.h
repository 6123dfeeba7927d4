/* The always-on stream: its event, the way from there into the store and the captures, and the
 * rhythm of chunks. */
#pragma once

#include "daemon/capture/captures.h"
#include "daemon/record/seen_runtimes.h"
#include "daemon/record/waits.h"
#include "daemon/store/store.h"

typedef struct Recorder Recorder;

/* All of these outlive the recorder. A reload may change `config` and `excluded_cpus` in place. */
typedef struct RecorderSettings {
    const Config *config;
    const CpuSet *excluded_cpus;
    const char *state_directory;
    Live *live;
    Quota *index_quota; /* gets the CPU time that sampling leaves */
    Tracker *tracker;
    Unwinder *unwinder;
    const Runtimes *runtimes;
    const UserWorkers *workers;
    Store *store;
    Waits *waits;
    Captures *captures;
} RecorderSettings;

int recorder_new(sd_event *loop, const RecorderSettings *settings, Recorder **ret,
                 Problem *problem);
void recorder_free(Recorder *r);

/* Ends sampling for good. Flushes still work. */
void recorder_stop(Recorder *r);

typedef struct RecorderStats {
    uint64_t period_ns;            /* longer than configured under overload */
    const char *fixed_copy_reason; /* NULL if the BPF program copies the stacks */
    StreamStats stacks;
    const SeenRuntimes *runtimes;
} RecorderStats;

/* Its pointers last until the event loop runs again. */
RecorderStats recorder_stats(const Recorder *r);

/* Opens the event that `config` asks for, in place of the present one, which stays on failure. */
int recorder_open_event(Recorder *r, const Config *config, Problem *problem);

/* Takes the tracker's records, after the tracker. */
void recorder_add_record(Recorder *r, const PerfRecord *record);

/* perfd is awake for a look at threads. */
void recorder_note_look(Recorder *r);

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
