/* Finds a binary's debug file by its build ID, on this machine or through debuginfod, for
 * perfd-worker to read. docs/lines.md lists the places. */
#pragma once

#include "client/cli/options.h"
#include "common/protocol/worker.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"

typedef struct DebugPlaces {
    const Words *directories; /* searched like the system's, and before it */
    const char *root;         /* put before a binary's path */
    bool ask_servers;         /* cleared once they have failed */
} DebugPlaces;

DebugPlaces debug_places(const Options *o, bool may_ask_servers);

/* The user's directories, then the system's, then NULL. */
const char *debug_directory(const DebugPlaces *places, size_t number);

bool debug_servers_are_named(void);

bool is_build_id(const char *text);

/* Each gives a descriptor or an error. */
int open_path(const char *format, ...) PRINTF_LIKE(1, 2);
int debug_file_open(const DebugPlaces *places, const char *build_id);
int debug_file_download(DebugPlaces *places, const char *build_id);

/* A descriptor with the question of common/protocol/worker_lines.h. */
int debug_question_new(const char *build_id, const uint64_t *addresses, size_t count);

/* Has the worker read the file, and fails as the worker does. */
typedef int DebugFileReader(void *userdata, int fd, Problem *problem);

/* Offers `read` one file after another, until it succeeds. With the `path` "" it goes by the build
 * ID alone. -ENOENT: there is none. -ESTALE: only one of another build. Any other: one cannot be
 * read. */
int debug_files_search(DebugPlaces *places, const char *path, const char *build_id,
                       DebugFileReader *read, void *userdata, Problem *problem);
