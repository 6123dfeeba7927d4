#include "daemon/unwind/user_workers.h"

#include <signal.h>
#include <sys/socket.h>

#include "common/base/allowance.h"
#include "common/base/clock.h"
#include "common/base/file.h"

#define WORKERS_MAX 8
#define REPLY_TIMEOUT_NS (10 * NS_PER_SEC)
#define IDLE_NS (30 * NS_PER_SEC)
#define TIMER_ACCURACY_US 1000000
/* So that something which crashes the worker cannot make perfd start one for every sample. */
#define DEATH_BURST 3
#define DEATH_INTERVAL_NS (2 * NS_PER_SEC)

static const WorkerLimits limits = {.memory_bytes = 96 * MIB, .time_ns = NS_PER_HOUR};

typedef struct Slot {
    UserWorkers *all;
    uint32_t uid;
    Worker worker;
    sd_event_source *readable, *timer;
    UserRequest *request; /* that it is working on */
    bool is_killed;       /* it may be stuck in a file system, so it is not waited for */
    Allowance deaths;
    uint64_t closed_until_ns;
} Slot;

struct UserWorkers {
    sd_event *loop;
    sd_event_source *dispatch;
    TAILQ_HEAD(, UserRequest) queue;
    uint64_t stopped_cpu_ns;
    Slot slots[WORKERS_MAX];
    uint64_t reply[WORKER_PACKET_MAX / sizeof(uint64_t)];
};

static void finish(Slot *s, Cursor reply) {
    UserRequest *request = TAKE(s->request);
    sd_event_source_set_enabled(s->all->dispatch, SD_EVENT_ONESHOT);
    if (request)
        request->done(request, reply);
}

static void fail(Slot *s) {
    if (s->request && !allowance_take(&s->deaths, clock_now_ns(), DEATH_INTERVAL_NS, DEATH_BURST))
        s->closed_until_ns = clock_now_ns() + DEATH_INTERVAL_NS;
    finish(s, (Cursor){0});
}

static void stop(Slot *s) {
    s->readable = sd_event_source_disable_unref(s->readable);
    s->timer = sd_event_source_disable_unref(s->timer);
    s->all->stopped_cpu_ns += worker_cpu_ns(&s->worker);
    worker_stop(&s->worker);
    s->is_killed = false;
}

static void set_timer(Slot *s, uint64_t delay_ns) {
    sd_event_source_set_time(s->timer, (clock_now_ns() + delay_ns) / NS_PER_US);
    sd_event_source_set_enabled(s->timer, SD_EVENT_ONESHOT);
}

static int on_timer(sd_event_source *source, uint64_t now_us, void *userdata) {
    (void)source, (void)now_us;
    Slot *s = userdata;
    kill(s->worker.pid, SIGKILL);
    s->is_killed = true;
    fail(s);
    return 0;
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source;
    Slot *s = userdata;
    ssize_t size = recv(fd, s->all->reply, sizeof s->all->reply, MSG_DONTWAIT);
    if (size > 0 && s->request) {
        set_timer(s, IDLE_NS);
        finish(s, cursor_make(s->all->reply, size));
    } else if (events & EPOLLHUP) {
        stop(s);
        fail(s);
    } else {
        on_timer(NULL, 0, s);
    }
    return 0;
}

static int start(Slot *s) {
    sd_event *loop = s->all->loop;
    int r = worker_start(&limits, &s->worker, NULL);
    if (r >= 0)
        r = sd_event_add_io(loop, &s->readable, s->worker.socket, EPOLLIN, on_readable, s);
    if (r >= 0)
        r = sd_event_add_time(loop, &s->timer, CLOCK_MONOTONIC, UINT64_MAX, TIMER_ACCURACY_US,
                              on_timer, s);
    if (r < 0)
        stop(s);
    return r;
}

static Slot *find_slot(const UserWorkers *all, uint32_t uid) {
    for (const Slot *s = all->slots; s < all->slots + WORKERS_MAX; s++)
        if (s->all && s->uid == uid)
            return (Slot *)s;
    return NULL;
}

