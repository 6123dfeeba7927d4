/* What a driver in perfd asks of its decoder in the worker, and the answers. */
#pragma once

#include "common/base/cursor.h"
#include "common/bpf/items.h"
#include "common/profile/profile.h"

#define RUNTIME_NAME_MAX 1024 /* bytes of a function's or a file's name */
#define ANSWER_FRAMES_MAX 64
#define ANSWER_DATA_MAX (64 * KIB)

typedef enum QueryKind {
    /* For a driver with `needs_setup`. The answer's data takes the place of the layout. After an
     * error, the name of its one frame says why. */
    QUERY_SETUP,
    /* words[0]: the ID of a code, whose description is the payload. The answer has its one frame,
     * and LineRange rows as data. */
    QUERY_CODE,
    /* The worker runs the decoder's `read` on a thread that stands still. words: its ID and its
     * progress. The payload is a ReadRequest, and the answer's data are the items. */
    QUERY_READ,
    QUERY_OWN, /* the first of a driver's own kinds */
} QueryKind;

/* It is the key of its answer, so what is unused must be zero. */
typedef struct RuntimeQuery {
    uint64_t kind;
    uint64_t words[3];
} RuntimeQuery;

typedef struct ReadRequest {
    uint64_t secret;
    ReaderThread thread;
} ReadRequest;

typedef struct LineRange {
    uint32_t end; /* of the offsets that it covers, from the end of the one before */
    uint32_t line;
} LineRange;

typedef struct RuntimeFrame {
    const char *name;
    const char *file;          /* or "" */
    uint32_t first_line, line; /* of the function, and of this place in it; or 0 */
    FrameKind
        kind; /* FRAME_NATIVE gives the machine's frame its file and line; never FRAME_KERNEL */
    uint64_t function; /* perfd's hash of the name, the file and the first line */
} RuntimeFrame;

/* perfd has checked its sizes. What it says may still be wrong. */
typedef struct RuntimeAnswer {
    int error;                   /* 0, or a negative errno */
    uint64_t since_ns, until_ns; /* it holds for the samples of this time */
    uint64_t asked_ns;           /* the process was read after this */
    Cursor data;                 /* aligned to 8 bytes */
    size_t frame_count;
    const RuntimeFrame *frames; /* innermost first */
} RuntimeAnswer;

/* The answer's data as a driver's own record, or NULL. `answer` may be NULL. */
static inline const void *answer_record(const RuntimeAnswer *answer, size_t size) {
    return answer && !answer->error && answer->data.size == size ? answer->data.data : NULL;
}
