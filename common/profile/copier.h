/* Copies rows from one profile into another on first use, and remembers their new IDs. It notices
 * when either profile is another one or was cleared. Works when zeroed. */
#pragma once

#include "common/base/side_array.h"
#include "common/profile/batch.h"

typedef struct Copier {
    const Profile *from;
    Profile *to;
    uint64_t from_generation, to_generation;
    SideArray strings, objects, functions, frames, nodes, tasks, events; /* the new ID + 1, or 0 */
} Copier;

void copier_done(Copier *c);

/* Call before copying, whenever either profile may have changed identity. */
void copier_bind(Copier *c, const Profile *from, Profile *to);

int copier_string(Copier *c, StringId id, StringId *ret);
int copier_object(Copier *c, ObjectId id, ObjectId *ret);
int copier_function(Copier *c, FunctionId id, FunctionId *ret);
int copier_frame(Copier *c, FrameId id, FrameId *ret);
int copier_stack(Copier *c, StackId id, StackId *ret);
int copier_task(Copier *c, TaskId id, TaskId *ret);
int copier_event(Copier *c, EventId id, EventId *ret);

/* The sample with its task, stack and event copied. `ret` may be `sample`. */
int copier_sample(Copier *c, const Sample *sample, Sample *ret);
