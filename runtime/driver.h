/* The half of a runtime's driver that runs in perfd, as root. It reads the copied stack, the items
 * of its reader, and fixed-size answers of its decoder (see decoder.h), all of them untrusted. It
 * never reads the process, allocates, or makes a system call. docs/runtimes.md is the guide. */
#pragma once

#include "common/bpf/items.h"
#include "common/index/index.h"
#include "runtime/query.h"
#include "runtime/table.h"

typedef enum CodePlace {
    PLACE_GENERATED,  /* in no binary */
    PLACE_OWN_BINARY, /* in the one that the driver has claimed */
    PLACE_NO_RULE,    /* in another, which has no unwind rule there */
} CodePlace;

typedef enum AskFlags {
    /* The stack is true without the answer, if less telling. Otherwise a sample that cannot wait
     * for it is cut at this frame, and while it waits an outdated answer is given, so that the walk
     * goes on to ask for the rest in the same batch. */
    ASK_OPTIONAL = 1 << 0,
    ASK_AFTER_SAMPLE = 1 << 1, /* an answer from before the sample is outdated */
} AskFlags;

typedef struct RuntimeStep RuntimeStep;

/* All that a step may call. */
typedef struct RuntimeServices {
    /* The answer that holds for this sample. NULL after an error, and while the decoder is asked:
     * the sample then waits, and is walked again. It lasts for the walk. */
    const RuntimeAnswer *(*ask)(RuntimeStep *step, RuntimeQuery query, unsigned flags);

    /* Innermost first. Inlined frames go before the machine's frame; any other takes its place. */
    void (*add_frame)(RuntimeStep *step, const RuntimeFrame *frame);

    /* Leaves the machine's frame out, as for a stub that only passes a call on. */
    void (*hide_frame)(RuntimeStep *step);

    /* Whether the process has executable memory there. */
    bool (*is_code)(const RuntimeStep *step, uint64_t address);

    /* Whether it has mapped a file whose name ends so, or with NULL any generated code. */
    bool (*has_mapping)(const RuntimeStep *step, const char *path_suffix);

    /* Gives the thread its whole name, if the kernel has cut it. The query's words are `key` and
     * the kernel's name. The answer's one frame has the whole. */
    void (*name_thread)(RuntimeStep *step, uint64_t query_kind, uint64_t key);

    /* The step's `items` or, for a thread that waits, what the worker reads of it. Until that has
     * come there are none, and the sample is walked again. */
    Cursor (*find_items)(RuntimeStep *step);
} RuntimeServices;

#define RUNTIME_SCRATCH_BYTES 128

/* One frame of one walk. */
struct RuntimeStep {
    const RuntimeServices *services;

    const void *layout;        /* of `layout_size` bytes */
    uint64_t bias;             /* from the ELF addresses of its binary to the process's */
    bool keeps_frame_pointers; /* by its command's flag. A step may set it for this frame */

    uint64_t time_ns;
    const StackCopy *stack; /* NULL for a recorded call chain, whose frames only need names */
    Cursor items;
    void *scratch; /* the driver's, for this walk; zero at its start */

    uint64_t address; /* of the frame: in a caller, within the call instruction */
    CodePlace place;
    const char *path;       /* of the file that is mapped there, or "" */
    bool is_shared;         /* the mapping is */
    const UnwindRule *rule; /* that a binary has for it; else NULL */
    bool is_guessing;     /* an answer is awaited, so this walk serves only to learn what to ask */
    bool is_named;        /* by a binary or by another driver */
    Registers *registers; /* of the frame; a step makes them its caller's */
    bool sp_is_inexact;   /* a step sets it if it could only tell the caller's frame pointer */
    const char *label;    /* a step may set it, to name generated code that no perf map names */
};

typedef enum RuntimeResult {
    RUNTIME_NOT_MINE, /* the registers are unchanged. Frames that were added stay */
    RUNTIME_STEPPED,
    RUNTIME_OUTERMOST,
    RUNTIME_COPY_ENDED,
    RUNTIME_CUT, /* the caller cannot be told for sure */
} RuntimeResult;

