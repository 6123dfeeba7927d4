#include "daemon/capture/residency.h"

#include <fcntl.h>

#include "common/base/clock.h"
#include "daemon/host/procfs.h"

#define SETTLE_NS (400 * NS_PER_MS)

/* The kernel's Documentation/admin-guide/mm/pagemap.rst has these. The page of zeros is not
 * exclusive. Frame numbers are 0 without CAP_SYS_ADMIN. */
#define PAGE_PRESENT (1ULL << 63)
#define PAGE_FILE_OR_SHARED (1ULL << 61)
#define PAGE_EXCLUSIVE (1ULL << 56)
#define PAGE_FRAME ((1ULL << 55) - 1)

struct ResidencyJob {
    Job job;
    Residency *blocks;
    size_t count;
    ResidencyDone *done;
    void *userdata;
};

/* False if the process has gone. */
static bool read_block(int fd, Residency *r) {
    uint64_t entries[BLOCK_PAGES];
    if (pread(fd, entries, sizeof entries, (off_t)(r->block * sizeof entries)) != sizeof entries)
        return false;
    uint64_t first = entries[0] & PAGE_FRAME;
    r->is_huge = first % BLOCK_PAGES == 0;
    for (size_t i = 0; i < BLOCK_PAGES; i++) {
        uint64_t flags = entries[i] & (PAGE_PRESENT | PAGE_FILE_OR_SHARED | PAGE_EXCLUSIVE);
        if (flags != (PAGE_PRESENT | PAGE_EXCLUSIVE))
            r->kept[i / 64] &= ~(1ULL << i % 64);
        r->is_huge &= residency_has(r, i) && (entries[i] & PAGE_FRAME) == first + i;
    }
    return true;
}

/* A process that exits between the two passes keeps what the first has found. */
static void read_blocks(ResidencyJob *j, bool is_first) {
    AUTO_CLOSE int fd = -1;
    for (Residency *r = j->blocks; r < j->blocks + j->count; r++) {
        if (r == j->blocks || r->pid != r[-1].pid) {
            close_at(&fd);
            fd = proc_open(proc_living_thread(r->pid), "pagemap", O_RDONLY);
        }
        if (is_first)
            memset(r->kept, 0xff, sizeof r->kept);
        if (!read_block(fd, r) && is_first)
            memset(r->kept, 0, sizeof r->kept);
        j->job.progress_ns = clock_now_ns();
    }
}

static void run(Job *job) {
    read_blocks((ResidencyJob *)job, true);
    nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS}, NULL);
    read_blocks((ResidencyJob *)job, false);
}

static void finish(Job *job, int result) {
    const ResidencyJob *j = (ResidencyJob *)job;
    if (j->done)
        j->done(j->userdata, result < 0 ? NULL : j->blocks, j->count);
}

static void release(Job *job) {
    free(((ResidencyJob *)job)->blocks);
    free(job);
}

int residency_ask(JobPool *jobs, Residency *blocks, size_t count, ResidencyDone *done,
                  void *userdata, ResidencyJob **ret) {
    AUTO_FREE Residency *owned = blocks;
    AUTO_FREE ResidencyJob *j = malloc(sizeof *j);
    if (!j)
        return -ENOMEM;
    *j = (ResidencyJob){
        {.run = run, .done = finish, .release = release}, owned, count, done, userdata};
    int r = job_pool_submit(jobs, &j->job);
    if (r < 0)
        return r;
    owned = NULL;
    *ret = TAKE(j);
    return 0;
}

void residency_cancel(ResidencyJob *job) {
    if (job)
        job->done = NULL;
}
