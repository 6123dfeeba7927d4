#include "daemon/store/summer.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/text.h"

#define HOUR_BYTES_MIN (256 * KIB) /* less is read as fast as its sums would be */
#define EXPECTED_SHARE 16          /* of their snapshots' size, that sums take */
#define REST_FACTOR 100 /* so that catching up on old history takes a hundredth of a core */
#define RETRY_NS NS_PER_DAY
#define NICE 19

static const WorkerLimits limits = {.memory_bytes = 512 * MIB, .time_ns = 10 * NS_PER_MIN};

static void stop(Summer *s) {
    if (s->worker.pid)
        close(s->output);
    worker_stop(&s->worker);
}

void summer_done(Summer *s) {
    stop(s);
    string_pool_done(&s->tried);
}

static void collect(Summer *s, Keeper *k) {
    WorkerReply reply;
    ssize_t size = recv(s->worker.socket, &reply, sizeof reply, MSG_DONTWAIT);
    uint64_t now_ns = clock_now_ns();
    if (size < 0 && errno == EAGAIN && now_ns < s->started_ns + worker_hang_ns(&limits))
        return;
    s->rests_until_ns = now_ns + REST_FACTOR * worker_cpu_ns(&s->worker);
    int r = size != sizeof reply || reply.error > 0 ? -EIO : reply.error;
    if (r >= 0)
        r = keeper_save_sums(k, s->hour, s->output);
    if (r < 0)
        log_info("The snapshots of %s get no sums, so long reports read them whole: %s", s->hour,
                 strerror(-r));
    stop(s);
}

/* Names start with their time, so an hour's files follow each other. */
static size_t find_hour_start(const Keeper *k, size_t end, uint64_t *ret_bytes) {
    const KeptFile *files = k->space.history.items;
    size_t start = end;
    *ret_bytes = 0;
    while (start > 0 &&
           keeper_share_hour(keeper_name(k, &files[start - 1]), keeper_name(k, &files[end - 1])))
        *ret_bytes += files[--start].bytes;
    return start;
}

static bool has_sums(const Keeper *k, const KeptFile *last) {
    const KeptFiles *sums = &k->space.sums;
    for (const KeptFile *f = sums->items; f < sums->items + sums->count; f++)
        if (keeper_share_hour(keeper_name(k, f), keeper_name(k, last)))
            return f->modified_wall_ns >= last->modified_wall_ns;
    return false;
}

static int start(Summer *s, const Keeper *k, const KeptFile *files, size_t count) {
    AUTO_CLOSE int output = memfd_create("perfd-sums", MFD_CLOEXEC);
    int r = output < 0 ? -errno : worker_start(&limits, &s->worker, NULL);
    if (r < 0)
        return r;
    setpriority(PRIO_PROCESS, s->worker.pid, NICE);
    s->output = take_fd(&output);
    s->started_ns = clock_now_ns();

    int fds[1 + SUMS_SNAPSHOTS_MAX] = {s->output};
    size_t opened = 1;
    for (size_t i = 0; i < MIN(count, SUMS_SNAPSHOTS_MAX); i++) {
        fds[opened] = file_open_regular(k->directory_fd, keeper_name(k, &files[i]));
        opened += fds[opened] >= 0;
    }
    WorkerRequest request = {WORKER_PROTOCOL_VERSION, WORKER_SUMS};
    r = worker_send(s->worker.socket, &(struct iovec){&request, sizeof request}, 1, fds, opened);
    while (--opened > 0)
        close(fds[opened]);
    if (r < 0)
        stop(s);
    return r;
}

/* The newest first. Returns whether there was an hour to sum. */
static bool start_next(Summer *s, const Keeper *k, const char *open_name) {
    const KeptFile *files = k->space.history.items;
    ShortText now = format_time_iso(k->space.now_wall_ns);
    char present[SUMS_HOUR_LENGTH + 1];
    snprintf(present, sizeof present, "%.4s%.2s%.5s", now.text, now.text + 5, now.text + 8);
    for (size_t end = k->space.history.count, first; end > 0; end = first) {
        uint64_t bytes;
        first = find_hour_start(k, end, &bytes);
        const char *name = keeper_name(k, &files[end - 1]);
        if (bytes < HOUR_BYTES_MIN || bytes / EXPECTED_SHARE > k->sums_room_bytes ||
            keeper_share_hour(name, present) || (open_name && keeper_share_hour(name, open_name)) ||
            has_sums(k, &files[end - 1]))
            continue;
        snprintf(s->hour, sizeof s->hour, "%s", path_basename(name));
        if (string_pool_intern(&s->tried, s->hour, strlen(s->hour), &(uint32_t){0}) <= 0)
            continue;
        int r = start(s, k, files + first, end - first);
        if (r < 0)
            log_debug("Cannot start to sum %s: %s", s->hour, strerror(-r));
        return true;
    }
    return false;
}

void summer_step(Summer *s, Keeper *k, const char *open_name, bool is_urgent) {
    if (s->worker.pid)
        collect(s, k);
    uint64_t now_ns = clock_now_ns();
    if (s->worker.pid || !k->is_listed ||
        (!is_urgent &&
         (now_ns < s->rests_until_ns || (s->is_idle && s->idle_listing == k->listing_count))))
        return;
    if (now_ns > s->tried_since_ns + RETRY_NS) {
        string_pool_done(&s->tried);
        s->tried_since_ns = now_ns;
    }
    s->is_idle = !start_next(s, k, open_name);
    s->idle_listing = k->listing_count;
}
