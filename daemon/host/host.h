/* All that the stages ask about the machine that the samples came from: this one, or what a
 * recording says. Calls may block, so they run on job threads, several at once. */
#pragma once

#include "common/base/buffer.h"
#include "common/perf/record.h"
#include "common/protocol/container_names.h"

typedef struct Host Host;

/* A file as a process mapped it. */
typedef struct MappedFile {
    uint32_t pid, parent_pid; /* `pid` may be that of any of its threads */
    PerfMmap mmap;
    uint64_t mapped_ns;
} MappedFile;

/* Changes whenever a file's contents may have. */
typedef struct FileStamp {
    uint64_t device, inode, size, modified_wall_ns, changed_wall_ns;
} FileStamp;

typedef struct OpenedFile {
    int fd;      /* -1 if the stamp is the one that the caller knew */
    int root_fd; /* the directory in which its path is meant, or -1 */
    FileStamp stamp;
    uint32_t uid;                /* of its owner */
    uint64_t unchanged_since_ns; /* what was mapped before this may have been other contents */
    uint64_t written_ns;         /* a mapping from before this may still show other contents */
    char build_id[2 * PERF_BUILD_ID_MAX + 1]; /* if not "", use the file only if it has this one */
} OpenedFile;

/* What records do not say about a process. Strings are bytes, cut to fit. */
typedef struct ProcessFacts {
    uint32_t parent_pid, uid;
    uint32_t inner_pid; /* in its own PID namespace */
    bool is_kernel_thread;
    bool keeps_frame_pointers; /* its runtime was told to, in generated code */
    char name[64];
    char executable[512];
    char script[256];
    char command_line[1024];
} ProcessFacts;

/* Code that the kernel loaded after it booted. */
typedef struct KernelExtent {
    uint64_t start, size;
    bool is_module; /* otherwise it is one function, such as a BPF program */
    char name[128];
} KernelExtent;

typedef void HostExtentFound(void *userdata, const KernelExtent *extent);
typedef void HostMappingFound(void *userdata, const PerfMmap *mmap);
typedef void HostTaskFound(void *userdata, uint32_t id, const char *name);

/* A host leaves NULL what it cannot answer. */
struct Host {
    /* The processes are running now, so what is not looked up soon may be gone. */
    bool is_live;

    /* Opens the very file that was mapped, unless it still has the stamp `known` (may be NULL). */
    int (*open_file)(Host *h, const MappedFile *file, const FileStamp *known, OpenedFile *ret);

    /* Names an offset of a file from the host's own tables, where no index does. `name` lasts as
     * long as the host. Called on the event loop. */
    bool (*find_function)(Host *h, const char *path, uint64_t offset, uint64_t *ret_start,
                          const char **ret_name);

    /* The build ID, in hex, that the host knows for a path or for "[kernel.kallsyms]", or NULL.
     * It lasts as long as the host. Called on the event loop. */
    const char *(*find_build_id)(Host *h, const char *path);

    /* Opens the kernel's symbols, as text in the form of /proc/kallsyms. */
    int (*open_kernel_symbols)(Host *h);

    int (*read_kernel_extents)(Host *h, HostExtentFound *found, void *userdata);

    /* Opens a process's /tmp/perf-PID.map. */
    int (*open_jit_map)(Host *h, uint32_t pid);

    /* Opens the file that lies beside the one mapped at `address`, and has `suffix` for its
     * extension, if it has the same owner and is open to the same users. */
    int (*open_companion)(Host *h, uint32_t pid, uint64_t address, const char *suffix);

    /* When a process was forked, or 0. */
    uint64_t (*read_birth_wall_ns)(Host *h, uint32_t pid);

    /* Opens a process's memory, to be read at its addresses. */
    int (*open_memory)(Host *h, uint32_t pid);

    /* The effective UID of a process or thread. Never blocks: it is called on the event loop. */
    int (*find_user)(Host *h, uint32_t tid, uint32_t *ret_uid);

    /* As in StillThread; 0 if the thread is gone. Never blocks either. */
    uint64_t (*read_progress)(Host *h, uint32_t pid, uint32_t tid);

    /* Whether a process is known to have ended. Never blocks either, and costs next to nothing. */
    bool (*has_ended)(Host *h, uint32_t pid);

    int (*list_processes)(Host *h, HostTaskFound *found, void *userdata);
    int (*read_facts)(Host *h, uint32_t pid, ProcessFacts *ret);
    int (*read_threads)(Host *h, uint32_t pid, HostTaskFound *found, void *userdata);
    int (*read_mappings)(Host *h, uint32_t pid, HostMappingFound *found, void *userdata);

    /* The path of the cgroup with this ID, in which `tid` ran. */
    int (*read_cgroup)(Host *h, uint64_t id, uint32_t tid, Buffer *out);

    /* What a container's runtime and the kubelet call it. */
    int (*read_container)(Host *h, const char *id, const char *cgroup, ContainerNames *ret);
};

/* Whether the kernel's name for a mapping stands for memory without a file. */
bool path_is_anonymous_memory(const char *path);
