/* How near a function is to the user: code that they can change explains more than a library. */
#pragma once

#include "client/report/report.h"

typedef enum Nearness {
    NEARNESS_NAMELESS,
    NEARNESS_LIBRARY, /* the kernel too */
    NEARNESS_PROGRAM,
    NEARNESS_LANGUAGE_LIBRARY, /* above the program, which is then the interpreter */
    NEARNESS_LANGUAGE,
} Nearness;

/* A guess, from where the function's file lies and how its name starts. */
Nearness frame_nearness(const Report *report, const View *v, FrameId frame);