/* For a runtime whose reader gives a chain of frames. They take the places of the native frames of
 * its evaluator function. */
typedef struct RuntimeChain {
    const char *evaluator; /* its symbol */
    /* How the names start of the functions that merely lead from one frame to the next. */
    const char *const *call_helpers;

    /* The rest is for a reader that uses named_frame.h. Its frames have lines in place of offsets.
     * ITEM_RUN_END follows the frames of each run of the evaluator, and runs are paired by
     * counting.
     */
    bool counts_runs;
    const char *loop; /* a function in which the evaluator does its work; or NULL */
    /* Functions through which a run may go on in generated code, or with `reenters` in another
     * frame of the evaluator. Nameless ones may too. Or NULL. */
    const char *const *passages;
    bool reenters;
    /* Functions that relink the chain. It means nothing while one is inside the innermost run. */
    const char *const *switchers;
    /* Functions through which a run whose last frame has gone may still start another. Or NULL. */
    const char *const *finalizers;
} RuntimeChain;

/* How a program of the runtime is started. Lists have a space around each word. */
typedef struct RuntimeCommand {
    const char *names;              /* of the executable, without its version */
    const char *script_options;     /* whose value names the script. NULL: it has no script */
    const char *valued_options;     /* with a separate value */
    const char *plain_letters;      /* of the short options that take none. NULL: all others */
    const char *frame_pointer_flag; /* an argument, or part of the environment; or NULL */
    const char *advice;             /* for generated code that has no names; or NULL */
    const char *verb;               /* a word that may come before the script; or NULL */
} RuntimeCommand;

typedef struct RuntimeDriver {
    const char *name; /* for people; "" if a claim's `version_text` is the name */
    uint32_t version; /* of what `detect` gives. Raising it outdates the indexes that have one */
    size_t layout_size;
    /* A file with one of these in its name is looked at before a sample needs it, and is indexed
     * again when the driver is new. NULL after the last. */
    const char *file_hints[4];
    const RuntimeCommand *commands; /* ended by one without names; or NULL */

    /* A mapped file's companion lies beside it, and has this for its extension. Or NULL. */
    const char *companion_suffix;

    bool reads_memory; /* its decoder does, so its samples are looked at while the process lives */
    bool reads_perf_map; /* likewise */
    bool needs_setup;    /* see QUERY_SETUP. Nothing else is called before that has worked */

    /* Each may be missing. */
    Cursor reader; /* a BPF object: see reader.h */
    const RuntimeChain *chain;
    RuntimeResult (*step)(RuntimeStep *step);
    /* Whether a mapping of its binary from this offset is a second one of some of its code. */
    bool (*starts_copy)(const void *layout, uint64_t file_offset);
} RuntimeDriver;

extern const RuntimeDriver *const runtime_drivers[RUNTIME_COUNT];

#define RUNTIME_DECLARE_DRIVER(name) extern const RuntimeDriver name##_driver;
RUNTIME_TABLE(RUNTIME_DECLARE_DRIVER)

bool runtime_is_hinted(RuntimeId id, const char *path);

/* Whether today's drivers would say of the binary at `path` what its index does. */
bool runtime_index_is_current(const IndexInfo *info, const char *path);

/* NULL if no driver knows the executable. */
const RuntimeCommand *runtime_find_command(const char *executable);

/* The script among a command's arguments, each ended by NUL; or "". */
const char *runtime_find_script(const RuntimeCommand *command, Cursor arguments);

static inline const RuntimeAnswer *step_ask(RuntimeStep *step, RuntimeQuery query, unsigned flags) {
    return step->services->ask(step, query, flags);
}

/* Adds all frames of an answer, which may be NULL. */
static inline void step_add_frames(RuntimeStep *step, const RuntimeAnswer *answer) {
    for (size_t i = 0; answer && i < answer->frame_count; i++)
        step->services->add_frame(step, &answer->frames[i]);
}

/* Steps by a rule, if that leads to code. */
RuntimeResult step_by_rule(RuntimeStep *step, const UnwindRule *rule);

/* The rule of a frame that its frame pointer describes. */
UnwindRule frame_pointer_rule(Arch arch);
