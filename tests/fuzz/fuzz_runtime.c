/* Gives every runtime's reader and decoder a process whose layout, registers, queries and memory
 * are all the input. The first byte picks the runtime, and the memory starts at address 0. The
 * input's end is also a companion file, whose size is in the last two bytes. */
#include <sys/mman.h>

#include "common/protocol/worker_resolve.h"
#include "daemon/unwind/answers.h"
#include "runtime/decoder.h"
#include "runtime/hotspot/layout.h"
#include "worker/resolve.h"

#define QUERIES 4

_Static_assert(QUERY_OWN == 3 && sizeof(HotspotLayout) == 960, "the seeds have these built in");

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void run_reader(RuntimeId id, int memory, Cursor layout, Cursor in) {
    ReaderProcess process = {.runtime = id};
    ReaderThread thread;
    cursor_read(&layout, process.layout, MIN(layout.size, sizeof process.layout));
    cursor_read(&in, &thread, sizeof thread);
    AUTO(buffer_done) Buffer items = {0};
    if (runtime_decoders[id]->read)
        runtime_decoders[id]->read(memory, &process, &thread, &items);
}

static int file_of(const uint8_t *data, size_t size) {
    int fd = memfd_create("input", 0);
    if (fd < 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        abort();
    return fd;
}

/* Sends the request again, as perfd does for a query that needs a companion. */
static void give_companion(Buffer *request, Cursor input, Buffer *reply) {
    cursor_seek(&input, input.size - 2);
    size_t size = cursor_u16(&input);
    size = MIN(size, input.size);
    int fd = file_of(input.data + input.size - size, size);
    ((ResolveRequest *)request->data)->flags =
        RESOLVE_HAS_COMPANION | RESOLVE_SOUGHT_COMPANION | RESOLVE_IS_LIVE;
    buffer_clear(reply);
    resolve_batch(cursor_make(request->data, request->size), &fd, 1, reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Cursor in = cursor_make(data, size);
    RuntimeId id = cursor_u8(&in) % RUNTIME_COUNT;
    Cursor layout = cursor_slice(&in, runtime_drivers[id]->layout_size);
    if (in.failed)
        return 0;
    int memory = file_of(data, size);
    run_reader(id, memory, layout, in);

    AUTO(buffer_done) Buffer request = {0}, reply = {0};
    ResolveRequest header = {1, id, RESOLVE_HAS_MEMORY | RESOLVE_WAS_OPENED | RESOLVE_IS_LIVE,
                             .asked_ns = 1};
    buffer_append(&request, &header, sizeof header);
    wire_append(&request, layout.data, layout.size);
    RuntimeQuery query = {0};
    for (int i = 0; i < QUERIES; i++) {
        query = (RuntimeQuery){cursor_u8(&in) % 16,
                               {cursor_u32(&in), cursor_u32(&in), cursor_u32(&in)}};
        Cursor payload = cursor_slice(&in, cursor_u8(&in));
        buffer_append(&request, &query, sizeof query);
        buffer_uint(&request, payload.size, sizeof(uint64_t));
        wire_append(&request, payload.data, payload.size);
    }
    resolve_batch(cursor_make(request.data, request.size), &memory, 1, &reply);
    if (((const ResolveReply *)reply.data)->companion_address)
        give_companion(&request, cursor_make(data, size), &reply);

    /* What a decoder says must pass perfd's checks. */
    Cursor answers = cursor_make(reply.data, reply.size);
    for (cursor_take(&answers, sizeof(ResolveReply)); cursor_left(&answers);) {
        AUTO_FREE CachedAnswer *answer = answer_decode(id, &query, &answers);
        if (!answer)
            abort();
    }
    free(answer_decode(id, &query, &in));
    header.flags = RESOLVE_FORGET;
    resolve_batch(cursor_make(&header, sizeof header), NULL, 0, &reply);
    return 0;
}
