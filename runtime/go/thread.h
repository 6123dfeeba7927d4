/* What the sampling program tells the driver about a thread of a Go program. BPF reads this too. */
#pragma once

#include "common/bpf/items.h"

/* Apart from the kinds of another runtime's reader, which may share the sample. */
#define ITEM_GO_THREAD 0x100

/* A thread has a system stack, and runs at most one goroutine. Of the two, the one that it is not
 * on has its saved place here. */
typedef struct GoThread {
    __u64 low, high, sp, pc; /* of the goroutine; 0 if there is none */
    __u64 system_low, system_high, system_sp;
} GoThread;

static inline bool go_is_on_goroutine(const GoThread *t, __u64 sp) {
    return sp >= t->low && sp < t->high;
}
