/* The one data model: the tables that samples refer to. Rows are only ever added, and refer only
 * to earlier rows, so "what is new since a mark" is a range of each table. */
#pragma once

#include "common/base/string_pool.h"

typedef uint32_t StringId; /* 0 is "" */
typedef uint32_t ObjectId; /* 0 is no object */
typedef uint32_t FunctionId;
typedef uint32_t FrameId;
typedef uint32_t StackId;
typedef uint32_t TaskId;
typedef uint32_t EventId;

#define PROFILE_STRING_MAX 4096 /* longer names are cut */
#define PROFILE_SEGMENTS_MAX 8
#define PROFILE_VALUES_MAX 5
#define PROFILE_DEPTH_MAX 4096        /* no stack has more frames; decoders refuse one that does */
#define PROFILE_UNKNOWN_ID UINT32_MAX /* as a PID or UID */

/* The numbers of these enums are stored in snapshots: add at the end. */

typedef enum FrameKind {
    FRAME_NATIVE,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_INTERPRETED,
    FRAME_INLINED,
    FRAME_KIND_COUNT,
} FrameKind;

/* How unwinding ended. All but the first two mean that outer frames are missing. */
typedef enum StackEnd {
    STACK_COMPLETE,
    STACK_JOINED,           /* completed from an earlier stack of the thread, which is a guess */
    STACK_COPY_ENDED,       /* the copied bytes ran out */
    STACK_TOO_DEEP,         /* the limit on frames */
    STACK_NO_RULE,          /* the binary has no unwind information there */
    STACK_NO_MAPPING,       /* an address in no known executable mapping */
    STACK_NO_BINARY,        /* the mapped file could not be opened or indexed */
    STACK_NOT_INDEXED,      /* the sample could not wait for the index */
    STACK_BAD_FRAME,        /* a step gave an impossible frame */
    STACK_LIBUNWIND_FAILED, /* libunwind was needed, and failed or was busy */
    STACK_JIT,              /* generated code without a frame pointer that checks out */
    STACK_NO_USER_STACK,    /* no usable registers, as in exec, exit or a signal's switch */
    STACK_CALL_CHAIN,       /* a recorded call chain, which may have ended early */
    STACK_NOT_SEEN,         /* the stack was never sampled, as for a wait that began earlier */
    STACK_END_COUNT,
} StackEnd;

/* Stack IDs below this are the roots of the tree: stack E is the empty stack that ended as E. */
#define STACK_ROOTS 32

typedef enum ValueUnit {
    UNIT_COUNT,
    UNIT_NANOSECONDS,
    UNIT_BYTES,
    VALUE_UNIT_COUNT,
} ValueUnit;

/* An executable load segment: `size` bytes at file `offset` appear at ELF `address`. */
typedef struct Segment {
    uint64_t offset;
    uint64_t address;
    uint64_t size;
} Segment;

/* No row has padding, and unused members are zero: rows are compared as bytes. */

typedef struct ProfileObject {
    StringId path;     /* a label: "/usr/bin/python3.11", "[vdso]", "[kernel]", "[ext4]", "[jit]" */
    StringId build_id; /* lower-case hex */
    uint64_t segment_count;
    Segment segments[PROFILE_SEGMENTS_MAX];
} ProfileObject;

typedef struct ProfileFunction {
    uint64_t start; /* file offset; where even that is unknown, the frame's own */
    ObjectId object;
    StringId name; /* as in the binary, so mangled; "" if it has none */
    StringId file; /* the source file, where known */
    uint32_t kind; /* FrameKind */
} ProfileFunction;

typedef struct ProfileFrame {
    uint64_t offset; /* in the object's file (the kernel: from its text); minus one in callers */
    FunctionId function;
    uint32_t line; /* in the function's file, or 0 */
} ProfileFrame;

typedef struct ProfileNode {
    StackId parent; /* the callers */
    FrameId frame;
} ProfileNode;

/* The StringId members of a task. Stored by number: add at the end. */
typedef enum TaskText {
    TASK_PROCESS, /* the main thread's name */
    TASK_THREAD,
    TASK_EXECUTABLE,
    TASK_SCRIPT,
    TASK_COMMAND_LINE,
    TASK_PARENT, /* the parent's name */
    TASK_CGROUP, /* from the root of cgroup2: "/system.slice/cron.service" */
    TASK_UNIT,
    TASK_CONTAINER_ID,
    TASK_CONTAINER,
    TASK_POD,
    TASK_NAMESPACE,
    TASK_HOST,   /* a snapshot's reader fills these two from its header where they are empty */
    TASK_LABELS, /* "key=value\n" for each, sorted by key */
    TASK_TEXT_COUNT,
} TaskText;