/* If all are taken, an idle worker makes way. */
static Slot *take_slot(UserWorkers *all, uint32_t uid) {
    Slot *best = NULL;
    for (Slot *s = all->slots; s < all->slots + WORKERS_MAX; s++)
        if (!s->request && !s->is_killed && (!best || (best->worker.pid && !s->worker.pid)))
            best = s;
    if (best && best->worker.pid)
        stop(best);
    if (best)
        *best = (Slot){.all = all, .uid = uid};
    return best;
}

static void send_request(Slot *s, UserRequest *request) {
    const Buffer *packet = &request->packet;
    if (s->closed_until_ns > clock_now_ns() || packet->failed) {
        request->done(request, (Cursor){0});
        return;
    }
    s->request = request;
    if (!s->worker.pid && start(s) < 0) {
        fail(s);
        return;
    }
    int r = worker_send(s->worker.socket, &(struct iovec){packet->data, packet->size}, 1,
                        request->fds, request->fd_count);
    set_timer(s, r < 0 ? 0 : REPLY_TIMEOUT_NS);
}

/* A request waits only for workers that are busy. One that does not die holds up nobody's. */
static int on_dispatch(sd_event_source *source, void *userdata) {
    (void)source;
    UserWorkers *all = userdata;
    bool is_any_busy = false;
    for (const Slot *s = all->slots; s < all->slots + WORKERS_MAX; s++)
        is_any_busy |= s->request != NULL;
    for (UserRequest *request = TAILQ_FIRST(&all->queue), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        Slot *s = find_slot(all, request->uid) ?: take_slot(all, request->uid);
        if (s ? s->request != NULL : is_any_busy)
            continue;
        TAILQ_REMOVE(&all->queue, request, link);
        is_any_busy |= s && !s->is_killed;
        if (s && !s->is_killed)
            send_request(s, request);
        else
            request->done(request, (Cursor){0});
    }
    return 0;
}

void user_workers_submit(UserWorkers *all, UserRequest *request) {
    TAILQ_INSERT_TAIL(&all->queue, request, link);
    sd_event_source_set_enabled(all->dispatch, SD_EVENT_ONESHOT);
}

bool user_workers_have(const UserWorkers *all, uint32_t uid) {
    const Slot *s = find_slot(all, uid);
    return s && s->worker.pid && !s->is_killed;
}

/* The second number of statm is what is resident, and the third the part that files back. */
static uint64_t own_resident_bytes(pid_t pid) {
    char path[32], *numbers;
    snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    AUTO(buffer_done) Buffer text = {0};
    file_read(AT_FDCWD, path, KIB, &text);
    strtoull(buffer_string(&text), &numbers, 10);
    uint64_t resident = strtoull(numbers, &numbers, 10);
    return (resident - strtoull(numbers, NULL, 10)) * getpagesize();
}

UserWorkersUsage user_workers_usage(const UserWorkers *all) {
    UserWorkersUsage usage = {0};
    for (const Slot *s = all->slots; s < all->slots + WORKERS_MAX; s++) {
        if (s->worker.pid) {
            usage.count++;
            usage.running_cpu_ns += worker_cpu_ns(&s->worker);
            usage.resident_bytes += own_resident_bytes(s->worker.pid);
        }
    }
    usage.cpu_ns = all->stopped_cpu_ns + usage.running_cpu_ns;
    return usage;
}

int user_workers_new(sd_event *loop, UserWorkers **ret) {
    AUTO_FREE UserWorkers *all = calloc(1, sizeof *all);
    int r = all ? sd_event_add_defer(loop, &all->dispatch, on_dispatch, all) : -ENOMEM;
    if (r < 0)
        return r;
    all->loop = loop;
    TAILQ_INIT(&all->queue);
    *ret = TAKE(all);
    return 0;
}

void user_workers_free(UserWorkers *all) {
    if (!all)
        return;
    for (Slot *s = all->slots; s < all->slots + WORKERS_MAX; s++) {
        if (s->is_killed) {
            close_at(&s->worker.socket);
            s->worker.pid = 0;
        }
        if (s->all) {
            stop(s);
            fail(s);
        }
    }
    for (UserRequest *request; (request = TAILQ_FIRST(&all->queue));) {
        TAILQ_REMOVE(&all->queue, request, link);
        request->done(request, (Cursor){0});
    }
    sd_event_source_disable_unref(all->dispatch);
    free(all);
}
