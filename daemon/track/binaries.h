/* Which contents a mapping showed. A record names an inode, but an inode can be rewritten, so each
 * version of it is known only for the time in which the host saw it unchanged. */
#pragma once

#include "common/base/map.h"
#include "daemon/track/lookups.h"

#define BINARY_VERSIONS_MAX 3
#define BINARY_FAILURES_MAX 8

/* One file's contents. */
typedef struct BinaryFile {
    unsigned references;
    uint32_t id; /* as Binary's, from the same series */
    FileStamp stamp;
    uint32_t uid; /* of its owner */
    char *path;
    char build_id[2 * PERF_BUILD_ID_MAX + 1]; /* that it must have, or "" */
    int fd, root_fd;                          /* for the `file_opened` callback to take */
    void *module;                             /* the unwind stage's */
    void (*free_module)(void *module);
    bool wants_reopening; /* set by the unwind stage, where it could not use the file this time */
    uint64_t retry_ns;    /* likewise: when to give it another chance; or 0 */
    unsigned retries;
    uint64_t used_ns;
} BinaryFile;

typedef struct BinaryVersion {
    BinaryFile *file;
    uint64_t from_ns, until_ns, written_ns;
} BinaryVersion;

/* A file as MMAP records identify it, by device and inode. Its contents are BinaryFiles. */
typedef struct Binary {
    unsigned references;
    uint32_t id; /* keys caches; not used twice */
    PerfMmap identity;
    bool is_generated; /* in a recording. It may still be a library that perf inject --jit made */
    char *path;        /* a label */
    BinaryVersion versions[BINARY_VERSIONS_MAX]; /* the latest first */
    Job *opening;
    Backoff backoff;
    uint32_t failed_pids[BINARY_FAILURES_MAX]; /* the latest that it could not be opened through */
    uint64_t used_ns;
    int error;
} Binary;

typedef struct Mapping {
    uint64_t start, end, offset;
    uint64_t mapped_ns;
    Binary *binary;   /* NULL for anonymous memory */
    BinaryFile *file; /* once it is known */
    bool is_shared;
    bool was_followed; /* the host has been asked for the file through this mapping */
} Mapping;

typedef struct Binaries {
    const Lookups *lookups;
    void (*file_opened)(void *userdata, BinaryFile *file);
    Map by_identity, by_stamp;
    Map hung_by_device; /* by owner and device: jobs that are past their deadline, and still run */
    uint32_t last_id;
} Binaries;

void binaries_done(Binaries *b);

/* Describes what a record mapped. The mapping holds references: see mapping_done. */
int binaries_describe(Binaries *b, const PerfMmap *mmap, uint64_t time_ns, Mapping *ret);

/* Starts opening a newly mapped file, while its process is still there. */
void binaries_prefetch(Binaries *b, Mapping *m, uint32_t tid, uint32_t parent_pid, bool is_sampled);

/* Sets m->file (1), finds that it cannot be had (0), or returns -EAGAIN while it is sought. The
 * mapping was in use at `used_ns`, or that is 0. */
int binaries_resolve(Binaries *b, Mapping *m, uint32_t tid, uint32_t parent_pid, uint64_t used_ns);

/* Forgets what no mapping has used since that time. */
void binaries_sweep(Binaries *b, uint64_t now_ns, uint64_t unused_ns);

/* Sets m->file if that is known without asking the host. */
bool mapping_recall_file(Mapping *m);

/* Unsets m->file, so that it is opened and indexed afresh. */
void mapping_forget_file(Mapping *m);

/* A copy with references of its own. */
Mapping mapping_copy(const Mapping *m);
void mapping_done(Mapping *m);

BinaryFile *binary_file_ref(BinaryFile *f);
void binary_file_unref(BinaryFile *f);
