/* The events of waits: those that a capture times, and those that history estimates from looks. */
#pragma once

#include "common/base/clock.h"
#include "common/profile/extras.h"

#define OFF_CPU_EVENT "off-cpu"
#define WALL_EVENT "wall"

/* Their columns, all in nanoseconds. The first is the sum of the others. */
enum {
    WAIT_TOTAL,
    WAIT_SLEEPING,
    WAIT_RUNNABLE, /* waiting for a CPU */
    WAIT_RUNNING,  /* only in WALL_EVENT */
};

extern const EventType event_type_off_cpu, event_type_wall;

/* History keeps OFF_CPU_EVENT as an extra (extras.h). There a sample's time is the end of its span,
 * so that it lies in its chunk, and its count is the number of threads that it stands for. A longer
 * wait is stored in parts. */
#define WAIT_SPAN_MAX_NS (70 * NS_PER_SEC)

/* What looks have seen counts as a sample for each second. Beside CPU samples, it counts as about
 * as many as they would. */
static inline uint64_t wait_period_ns(bool is_wall) {
    return is_wall ? 10 * NS_PER_MS : NS_PER_SEC;
}

#define STORED_WAITS_EVENT EXTRA_PREFIX OFF_CPU_EVENT

bool event_is_stored_waits(const Profile *p, EventId event);

/* Moves the time of each such sample to its start, where a capture has it. */
void batch_place_waits(Batch *b, const Profile *p);

/* Of `perfctl stacks`: a sample for each thread. Its one column is how long the thread has been in
 * its state. That of a running thread has no frames. */
#define THREAD_EVENT "thread"

typedef enum WaitKind {
    /* These hold work up, whichever thread they befall. */
    WAIT_FOR_DISK,
    WAIT_FOR_LOCK,
    WAIT_FOR_KERNEL, /* any other wait that no signal can end */
    WAIT_FOR_CPU,
    WAIT_FOR_QUOTA,
    WAIT_FOR_SIGCONT,
    /* These are also how a thread without work passes its time. */
    WAIT_FOR_NETWORK,
    WAIT_FOR_PIPE,
    WAIT_FOR_CHILD,
    WAIT_FOR_TIMER,
    WAIT_FOR_CONDITION,
    WAIT_FOR_EVENTS,
    WAIT_FOR_OTHER,
    WAIT_KIND_COUNT,
} WaitKind;

extern const char *const wait_kind_names[WAIT_KIND_COUNT];

/* A look's stack ends in a kernel frame that says this: "[lock]", or "[idle poll]". */
typedef struct WaitLabel {
    WaitKind kind;
    bool is_idle; /* its thread has hardly ever used a CPU */
} WaitLabel;

int profile_label_stack(Profile *p, StackId stack, WaitLabel label, StackId *ret);

/* False if the stack has no label. */
bool profile_stack_label(const Profile *p, StackId stack, WaitLabel *ret);
