#include "common/profile/waits.h"

#include "common/base/text.h"

#define LABEL_OBJECT "[wait]"
#define IDLE_WORD "idle "
#define PLACED_MAX 500000 /* samples in a batch */

const EventType event_type_off_cpu = {
    OFF_CPU_EVENT,
    {{"off_cpu", UNIT_NANOSECONDS}, {"sleeping", UNIT_NANOSECONDS}, {"runnable", UNIT_NANOSECONDS}},
};

const EventType event_type_wall = {
    WALL_EVENT,
    {{"wall", UNIT_NANOSECONDS},
     {"sleeping", UNIT_NANOSECONDS},
     {"runnable", UNIT_NANOSECONDS},
     {"running", UNIT_NANOSECONDS}},
};

const char *const wait_kind_names[WAIT_KIND_COUNT] = {
    [WAIT_FOR_DISK] = "disk",       [WAIT_FOR_LOCK] = "lock",   [WAIT_FOR_KERNEL] = "kernel",
    [WAIT_FOR_CPU] = "cpu",         [WAIT_FOR_QUOTA] = "quota", [WAIT_FOR_SIGCONT] = "stopped",
    [WAIT_FOR_NETWORK] = "network", [WAIT_FOR_PIPE] = "pipe",   [WAIT_FOR_CHILD] = "child",
    [WAIT_FOR_TIMER] = "sleep",     [WAIT_FOR_EVENTS] = "poll", [WAIT_FOR_CONDITION] = "condition",
    [WAIT_FOR_OTHER] = "other",
};

bool event_is_stored_waits(const Profile *p, EventId event) {
    return text_equal(profile_string(p, profile_event(p, event)->name), STORED_WAITS_EVENT);
}

/* A reader takes a wait's weight for its length, so one that stands for many threads becomes many.
 * Past the limit it stays one, and is spread up to the end of its batch. */
static void place_wait(Batch *b, size_t index) {
    Sample one = b->samples[index];
    uint32_t threads = MAX(one.count, 1);
    b->samples[index].time_ns = one.time_ns -= one.values[WAIT_TOTAL] / threads;
    size_t needed = b->sample_count + threads;
    if (threads == 1 || needed > PLACED_MAX ||
        ARRAY_RESERVE(b->samples, b->sample_capacity, needed) < 0)
        return;
    one.count = 1;
    for (size_t i = WAIT_TOTAL; i <= WAIT_RUNNABLE; i++)
        one.values[i] /= threads;
    b->samples[index] = one;
    while (--threads > 0)
        b->samples[b->sample_count++] = one;
}

void batch_place_waits(Batch *b, const Profile *p) {
    for (EventId event = 0; event < p->events.count; event++) {
        if (!text_equal(profile_string(p, profile_event(p, event)->name), OFF_CPU_EVENT))
            continue;
        for (size_t i = b->sample_count; i-- > 0;)
            if (b->samples[i].event == event)
                place_wait(b, i);
    }
}

int profile_label_stack(Profile *p, StackId stack, WaitLabel label, StackId *ret) {
    char name[32];
    snprintf(name, sizeof name, "[%s%s]", label.is_idle ? IDLE_WORD : "",
             wait_kind_names[label.kind]);
    ProfileObject object = {0};
    /* Formats that know functions by their addresses must keep the labels apart too. */
    ProfileFunction function = {.start = 2 * label.kind + label.is_idle, .kind = FRAME_KERNEL};
    ProfileFrame frame = {.offset = function.start};
    FrameId id;
    if (profile_intern_string(p, LABEL_OBJECT, &object.path) < 0 ||
        profile_intern_object(p, &object, &function.object) < 0 ||
        profile_intern_string(p, name, &function.name) < 0 ||
        profile_intern_function(p, &function, &frame.function) < 0 ||
        profile_intern_frame(p, &frame, &id) < 0)
        return -ENOMEM;
    return profile_intern_node(p, stack, id, ret);
}

bool profile_stack_label(const Profile *p, StackId stack, WaitLabel *ret) {
    if (stack < STACK_ROOTS)
        return false;
    const ProfileFunction *f =
        profile_function(p, profile_frame(p, profile_node(p, stack)->frame)->function);
    const char *name = text_after(profile_string(p, f->name), "[");
    if (!name || !text_equal(profile_string(p, profile_object(p, f->object)->path), LABEL_OBJECT))
        return false;
    const char *idle = text_after(name, IDLE_WORD);
    WaitKind kind = 0;
    while (kind < WAIT_FOR_OTHER && !text_after(idle ?: name, wait_kind_names[kind]))
        kind++;
    *ret = (WaitLabel){kind, idle};
    return true;
}
