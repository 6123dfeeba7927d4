/* The track stage: processes, threads, mappings and cgroups, as of the last record. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/source/source.h"
#include "daemon/track/host.h"

typedef struct Tracker Tracker;
typedef struct BinaryFile BinaryFile;
typedef struct SampleContext SampleContext;

typedef struct TrackerSettings {
    Host *host; /* is never freed while a job may run */
    bool command_lines;
    void *userdata;
    /* A file was opened for the first time, and its descriptors are there to be taken. */
    void (*file_opened)(void *userdata, BinaryFile *file);
    /* The host has answered something that samples may be waiting for. */
    void (*progress)(void *userdata);
} TrackerSettings;

int tracker_new(sd_event *loop, const TrackerSettings *settings, Tracker **ret);
void tracker_free(Tracker *t);

/* Takes any record but a sample. LOST means that records of this kind were lost. */
void tracker_add(Tracker *t, const PerfRecord *record);

/* Every record up to this time has been added. */
void tracker_advance(Tracker *t, uint64_t time_ns);

/* Marks a process and, from now on, all that it starts, orphans too. Returns the number of the bit
 * that their samples' lineage has, or -EBUSY if all 64 are taken. */
int tracker_follow(Tracker *t, uint32_t pid);
void tracker_unfollow(Tracker *t, int bit);

typedef struct TrackerStats {
    uint64_t processes, threads, files;
} TrackerStats;

TrackerStats tracker_stats(const Tracker *t);
