#include "daemon/unwind/libunwind.h"

#include <sys/socket.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/index/libunwind_message.h"
#include "common/protocol/worker.h"

#define HELPERS_MAX 4
#define QUEUED_BYTES_MAX (2 * MIB)
#define STACK_BYTES_MAX (128 * KIB)
#define REPLY_TIMEOUT_NS (5 * NS_PER_SEC)
#define IDLE_NS (10 * NS_PER_SEC)
/* So that a binary which crashes libunwind cannot make perfd start a worker for every sample. */
#define BACK_OFF_NS (2 * NS_PER_SEC)
#define TIMER_ACCURACY_US 250000

_Static_assert(sizeof(WorkerRequest) + sizeof(StepRequest) + STACK_BYTES_MAX <= WORKER_PACKET_MAX &&
                   HARD_MAPPINGS_MAX <= WORKER_FDS_MAX,
               "a request must fit in a packet");

static const WorkerLimits limits = {.memory_bytes = 32 * MIB, .time_ns = 10 * NS_PER_MIN};

typedef struct Question {
    struct Question *next;
    HardDone *done;
    void *userdata;
    Buffer packet;
    size_t index_count;
    Index *indexes[HARD_MAPPINGS_MAX];
} Question;

/* One user's worker. It has the first question of the queue. */
typedef struct Helper {
    HardUnwinder *owner;
    uint32_t uid;
    Worker worker;
    sd_event_source *readable, *timer;
    Question *first, *last;
    uint64_t closed_until_ns;
} Helper;

struct HardUnwinder {
    sd_event *loop;
    size_t queued_bytes;
    uint64_t stopped_cpu_ns; /* of the workers that have gone */
    bool is_closing;
    Helper helpers[HELPERS_MAX];
};

static void question_free(Question *q) {
    for (size_t i = 0; i < q->index_count; i++)
        index_unref(q->indexes[i]);
    buffer_done(&q->packet);
    free(q);
}
DEFINE_AUTO(Question, question_free)

static Question *question_new(const HardRequest *request) {
    AUTO(question_free_at) Question *q = calloc(1, sizeof *q);
    if (!q)
        return NULL;
    StepRequest step = {.stack_address = request->stack.address, .steps = request->steps};
    step.registers = request->registers;
    for (size_t i = 0; i < request->mapping_count; i++) {
        const HardMapping *m = &request->mappings[i];
        step.mappings[i].start = m->start;
        step.mappings[i].end = m->end;
        step.mappings[i].offset = m->offset;
        q->indexes[q->index_count++] = index_ref(m->index);
    }
    WorkerRequest header = {.version = WORKER_PROTOCOL_VERSION, .task = WORKER_STEP};
    buffer_append(&q->packet, &header, sizeof header);
    buffer_append(&q->packet, &step, sizeof step);
    buffer_append(&q->packet, request->stack.data, MIN(request->stack.size, STACK_BYTES_MAX));
    return q->packet.failed ? NULL : TAKE(q);
}

static void answer(HardUnwinder *h, Question *q, StepResult result, const Registers *registers) {
    h->queued_bytes -= q->packet.size;
    q->done(q->userdata, result, registers);
    question_free(q);
}

static void helper_stop(Helper *helper) {
    helper->readable = sd_event_source_disable_unref(helper->readable);
    helper->timer = sd_event_source_disable_unref(helper->timer);
    helper->owner->stopped_cpu_ns += worker_cpu_ns(&helper->worker);
    worker_stop(&helper->worker);
    if (helper->first)
        helper->closed_until_ns = clock_now_ns() + BACK_OFF_NS;
    for (Question *q = TAKE(helper->first), *next; q; q = next) {
        next = q->next;
        answer(helper->owner, q, STEP_HARD, &(Registers){0});
    }
}

static void set_timer(Helper *helper, uint64_t delay_ns) {
    sd_event_source_set_time(helper->timer, (clock_now_ns() + delay_ns) / NS_PER_US);
    sd_event_source_set_enabled(helper->timer, SD_EVENT_ONESHOT);
}

