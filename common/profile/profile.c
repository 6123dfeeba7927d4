#include "common/profile/profile.h"

#include <stdatomic.h>

_Static_assert(STACK_END_COUNT <= STACK_ROOTS, "every end needs a root");

const char *const frame_kind_names[FRAME_KIND_COUNT] = {
    [FRAME_NATIVE] = "native",           [FRAME_KERNEL] = "kernel",   [FRAME_JIT] = "jit",
    [FRAME_INTERPRETED] = "interpreted", [FRAME_INLINED] = "inlined",
};

const char *const stack_end_names[STACK_END_COUNT] = {
    [STACK_COMPLETE] = "complete",     [STACK_JOINED] = "joined",
    [STACK_COPY_ENDED] = "copy-ended", [STACK_TOO_DEEP] = "too-deep",
    [STACK_NO_RULE] = "no-rule",       [STACK_NO_MAPPING] = "no-mapping",
    [STACK_NO_BINARY] = "no-binary",   [STACK_NOT_INDEXED] = "not-indexed",
    [STACK_BAD_FRAME] = "bad-frame",   [STACK_LIBUNWIND_FAILED] = "hard-rule",
    [STACK_JIT] = "jit-frame",         [STACK_NO_USER_STACK] = "no-user-stack",
    [STACK_CALL_CHAIN] = "call-chain", [STACK_NOT_SEEN] = "not-seen",
};

const char *const value_unit_names[VALUE_UNIT_COUNT] = {
    [UNIT_COUNT] = "count",
    [UNIT_NANOSECONDS] = "nanoseconds",
    [UNIT_BYTES] = "bytes",
};

const char *const task_text_names[TASK_TEXT_COUNT] = {
    [TASK_PROCESS] = "process",
    [TASK_THREAD] = "thread",
    [TASK_EXECUTABLE] = "executable",
    [TASK_SCRIPT] = "script",
    [TASK_COMMAND_LINE] = "command_line",
    [TASK_PARENT] = "parent",
    [TASK_CGROUP] = "cgroup",
    [TASK_UNIT] = "unit",
    [TASK_CONTAINER_ID] = "container_id",
    [TASK_CONTAINER] = "container",
    [TASK_POD] = "pod",
    [TASK_NAMESPACE] = "namespace",
    [TASK_HOST] = "host",
    [TASK_LABELS] = "labels",
};

const EventType event_type_cpu_clock = {"cpu-clock", {{"cpu", UNIT_NANOSECONDS}}};

static void profile_done(Profile *p) {
    string_pool_done(&p->strings);
    table_done(&p->objects);
    table_done(&p->functions);
    table_done(&p->frames);
    table_done(&p->nodes);
    table_done(&p->tasks);
    table_done(&p->events);
}

int profile_clear(Profile *p) {
    static atomic_uint_fast64_t generations;
    Profile empty = {
        .generation = ++generations,
        .objects = TABLE_OF(ProfileObject),
        .functions = TABLE_OF(ProfileFunction),
        .frames = TABLE_OF(ProfileFrame),
        .nodes = TABLE_TREE(ProfileNode),
        .tasks = TABLE_OF(ProfileTask),
        .events = TABLE_OF(ProfileEvent),
    };
    StringId id;
    int r = string_pool_intern(&empty.strings, "", 0, &id);
    if (r >= 0)
        r = table_append(&empty.objects, &(ProfileObject){0});
    for (StackId root = 0; r >= 0 && root < STACK_ROOTS; root++)
        r = table_append(&empty.nodes, &(ProfileNode){root, UINT32_MAX});
    if (r < 0) {
        profile_done(&empty);
        return r;
    }
    profile_done(p);
    *p = empty;
    return 0;
}

int profile_new(Profile **ret) {
    AUTO_FREE Profile *p = calloc(1, sizeof *p);
    if (!p || profile_clear(p) < 0)
        return -ENOMEM;
    *ret = TAKE(p);
    return 0;
}

void profile_free(Profile *p) {
    if (p)
        profile_done(p);
    free(p);
}

ProfileMark profile_mark(const Profile *p) {
    return (ProfileMark){
        .strings = p->strings.entries.count,
        .objects = p->objects.count,
        .functions = p->functions.count,
        .frames = p->frames.count,
        .nodes = p->nodes.count,
        .tasks = p->tasks.count,
        .events = p->events.count,
    };
}

size_t profile_bytes(const Profile *p) {
    return p->strings.text.size + table_bytes(&p->strings.entries) + table_bytes(&p->objects) +
           table_bytes(&p->functions) + table_bytes(&p->frames) + table_bytes(&p->nodes) +
           table_bytes(&p->tasks) + table_bytes(&p->events);
}

int profile_intern_string(Profile *p, const char *string, StringId *ret) {
    if (!string || !*string) {
        *ret = 0;
        return 0;
    }
    return string_pool_intern(&p->strings, string, strnlen(string, PROFILE_STRING_MAX), ret);
}

int profile_intern_event_type(Profile *p, const EventType *type, EventId *ret) {
    ProfileEvent event = {0};
    int r = profile_intern_string(p, type->name, &event.name);
    for (size_t i = 0; r >= 0 && i < PROFILE_VALUES_MAX && type->columns[i].name; i++) {
        event.column_count++;
        event.columns[i].unit = type->columns[i].unit;
        r = profile_intern_string(p, type->columns[i].name, &event.columns[i].name);
    }
    return r < 0 ? r : profile_intern_event(p, &event, ret);
}

void profile_stack(const Profile *p, StackId id, Stack *ret) {
    for (ret->depth = 0; id >= STACK_ROOTS; id = profile_node(p, id)->parent) {
        if (ret->depth == PROFILE_DEPTH_MAX) {
            id = STACK_TOO_DEEP;
            break;
        }
        ret->frames[ret->depth++] = profile_node(p, id)->frame;
    }
    ret->end = id;
}

uint64_t object_address(const ProfileObject *object, uint64_t offset) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const Segment *s = &object->segments[i];
        if (offset - s->offset < s->size)
            return offset - s->offset + s->address;
    }
    return offset;
}
