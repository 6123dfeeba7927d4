/* For read.c: finds the running thread's states, of which it has one in each interpreter that it
 * has entered. Nothing is remembered from sample to sample. */
#pragma once

#include "runtime/python/layout.h"
#include "runtime/reader.h"

#define PYTHON_SEARCH_STEPS 2048
#define PYTHON_NESTING_MAX 4
#define PYTHON_SHORT_LIST 8

/* The same in every version. */
#define PYTHON_THREAD_NEXT 8
#define PYTHON_THREAD_INTERPRETER 16

/* On arm64 pthread_self() lies a little below the thread pointer. */
#define PTHREAD_BYTES_MAX 4096

/* A thread's state is also the value of a pthread key, or from 3.15 on of a thread-local variable.
 * glibc has the first of those this far from the thread pointer. */
#if READER_IS_X86
#define THREAD_LOCALS_OFFSET (-512)
#else
#define THREAD_LOCALS_OFFSET 0
#endif
#define PYTHON_OWN_WORDS 128 /* half from each place */

/* The start of the reader's state. */
typedef struct PythonSearch {
    __u64 interpreter, next_interpreter;
    __u64 thread; /* the next in the interpreter's list */
    __u64 tried;  /* candidates, for this interpreter */
    __u64 count;
    struct {
        __u64 cframe, frame;
    } found[PYTHON_NESTING_MAX]; /* the newest interpreter's first */
    __u64 own_words[PYTHON_OWN_WORDS];
} PythonSearch;

static __always_inline const PythonLayout *layout_of(const Reader *r) {
    return (const PythonLayout *)r->process->layout;
}

/* Takes a state that is the running thread's, and has frames. One that was made for a thread that
 * has not started yet has its maker's ID, but no frame. */
static __always_inline bool python_try_state(const Reader *r, __u64 state) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    PythonSearch *s = r->state;
    __u64 sp = r->thread->sp, tls = r->thread->tls;
    /* Until 3.12 any thread may run a subinterpreter with its maker's state. */
    bool may_be_lent = l->cframe_previous && s->next_interpreter;
    if (!may_be_lent && tls - read_user_word(state + l->thread_id) >= PTHREAD_BYTES_MAX)
        return false;
    __u64 cframe = read_user_word(state + l->thread_frame);
    if (!cframe || (may_be_lent && (cframe < sp || (tls > sp && cframe > tls))) ||
        read_user_word(state + PYTHON_THREAD_INTERPRETER) != s->interpreter)
        return false;

    __u64 frame = l->cframe_previous ? read_user_word(cframe + l->cframe_frame) : cframe;
    __u64 index = s->count;
    OPAQUE(index);
    if (!frame || index >= PYTHON_NESTING_MAX ||
        (l->thread_base_frame && frame == read_user_word(state + l->thread_base_frame)))
        return false;
    s->found[index].cframe = cframe;
    s->found[index].frame = frame;
    s->count++;
    return true;
}

/* The start of the list, which is all of most; the thread's own words; and the rest of the list. */
static __always_inline __u64 python_next_candidate(const Reader *r) {
    PythonSearch *s = r->state;
    __u64 own = s->tried++ - PYTHON_SHORT_LIST, state = s->thread;
    if (own == 0) {
        __u32 half = sizeof s->own_words / 2;
        read_user(s->own_words, half, r->thread->tls + PTHREAD_KEYS_OFFSET);
        read_user(s->own_words + PYTHON_OWN_WORDS / 2, half, r->thread->tls + THREAD_LOCALS_OFFSET);
    }
    OPAQUE(own);
    if (own < PYTHON_OWN_WORDS)
        return s->own_words[own];
    s->thread = read_user_word(state + PYTHON_THREAD_NEXT);
    return state;
}

READER_STEP(python_search_step) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    PythonSearch *s = r->state;
    if (s->thread) {
        /* Reading through what is no pointer would take a fault. */
        __u64 state = python_next_candidate(r);
        if (state >> 12 && !(state >> 48) && state % 8 == 0 && python_try_state(r, state))
            s->thread = 0;
    } else if (s->next_interpreter) {
        s->interpreter = s->next_interpreter;
        s->next_interpreter = read_user_word(s->interpreter + l->interpreter_next);
        s->thread = read_user_word(s->interpreter + l->interpreter_threads);
        s->tried = 0;
    }
    return (!s->thread && !s->next_interpreter) || s->count == PYTHON_NESTING_MAX;
}

/* False if a limit has ended the search, so that some may be missing. */
static __always_inline bool python_find_states(Reader *r) {
    const PythonLayout *l = layout_of(r);
    PythonSearch *s = r->state;
    s->count = s->thread = 0;
    if (!r->thread->tls)
        return true;
    s->next_interpreter =
        read_user_word(r->process->bias + l->runtime + l->offsets.runtime_interpreters);
    READER_LOOP(PYTHON_SEARCH_STEPS, python_search_step, r);
    return !s->thread && !s->next_interpreter;
}
