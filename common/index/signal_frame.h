/* The registers that the kernel saves on a thread's stack while a signal handler runs. */
#pragma once

#include "common/index/rule.h"

/* `context` is the address of the first saved register. STEP_BAD if no signal frame is there. */
StepResult signal_frame_read(Arch arch, const StackCopy *stack, uint64_t context, Registers *ret);

/* Whether one is at the stack pointer, as at a handler's entry and after its return. */
bool signal_frame_is_on_top(const Registers *r, const StackCopy *stack, Registers *ret_saved);

/* The kernel rewrites a thread's registers one by one, into a handler and back, and a sample can
 * come in between. Tells such a mixture, in a thread that is not in the trampoline. `saved` is the
 * signal frame on top, or NULL. */
bool signal_has_torn(const Registers *r, const Registers *saved);
