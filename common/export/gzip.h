/* Compresses bytes as they are produced. */
#pragma once

#include <zlib.h>

#include "common/base/buffer.h"

#define GZIP_LEVEL 4 /* higher ones take much longer, and save little */

/* All at once. */
int gzip_quickly(const Buffer *plain, Buffer *out);

/* Append to `pending`, and call gzip_drain now and then. */
typedef struct Gzip {
    Buffer pending;
    Buffer *out;
    z_stream stream;
} Gzip;

/* It appends to `out`, and must not move. `level` is zlib's. */
int gzip_init(Gzip *g, Buffer *out, int level);
void gzip_done(Gzip *g);

/* Compresses what is pending, if that is much. A failure shows in gzip_finish. */
void gzip_drain(Gzip *g);
int gzip_finish(Gzip *g);
