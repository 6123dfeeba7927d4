/* Works out a function's frame at one instruction, from its machine code. */
#pragma once

#include "runtime/beam/queries.h"
#include "runtime/decoder.h"

/* As it is before the instruction at `pc`, in the function from `start` to `end`. */
FrameState beam_frame_at(const Target *t, uint64_t start, uint64_t end, uint64_t pc);

/* Whether the bytes before `pc` can be a call. */
bool beam_follows_call(const Target *t, uint64_t pc);
