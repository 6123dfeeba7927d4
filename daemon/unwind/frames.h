/* A sample's frames, as a walk finds them. */
#pragma once

#include "common/base/hash.h"
#include "daemon/unwind/libunwind.h"
#include "daemon/unwind/runtimes.h"

#define WALK_ANSWERS_MAX 4096

typedef struct WalkFrame {
    uint64_t key;     /* the same for frames with the same name and offset; 0 if there is none */
    uint64_t address; /* in a caller, within the call instruction */
    uint64_t sp;      /* 0 if unknown */
    const Mapping *mapping; /* NULL in the kernel, and outside all mappings */
    FrameKind kind;
    /* Of a runtime's frame. */
    uint32_t first_line, line;
    const char *name, *file;
} WalkFrame;

typedef enum WalkStatus {
    WALK_DONE,
    WALK_WAITS,           /* for the host, for an index or for a runtime's decoder */
    WALK_NEEDS_LIBUNWIND, /* see `libunwind` */
} WalkStatus;

/* In all but WALK_DONE it holds the stack as far as it is known, marked as cut. */
typedef struct Walk {
    WalkStatus status;
    StackEnd end;
    size_t depth, kernel_depth, depth_max;
    const Module *awaited; /* or NULL */
    LibunwindRequest libunwind;

    RuntimeBuild *build; /* of the runtime that it ran in, or NULL */
    bool has_runtime_frames;
    size_t answer_count;
    const CachedAnswer *answers[WALK_ANSWERS_MAX]; /* that it used, for capture --keep-failed */

    WalkFrame frames[PROFILE_DEPTH_MAX]; /* innermost first */
} Walk;

#define RUNTIME_KEYS (5ULL << 61) /* apart from those of files and of the kernel */

/* A runtime's frame, in the place of the machine's. */
static inline WalkFrame walk_frame_of(const RuntimeFrame *f, const WalkFrame *place) {
    uint64_t key = RUNTIME_KEYS | hash_pair(f->function, (uint64_t)f->line << 8 | f->kind) >> 3;
    return (WalkFrame){key,       f->kind == FRAME_JIT ? place->address : key,
                       place->sp, place->mapping,
                       f->kind,   f->first_line,
                       f->line,   f->name,
                       f->file};
}

static inline void walk_note_answer(Walk *walk, const CachedAnswer *answer) {
    if (answer && walk->answer_count < WALK_ANSWERS_MAX)
        walk->answers[walk->answer_count++] = answer;
}
