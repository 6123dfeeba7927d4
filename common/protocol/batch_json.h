/* A profile's rows and samples as the members of io.perfd.Capture's replies. */
#pragma once

#include "common/profile/batch.h"
#include "common/protocol/json.h"

typedef enum BatchSection {
    SECTION_EVENTS,
    SECTION_OBJECTS,
    SECTION_FRAMES,
    SECTION_NODES,
    SECTION_TASKS,
    SECTION_SAMPLES, /* the sections before this one have rows with IDs */
    SECTION_COUNTERS,
    SECTION_COUNT,
} BatchSection;

extern const char *const batch_section_names[SECTION_COUNT];

/* Gathers one reply after another. It writes text, since a tree of json-c's would take ten times
 * the memory. IDs go on rising when the profile is cleared. Works when zeroed. */
typedef struct BatchEncoder {
    Buffer sections[SECTION_COUNT];
    uint64_t generation;
    uint32_t written[SECTION_SAMPLES]; /* rows of this generation */
    uint64_t base[SECTION_SAMPLES];    /* rows of the earlier ones */
    Buffer ends;                       /* the StackEnd of each written node */
} BatchEncoder;

void batch_encoder_done(BatchEncoder *e);

/* Adds the profile's new rows, and then the batch's samples from *next_sample on, until the reply
 * has about `limit` bytes. Returns whether it has them all. */
bool batch_encoder_add(BatchEncoder *e, const Profile *profile, const Batch *batch,
                       size_t *next_sample, size_t limit);

void batch_encoder_add_counters(BatchEncoder *e, const Profile *profile, const Batch *batch);

/* Appends what was gathered, as members of an object, and starts the next reply. */
void batch_encoder_finish(BatchEncoder *e, Buffer *out);

/* Works when zeroed. */
typedef struct BatchDecoder {
    struct {
        uint32_t *ids; /* the profile's, by the sender's */
        size_t count, capacity;
    } rows[SECTION_SAMPLES];
    Buffer scratch;
} BatchDecoder;

void batch_decoder_done(BatchDecoder *d);

/* Adds a reply's rows to the profile, which is the same for all replies, and replaces the batch's
 * contents. -EBADMSG if it refers to a row that has not been sent. */
int batch_decoder_add(BatchDecoder *d, json_object *reply, Profile *profile, Batch *batch);

/* The member of a Task that has this text. */
static inline const char *task_member_name(TaskText which) {
    return which == TASK_PROCESS ? "comm" : task_text_names[which];
}
