#include "common/export/gzip.h"

#define STEP (64 * KIB)
#define WINDOW_WITH_GZIP_HEADER (MAX_WBITS + 16)

int gzip_init(Gzip *g, Buffer *out, int level) {
    *g = (Gzip){.out = out};
    int r = deflateInit2(&g->stream, level, Z_DEFLATED, WINDOW_WITH_GZIP_HEADER, MAX_MEM_LEVEL,
                         Z_DEFAULT_STRATEGY);
    return r == Z_OK ? 0 : -ENOMEM;
}

void gzip_done(Gzip *g) {
    deflateEnd(&g->stream);
    buffer_done(&g->pending);
}

static void compress_pending(Gzip *g, int flush) {
    g->stream.next_in = g->pending.data;
    g->stream.avail_in = g->pending.size;
    while ((g->stream.next_out = buffer_extend(g->out, STEP))) {
        g->stream.avail_out = STEP;
        deflate(&g->stream, flush);
        g->out->size -= g->stream.avail_out;
        if (g->stream.avail_out)
            break;
    }
    g->pending.size = 0;
}

void gzip_drain(Gzip *g) {
    if (g->pending.size >= STEP)
        compress_pending(g, Z_NO_FLUSH);
}

int gzip_quickly(const Buffer *plain, Buffer *out) {
    AUTO(gzip_done) Gzip g = {0};
    if (plain->failed || gzip_init(&g, out, Z_BEST_SPEED) < 0)
        return -ENOMEM;
    buffer_append(&g.pending, plain->data, plain->size);
    return gzip_finish(&g);
}

int gzip_finish(Gzip *g) {
    compress_pending(g, Z_FINISH);
    return g->pending.failed || g->out->failed ? -ENOMEM : 0;
}
