/* Asks /proc/PID/pagemap which pages a process has kept. That waits for the process's own locks, so
 * it is a job. */
#pragma once

#include "common/base/jobs.h"

/* An aligned run of pages. With pages of 4 KiB it is as large as a huge one. */
#define BLOCK_PAGES 512

typedef struct Residency {
    uint32_t pid;
    uint64_t block;                  /* its first page's number, over BLOCK_PAGES */
    uint64_t kept[BLOCK_PAGES / 64]; /* resident, anonymous, and mapped by no other process */
    bool is_huge;                    /* all are, and they are one huge page */
} Residency;

static inline bool residency_has(const Residency *r, size_t page) {
    return r->kept[page / 64] >> page % 64 & 1;
}

/* `blocks` is NULL if the job failed. */
typedef void ResidencyDone(void *userdata, const Residency *blocks, size_t count);

typedef struct ResidencyJob ResidencyJob;

/* Takes over `blocks`, in which those of one process are together, also on failure. A page counts
 * if it is there now and again after a moment, so that a buffer that happens to be in use does not.
 */
int residency_ask(JobPool *jobs, Residency *blocks, size_t count, ResidencyDone *done,
                  void *userdata, ResidencyJob **ret);

/* Only before `done`, which is then never called. */
void residency_cancel(ResidencyJob *job);
