#include "daemon/unwind/libunwind.h"

#define STACK_BYTES_MAX (128 * KIB)

_Static_assert(sizeof(WorkerRequest) + sizeof(StepRequest) + STACK_BYTES_MAX <= WORKER_PACKET_MAX &&
                   LIBUNWIND_MAPPINGS_MAX <= WORKER_FDS_MAX,
               "a request must fit in a packet");

typedef struct StepJob {
    UserRequest request;
    LibunwindDone *done;
    void *userdata;
    Index *indexes[LIBUNWIND_MAPPINGS_MAX];
} StepJob;

static void on_reply(UserRequest *request, Cursor bytes) {
    AUTO_FREE StepJob *job = (StepJob *)request;
    StepReply reply;
    cursor_read(&bytes, &reply, sizeof reply);
    Registers registers = {.arch = ARCH_NATIVE,
                           .known = reply.known,
                           .pc = reply.pc,
                           .pc_is_return = reply.pc_is_return};
    memcpy(registers.value, reply.value, sizeof registers.value);
    for (size_t i = 0; i < request->fd_count; i++)
        index_unref(job->indexes[i]);
    buffer_done(&request->packet);
    job->done(job->userdata,
              bytes.failed || reply.result > STEP_BAD ? STEP_NEEDS_LIBUNWIND : reply.result,
              &registers);
}

int libunwind_submit(UserWorkers *workers, const LibunwindRequest *request, LibunwindDone *done,
                     void *userdata) {
    if (request->registers.arch != ARCH_NATIVE)
        return -EOPNOTSUPP;
    for (size_t i = 0; i < request->mapping_count; i++)
        if (index_fd(request->mappings[i].index) < 0)
            return -EMFILE;
    StepJob *job = malloc(sizeof *job);
    if (!job)
        return -ENOMEM;
    *job = (StepJob){
        {request->uid, .fd_count = request->mapping_count, .done = on_reply}, done, userdata};

    StepRequest step = {request->registers, request->stack.address, request->steps};
    for (size_t i = 0; i < request->mapping_count; i++) {
        const LibunwindMapping *m = &request->mappings[i];
        step.mappings[i].start = m->start;
        step.mappings[i].end = m->end;
        step.mappings[i].offset = m->offset;
        job->indexes[i] = index_ref(m->index);
        job->request.fds[i] = index_fd(m->index);
    }
    user_request_begin(&job->request, WORKER_STEP);
    buffer_append(&job->request.packet, &step, sizeof step);
    buffer_append(&job->request.packet, request->stack.data,
                  MIN(request->stack.size, STACK_BYTES_MAX));
    user_workers_submit(workers, &job->request);
    return 0;
}
