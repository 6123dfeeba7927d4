/* The track stage: processes, threads, mappings and cgroups, as of the last record. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/source/source.h"
#include "daemon/track/kernel.h"
#include "daemon/track/process.h"

typedef struct Tracker Tracker;

typedef struct TrackerSettings {
    Host *host; /* is never freed while a job may run */
    bool command_lines;
    bool is_scoped; /* to a cgroup, so processes can come and go without a record */
    void *userdata;
    /* A file was opened for the first time, and its descriptors are there to be taken. */
    void (*file_opened)(void *userdata, BinaryFile *file);
    /* The host has answered something that samples may be waiting for. What a live host says of
     * a process counts only from the next tracker_advance. */
    void (*progress)(void *userdata);
} TrackerSettings;

int tracker_new(sd_event *loop, const TrackerSettings *settings, Tracker **ret);
void tracker_free(Tracker *t);

/* Takes any record but a sample. LOST means that records of this kind were lost. */
void tracker_add(Tracker *t, const PerfRecord *record);

/* Asks a live host about the programs and files that have come since the last call. */
void tracker_prefetch(Tracker *t, uint64_t time_ns);

/* Every record up to this time has been added. */
void tracker_advance(Tracker *t, uint64_t time_ns);

/* Takes effect for the processes and cgroups that are known, too. Keeps a pointer to the list. */
void tracker_configure(Tracker *t, bool command_lines, char *const *excluded_cgroups, size_t count);

/* A sample's process as of now. Release it with sample_context_done. */
int tracker_context(Tracker *t, const RawSample *sample, SampleContext *ret);

/* Decides again whether the sample was taken within exec, for which the kernel's symbols may have
 * been lacking when it came. */
void tracker_review_exec(const Tracker *t, const RawSample *sample, SampleContext *context);

/* The context of a known process's first thread, without a sample: the host is asked nothing. */
bool tracker_peek(Tracker *t, uint32_t pid, SampleContext *ret);

/* The context that names a process, as of its first thread. It asks the host for no mappings. */
int tracker_identify(Tracker *t, uint32_t pid, uint64_t cgroup_id, uint64_t time_ns,
                     SampleContext *ret);

/* Whether the host has said all that it will about the sample's process and cgroup. */
bool tracker_context_is_ready(Tracker *t, const SampleContext *context);
bool tracker_context_is_excluded(const Tracker *t, const SampleContext *context);

/* The file that a mapping shows (1), or that there is none to be had (0), or -EAGAIN while the
 * host looks for it. */
int tracker_find_file(Tracker *t, const SampleContext *context, Mapping *mapping);

/* Reads the process's mappings again, at most every 5 s: it ran code outside the known ones. */
void tracker_reload_maps(Tracker *t, const SampleContext *context);

KernelSymbols *tracker_kernel(Tracker *t);
const Lookups *tracker_lookups(const Tracker *t);

/* Marks a process and, from now on, all that it starts, orphans too. Returns the number of the bit
 * that their samples' lineage has, or -EBUSY if all 64 are taken. */
int tracker_follow(Tracker *t, uint32_t pid);
void tracker_unfollow(Tracker *t, int bit);

typedef struct TrackerStats {
    uint64_t processes, threads, files;
} TrackerStats;

TrackerStats tracker_stats(const Tracker *t);
