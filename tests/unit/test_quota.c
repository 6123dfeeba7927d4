/* One owner's binaries leave the others their CPU time, room and threads. */
#include "tests/unit/unit.h"

#include <semaphore.h>

#include "common/base/clock.h"
#include "common/base/jobs.h"
#include "daemon/index/quota.h"
#include "daemon/track/lookups.h"

enum {
    GREEDY = 1,
    MODEST = 2
};

static void owners_are_users_and_the_file_systems_of_root(void **state) {
    (void)state;
    assert_int_equal(owner_of(1000, 7), owner_of(1000, 8));
    assert_int_equal(owner_of(100000, 7), owner_of(100033, 7));
    assert_int_not_equal(owner_of(1000, 7), owner_of(1001, 7));
    assert_int_not_equal(owner_of(0, 7), owner_of(0, 8));
    assert_int_not_equal(owner_of(0, 7), owner_of(7, 7));
    assert_int_not_equal(owner_of(0, 0), 0);
}

static void all_workers_together_keep_to_what_is_granted(void **state) {
    (void)state;
    AUTO(quota_unref_at) Quota *q = NULL;
    assert_ok(quota_new(100, 0, &q));
    quota_grant_cpu(q, 1000000);
    uint64_t spent[MODEST + 1] = {0};
    for (int round = 0; round < 1000; round++) {
        quota_grant_cpu(q, 10);
        for (uint64_t owner = GREEDY; owner <= MODEST; owner++)
            for (; quota_has_cpu(q, owner); spent[owner] += 30)
                quota_spend_cpu(q, owner, 30);
    }
    assert_in_range(spent[GREEDY], 5000, 5130);
    assert_in_range(spent[MODEST], 5000, 5130);
    assert_true(quota_has_cpu(q, MODEST + 1));
}

static uint64_t take_all_room(Quota *q, uint64_t owner) {
    uint64_t taken = 0;
    while (quota_take_room(q, owner, 1))
        taken++;
    return taken;
}

static void an_owner_gets_half_of_the_room_that_is_left(void **state) {
    (void)state;
    AUTO(quota_unref_at) Quota *q = NULL;
    assert_ok(quota_new(0, 1000, &q));
    assert_int_equal(take_all_room(q, GREEDY), 500);
    assert_int_equal(take_all_room(q, MODEST), 250);
    quota_grant_cpu(q, 1);
    quota_return_room(q, GREEDY, 500);
    assert_int_equal(take_all_room(q, MODEST), 250);
}

static sem_t gate;
static unsigned finished[MODEST + 1], timed_out[MODEST + 1];

static void hang_if_greedy(Job *job) {
    if (job->owner == GREEDY)
        sem_wait(&gate);
}

static void count_outcome(Job *job, int result) {
    finished[job->owner] += result == 0;
    timed_out[job->owner] += result == -ETIMEDOUT;
}

static void keep(Job *job) {
    (void)job;
}

static int submit(JobPool *pool, uint64_t owner) {
    static Job jobs[256];
    static size_t used;
    jobs[used] = (Job){hang_if_greedy, count_outcome, keep, owner};
    return job_pool_submit(pool, &jobs[used++]);
}

static void jobs_that_hang_hold_only_their_owners_share(void **state) {
    (void)state;
    AUTO(sd_event_unrefp) sd_event *loop = NULL;
    JobPool *pool = NULL;
    sem_init(&gate, 0, 0);
    assert_ok(sd_event_new(&loop));
    JobPoolSettings settings = {"test", 4, NS_PER_MS, 2 * NS_PER_SEC, 40};
    assert_ok(job_pool_new(loop, &settings, &pool));
    unsigned accepted = 0;
    while (submit(pool, GREEDY) >= 0)
        accepted++;
    assert_in_range(accepted, 20, 22);

    assert_ok(submit(pool, MODEST));
    while (timed_out[GREEDY] < accepted)
        assert_ok(sd_event_run(loop, UINT64_MAX));
    assert_int_equal(submit(pool, GREEDY), -ENOBUFS);
    assert_ok(submit(pool, MODEST));
    while (finished[MODEST] + timed_out[MODEST] < 2)
        assert_ok(sd_event_run(loop, UINT64_MAX));
    assert_int_equal(finished[MODEST], 2);
    job_pool_free(pool);
    sem_post(&gate);
    sem_post(&gate);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owners_are_users_and_the_file_systems_of_root),
        cmocka_unit_test(all_workers_together_keep_to_what_is_granted),
        cmocka_unit_test(an_owner_gets_half_of_the_room_that_is_left),
        cmocka_unit_test(jobs_that_hang_hold_only_their_owners_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
