/* Tells what a thread waits for, from its state and the names of its innermost frames. */
#pragma once

#include "common/profile/waits.h"
#include "daemon/source/bpf/look_format.h"

WaitKind wait_kind_of(const Profile *p, StackId stack, ThreadState state);

/* For a thread that has used `cpu_ns` in a life of `age_ns`. */
WaitLabel wait_label_of(WaitKind kind, uint64_t cpu_ns, uint64_t age_ns);
