/* A set of snapshots, read as one. Copies of a file count once, even if one is shorter. A file
 * that is cut or damaged gives what it can and a warning, once. Works when zeroed. */
#pragma once

#include "common/profile/snapshot.h"
#include "common/query/window.h"

#define HISTORY_UNFINISHED "cut short, copied while open, or left by a perfd that was killed"

typedef struct HistoryFile {
    char *path;
    int fd;          /* for a file with no name; else -1, and it is opened when it is read */
    uint64_t offset; /* in that file: not 0 if it was joined to another snapshot */
    char id[33];     /* shared by copies */
    char *host, *labels;
    uint64_t size, sample_count;
    Window span; /* of its sampling and its samples; WINDOW_NONE if it has no chunk */
    Window clip; /* nothing outside this is read */
    uint64_t order_ns;
    bool owns_fd;
    bool is_finished;
    bool is_open;    /* perfd is writing it */
    bool is_damaged; /* as a reading has found */
    bool is_summed;  /* a scan takes its sums, and so has little to do for it */
    bool warned;
} HistoryFile;

typedef struct History {
    HistoryFile *files;
    size_t file_count, file_capacity;
    size_t fault_count; /* files that could not be read to their end */
    bool with_incidents;
    unsigned extras;      /* that readings include: see common/profile/extras.h */
    FunctionNamer *namer; /* that readings use, or NULL */
    uint64_t margin_ns;   /* of a file that touches the window, readings go so far beyond it */
    Window clip;          /* for the files that are added next; zero for none */
} History;

void history_done(History *h);

/* These three log their errors. */
int history_add_file(History *h, const char *path);

/* With its subdirectories, but for those that it passes over. */
int history_add_directory(History *h, const char *path);

/* Takes over the descriptor, also on failure. `name` is for messages. */
int history_add_fd(History *h, const char *name, int fd);

/* Whether a search for snapshots leaves out a subdirectory of this name: a hidden one, one that is
 * closed to perfd's group, or unless they are asked for, the incidents. */
bool history_passes_over(const char *name, bool with_incidents);

/* Oldest first; copies follow each other, the longest first. */
void history_sort(History *h);

bool history_file_is_incident(const HistoryFile *f);

/* `fd` gets a descriptor for the caller to close after the reader, or -1. */
int history_file_open(const HistoryFile *f, int *fd, SnapshotReader **ret, Problem *problem);

/* From the first to the last moment of any file. */
Window history_span(const History *h);

static inline Window batch_window(const Batch *b) {
    return (Window){b->start_ns + b->wall_offset_ns, b->end_ns + b->wall_offset_ns};
}

typedef struct Chunk {
    const Origin *origin;
    const Profile *profile;
    const Batch *batch;
    Window window;           /* the part of all time that is wanted from it */
    double progress;         /* of the whole reading, from 0 to 1 */
    const HistoryFile *file; /* if it is from a history */
} Chunk;

/* A negative result ends the reading. */
typedef int ChunkVisitor(void *userdata, const Chunk *chunk);

/* Visits the chunks that touch the window, oldest file first. `hosts` may be NULL; else it spares
 * the files of hosts that it does not select. */
struct Selector;
int history_read(History *h, Window window, const struct Selector *hosts, ChunkVisitor *visit,
                 void *userdata);

/* The size of the files that such a reading opens. */
uint64_t history_bytes(const History *h, Window window, const struct Selector *hosts);

/* Some of the files, as a history that is not to be released. */
History history_range(const History *h, size_t start, size_t end);

/* Divides such a reading of a sorted history into `count` ranges of about as much work, which can
 * be read at the same time. */
void history_split(const History *h, Window window, const struct Selector *hosts, History *parts,
                   size_t count);

/* Whether the files that such a reading opens all have the same host and labels. */
bool history_has_one_origin(const History *h, Window window, const struct Selector *hosts);
