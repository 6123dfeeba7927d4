/* A store that chunks are pushed into. Its calls log their errors. */
#pragma once

#include "common/export/push_cursor.h"
#include "common/protocol/fleet.h"
#include "common/query/history.h"
#include "fleet/http.h"

typedef struct Delivery {
    const char *snapshot_id;
    ChunkInfo info;
    const Origin *origin;
    const Profile *profile;
    const Batch *batch;
} Delivery;

typedef struct Sink Sink;

struct Sink {
    /* Whether it must be flushed before that chunk is added. */
    bool (*is_full)(const Sink *s, const ChunkInfo *next);
    int (*add)(Sink *s, const Delivery *delivery);
    /* After this, every sample that was added has been accepted or refused for good. */
    int (*flush)(Sink *s);
    void (*free)(Sink *s);

    Http *http;
    PushCursor *cursor;     /* for marks of its own */
    uint32_t series_limit;  /* for each host; 0 for the default */
    uint64_t oldest_ns;     /* the store has said that it takes nothing older */
    uint64_t sent, refused; /* samples, since the caller last zeroed them */
    Problem refusal;        /* the latest */
};

int clickhouse_sink_new(Http *http, Sink **ret);
int pyroscope_sink_new(Http *http, Sink **ret);

/* Replaces the buffer's contents with the name that a task's work goes by across a fleet. */
const char *service_name(const Profile *profile, TaskId task, Buffer *out);
