/* The codes that the BPF program has described, by their IDs. Works when zeroed. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/map.h"
#include "daemon/unwind/interpreters/interpreter.h"

typedef struct Codes {
    Map young, old;
    size_t young_bytes;
    Buffer name, file, lines; /* of the description that is being read */
} Codes;

void codes_done(Codes *c);

/* Keeps the descriptions among a sample's items. */
void codes_learn(Codes *c, Cursor items);

/* Valid until codes_age. NULL if it is not known. */
const Code *codes_find(const Codes *c, uint64_t id);

/* If the young codes take more than this, they become the old ones, and those are forgotten. Then
 * it returns true, and the codes that are still in use have to be described again. */
bool codes_age(Codes *c, size_t young_bytes_max);
