/* What the unwind stage knows of a file: its index, or why it has none. */
#pragma once

#include <sys/queue.h>

#include "daemon/index/indexer.h"
#include "daemon/track/tracker.h"

typedef struct Modules Modules;

typedef struct Module {
    Index *index;
    IndexRequest *request; /* while it is being indexed */
    char *problem;
    bool is_no_binary;        /* the file is not in ELF, so code in it was generated */
    bool was_unwanted;        /* no sample came while it was held, so the next must open it again */
    uint64_t owner, room;     /* in the indexer's quota */
    uint64_t indexed_wall_ns; /* a debug file from after this was not tried */
    uint64_t next_look_ns, look_pause_ns; /* for one */
    BinaryFile *file;
    Modules *modules; /* NULL once it has left their list */
    LIST_ENTRY(Module) link;
} Module;

struct Modules {
    Indexer *indexer;
    void (*progress)(void *userdata); /* a module has got its index, or failed to */
    void *userdata;
    LIST_HEAD(, Module) list;
};

/* Starts indexing a file that was just opened. The module lasts as long as the file. */
void modules_add(Modules *all, BinaryFile *file);

/* A process was sampled in a function without a name. If a debug file has come meanwhile, the
 * file will soon be indexed afresh. */
void module_note_nameless(Module *m, uint32_t pid, uint64_t time_ns);

/* Something waits for its index. */
void module_hurry(const Module *m);

/* Lets go of the files that are still being indexed. The indexer must not call back after this. */
void modules_done(Modules *all);

/* Takes the indexes' pages out of resident memory, until they are next read. */
void modules_release_pages(const Modules *all);

static inline const Module *mapping_module(const Mapping *m) {
    return m->file ? m->file->module : NULL;
}

/* tracker_find_file, which also opens a file again that was let go. */
int mapping_find_file(Mapping *m, Tracker *tracker, const SampleContext *context);

static inline Index *mapping_index(const Mapping *m) {
    return mapping_module(m) ? mapping_module(m)->index : NULL;
}