static void ask_next(Helper *helper) {
    const Question *q = helper->first;
    if (!q) {
        set_timer(helper, IDLE_NS);
        return;
    }
    int fds[HARD_MAPPINGS_MAX];
    for (size_t i = 0; i < q->index_count; i++)
        fds[i] = index_fd(q->indexes[i]);
    int r = worker_send(helper->worker.socket, &(struct iovec){q->packet.data, q->packet.size}, 1,
                        fds, q->index_count);
    set_timer(helper, r < 0 ? 0 : REPLY_TIMEOUT_NS);
}

static int on_timer(sd_event_source *source, uint64_t now_us, void *userdata) {
    (void)source, (void)now_us;
    helper_stop(userdata);
    return 0;
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)events;
    Helper *helper = userdata;
    StepReply reply;
    if (recv(fd, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply || !helper->first ||
        reply.result > STEP_BAD) {
        helper_stop(helper);
        return 0;
    }
    Registers registers = {.arch = ARCH_NATIVE,
                           .known = reply.known,
                           .pc = reply.pc,
                           .pc_is_return = reply.pc_is_return};
    memcpy(registers.value, reply.value, sizeof registers.value);
    Question *q = helper->first;
    helper->first = q->next;
    ask_next(helper);
    answer(helper->owner, q, reply.result, &registers);
    return 0;
}

static int helper_start(Helper *helper) {
    sd_event *loop = helper->owner->loop;
    int r = worker_start(&limits, &helper->worker, NULL);
    if (r >= 0)
        r = sd_event_add_io(loop, &helper->readable, helper->worker.socket, EPOLLIN, on_readable,
                            helper);
    if (r >= 0)
        r = sd_event_add_time(loop, &helper->timer, CLOCK_MONOTONIC, UINT64_MAX, TIMER_ACCURACY_US,
                              on_timer, helper);
    if (r < 0) {
        helper_stop(helper);
        helper->closed_until_ns = clock_now_ns() + BACK_OFF_NS;
    }
    return r;
}

static Helper *find_helper(HardUnwinder *h, uint32_t uid) {
    uint64_t now_ns = clock_now_ns();
    Helper *unused = NULL;
    for (Helper *helper = h->helpers; helper < h->helpers + HELPERS_MAX; helper++) {
        if (!helper->worker.pid && helper->closed_until_ns <= now_ns)
            unused = helper;
        else if (helper->uid == uid)
            return helper->worker.pid ? helper : NULL;
    }
    if (!unused)
        return NULL;
    unused->uid = uid;
    return helper_start(unused) < 0 ? NULL : unused;
}

int hard_unwinder_submit(HardUnwinder *h, const HardRequest *request, HardDone *done,
                         void *userdata) {
    if (request->registers.arch != ARCH_NATIVE)
        return -EOPNOTSUPP;
    if (!request->mapping_count || request->mapping_count > HARD_MAPPINGS_MAX || !request->steps ||
        request->steps > HARD_STEPS_MAX)
        return -EINVAL;
    bool has_room = !h->is_closing && h->queued_bytes < QUEUED_BYTES_MAX;
    Helper *helper = has_room ? find_helper(h, request->uid) : NULL;
    if (!helper)
        return -EBUSY;
    Question *q = question_new(request);
    if (!q)
        return -ENOMEM;
    q->done = done;
    q->userdata = userdata;
    h->queued_bytes += q->packet.size;
    *(helper->first ? &helper->last->next : &helper->first) = q;
    helper->last = q;
    if (helper->first == q)
        ask_next(helper);
    return 0;
}

uint64_t hard_unwinder_cpu_ns(const HardUnwinder *h) {
    uint64_t cpu_ns = h->stopped_cpu_ns;
    for (size_t i = 0; i < HELPERS_MAX; i++)
        cpu_ns += worker_cpu_ns(&h->helpers[i].worker);
    return cpu_ns;
}

int hard_unwinder_new(sd_event *loop, HardUnwinder **ret) {
    HardUnwinder *h = calloc(1, sizeof *h);
    if (!h)
        return -ENOMEM;
    h->loop = sd_event_ref(loop);
    for (size_t i = 0; i < HELPERS_MAX; i++)
        h->helpers[i].owner = h;
    *ret = h;
    return 0;
}

void hard_unwinder_free(HardUnwinder *h) {
    if (!h)
        return;
    h->is_closing = true;
    for (size_t i = 0; i < HELPERS_MAX; i++)
        helper_stop(&h->helpers[i]);
    sd_event_unref(h->loop);
    free(h);
}
