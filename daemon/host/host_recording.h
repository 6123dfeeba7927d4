/* The machine that a recording came from, as far as the recording and the files here can prove it.
 * It knows nothing of processes beyond their records. */
#pragma once

#include "daemon/host/host.h"
#include "daemon/source/recording.h"

typedef struct RecordingHost {
    Host host;
    Recording *recording;
    int root_fd; /* of --symfs, or of this machine */
    const char *symfs;
} RecordingHost;

/* `symfs` may be NULL. The arguments must outlive the host. */
int recording_host_init(RecordingHost *h, Recording *recording, const char *symfs);

/* Between the host's own files. */

/* Opens a file of perf's build-ID cache: `kind` is "elf", "vdso" or "kallsyms". */
int recording_host_open_cached(const RecordingHost *h, const char *build_id, const char *kind);

/* A new file in memory, read from its start. */
int recording_host_memory_file(const void *data, size_t size);

/* Whether the kernel that runs here is provably the recorded one. */
bool recording_host_has_kernel(RecordingHost *h);

int recording_host_open_kernel_symbols(Host *host);
