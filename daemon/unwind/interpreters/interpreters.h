/* Finds the processes that run an interpreter, has the BPF program read their frames, and puts
 * those into their stacks. */
#pragma once

#include "daemon/source/live.h"
#include "daemon/unwind/interpreters/interpreter.h"
#include "daemon/unwind/walk.h"

#define INTERPRETER_BUILDS_MAX 64

typedef struct Interpreters Interpreters;

int interpreters_new(Live *live, Tracker *tracker, Interpreters **ret);

/* Before the live source is freed. */
void interpreters_free(Interpreters *all);
void interpreters_enable(Interpreters *all, bool is_enabled);

/* Takes each record after the tracker has, so a process is read before its first sample arrives. */
void interpreters_add_record(Interpreters *all, const PerfRecord *record);

/* A file has been opened or indexed. */
void interpreters_retry(Interpreters *all);

/* Forgets the processes whose exit was not seen. */
void interpreters_sweep(Interpreters *all);

/* Takes each sample as it arrives, since later ones rely on what it describes. */
void interpreters_learn(Interpreters *all, const RawSample *sample);

/* Changes the walk, or leaves it native. Its new frames last until the next interpreters_learn. */
void interpreters_weave(Interpreters *all, const RawSample *sample, size_t frames_max, Walk *walk);

/* A binary with an interpreter that has been sampled. */
typedef struct InterpreterBuild {
    const Interpreter *interpreter;
    char *path;
    char version[INTERPRETER_VERSION_SIZE];
    Problem problem;      /* why its stacks stay native; empty if they don't */
    uint64_t samples;     /* that ran in it */
    uint64_t with_frames; /* those of them that got its frames */
} InterpreterBuild;

/* The first INTERPRETER_BUILDS_MAX, by number from 0; NULL after the last. */
const InterpreterBuild *interpreters_build(const Interpreters *all, size_t number);
