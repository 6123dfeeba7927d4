/* What the BEAM driver asks its decoder. */
#pragma once

#include "runtime/query.h"

enum {
    QUERY_MODULES = QUERY_OWN, /* words[0]: the newest one's identity, or 0. Gives a ModulesView */
    QUERY_PLACE, /* words: an address, a Visit, and the time of its last Change. Gives a Place */
};

#define CHANGES_MAX 64

/* Where a module has taken another's place. */
typedef struct Change {
    uint64_t start, end, noticed_ns;
} Change;

typedef struct ModulesView {
    uint64_t exit_address;
    uint64_t newest_loaded_by_ns; /* see Place. 0 if that module has gone unseen */
    uint64_t change_count;
    Change changes[CHANGES_MAX]; /* the latest last. The first covers all addresses */
} ModulesView;

typedef enum Visit {
    VISIT_INTERRUPTED,
    VISIT_IN_HELPER,   /* it has called C code, or a fragment that all modules share */
    VISIT_IN_FUNCTION, /* it has called Erlang code, so its frame needs no size */
} Visit;

typedef enum Role {
    ROLE_FUNCTION,
    ROLE_HELPER,
    ROLE_ROOT, /* runs between processes, or ends one whose first function has returned */
} Role;

/* Where the Erlang stack pointer is. Around a call of C code it is set aside. */
typedef enum StackPointer {
    POINTER_UNKNOWN,
    POINTER_IN_SP,
    POINTER_IN_FP,
    POINTER_IN_PROCESS,
} StackPointer;

typedef struct FrameState {
    int32_t size;     /* from the Erlang stack pointer to the return address */
    uint32_t pointer; /* StackPointer */
} FrameState;

typedef struct Place {
    FrameState frame;
    uint64_t role;
    uint64_t module;       /* its identity */
    uint64_t loaded_by_ns; /* when its module was first seen. A later module has a later time */
} Place;
