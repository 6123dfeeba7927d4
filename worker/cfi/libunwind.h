/* Takes the steps of a HardRequest with libunwind. */
#pragma once

#include "common/index/libunwind_message.h"

/* `body` holds a StepRequest and the stack. Borrows the descriptors. */
StepReply step_with_libunwind(Cursor body, const int *index_fds, size_t index_count);