typedef struct ProfileTask {
    uint32_t pid;
    uint32_t tid;
    uint32_t parent_pid;
    uint32_t uid;
    StringId text[TASK_TEXT_COUNT];
} ProfileTask;

typedef struct ValueColumn {
    StringId name; /* "cpu" for CPU time */
    uint32_t unit; /* ValueUnit */
} ValueColumn;

typedef struct ProfileEvent {
    StringId name; /* perf's: "cpu-clock" */
    uint32_t column_count;
    ValueColumn columns[PROFILE_VALUES_MAX]; /* the first is the weight */
} ProfileEvent;

typedef struct Profile {
    uint64_t generation; /* differs for every profile and after every clear: keys caches of IDs */
    StringPool strings;
    Table objects;
    Table functions;
    Table frames;
    Table nodes;
    Table tasks;
    Table events;
} Profile;

/* How many rows each table has. */
typedef struct ProfileMark {
    uint32_t strings, objects, functions, frames, nodes, tasks, events;
} ProfileMark;

/* The mark of a new profile, whose only rows are the reserved ones. */
#define PROFILE_MARK_EMPTY ((ProfileMark){.strings = 1, .objects = 1, .nodes = STACK_ROOTS})

int profile_new(Profile **ret);
void profile_free(Profile *p);
DEFINE_AUTO(Profile, profile_free)

/* Empties the tables and returns their memory. On failure nothing has changed. */
int profile_clear(Profile *p);

ProfileMark profile_mark(const Profile *p);
size_t profile_bytes(const Profile *p);

/* Each finds (0) or adds (1) a row. Pointers from the getters last until their table grows. */
int profile_intern_string(Profile *p, const char *string, StringId *ret); /* NULL is "" */

static inline int profile_intern_object(Profile *p, const ProfileObject *row, ObjectId *ret) {
    return table_intern(&p->objects, row, ret);
}

static inline int profile_intern_function(Profile *p, const ProfileFunction *row, FunctionId *ret) {
    return table_intern(&p->functions, row, ret);
}

static inline int profile_intern_frame(Profile *p, const ProfileFrame *row, FrameId *ret) {
    return table_intern(&p->frames, row, ret);
}

/* The stack in which `callers` called `frame`. Start from a StackEnd. */
static inline int profile_intern_node(Profile *p, StackId callers, FrameId frame, StackId *ret) {
    return table_intern(&p->nodes, &(ProfileNode){callers, frame}, ret);
}

static inline int profile_intern_task(Profile *p, const ProfileTask *row, TaskId *ret) {
    return table_intern(&p->tasks, row, ret);
}

static inline int profile_intern_event(Profile *p, const ProfileEvent *row, EventId *ret) {
    return table_intern(&p->events, row, ret);
}

static inline const char *profile_string(const Profile *p, StringId id) {
    return string_pool_get(&p->strings, id);
}

static inline const ProfileObject *profile_object(const Profile *p, ObjectId id) {
    return table_row(&p->objects, id);
}

static inline const ProfileFunction *profile_function(const Profile *p, FunctionId id) {
    return table_row(&p->functions, id);
}

static inline const ProfileFrame *profile_frame(const Profile *p, FrameId id) {
    return table_row(&p->frames, id);
}

static inline const ProfileNode *profile_node(const Profile *p, StackId id) {
    return table_row(&p->nodes, id);
}

static inline const ProfileTask *profile_task(const Profile *p, TaskId id) {
    return table_row(&p->tasks, id);
}

static inline const ProfileEvent *profile_event(const Profile *p, EventId id) {
    return table_row(&p->events, id);
}

static inline const char *profile_task_text(const Profile *p, TaskId id, TaskText which) {
    return profile_string(p, profile_task(p, id)->text[which]);
}

typedef struct Stack {
    StackEnd end;
    uint32_t depth;
    FrameId frames[PROFILE_DEPTH_MAX]; /* innermost first */
} Stack;

void profile_stack(const Profile *p, StackId id, Stack *ret);

/* The ELF address of a file offset, as nm and addr2line use it; the offset if no segment has it. */
uint64_t object_address(const ProfileObject *object, uint64_t offset);

/* The names that JSON and reports use. */
extern const char *const frame_kind_names[FRAME_KIND_COUNT];
extern const char *const stack_end_names[STACK_END_COUNT];
extern const char *const value_unit_names[VALUE_UNIT_COUNT];
extern const char *const task_text_names[TASK_TEXT_COUNT];

/* An event as it is declared, apart from any profile. */
typedef struct EventType {
    const char *name;
    struct {
        const char *name; /* NULL after the last */
        ValueUnit unit;
    } columns[PROFILE_VALUES_MAX];
} EventType;

extern const EventType event_type_cpu_clock;

int profile_intern_event_type(Profile *p, const EventType *type, EventId *ret);
