/* Gives every runtime's reader and decoder a process whose layout, registers, queries and memory
 * are all the input. The first byte picks the runtime, and the memory starts at address 0. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "common/protocol/worker_resolve.h"
#include "daemon/unwind/answers.h"
#include "runtime/decoder.h"
#include "worker/resolve.h"

#define QUERIES 4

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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Cursor in = cursor_make(data, size);
    RuntimeId id = cursor_u8(&in) % RUNTIME_COUNT;
    Cursor layout = cursor_slice(&in, runtime_drivers[id]->layout_size);
    int memory = in.failed ? -1 : memfd_create("memory", 0);
    if (memory < 0 || file_write_all(memory, data, size) < 0)
        return 0;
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

    /* What a decoder says must pass perfd's checks. */
    Cursor answers = cursor_make(reply.data, reply.size);
    for (cursor_u64(&answers); cursor_left(&answers);) {
        AUTO_FREE CachedAnswer *answer = answer_decode(id, &query, &answers);
        if (!answer)
            abort();
    }
    free(answer_decode(id, &query, &in));
    header.flags = RESOLVE_FORGET;
    resolve_batch(cursor_make(&header, sizeof header), NULL, 0, &reply);
    return 0;
}
