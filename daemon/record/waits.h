/* The waits of history. About once a second a look finds each thread's wait, which then stands for
 * the time up to the next look. A wait is stored as a span, however many looks have seen it. */
#pragma once

#include "common/profile/waits.h"
#include "common/query/selector.h"
#include "daemon/capture/captures.h"
#include "daemon/store/store.h"

typedef struct Waits Waits;

/* All of these outlive it. A reload may change `config` in place. */
typedef struct WaitsSettings {
    const Config *config;
    Looker *looker;
    KernelSymbols *kernel;
    Unwinder *unwinder;
    Store *store;
    void (*looked)(void *userdata); /* for other work of each second, which then needs no wake-up */
    void *userdata;
} WaitsSettings;

/* A kernel that cannot look at threads is no failure: see WaitsStats. */
int waits_new(sd_event *loop, const WaitsSettings *settings, Waits **ret);
void waits_free(Waits *w);

/* After a reload. */
void waits_configure(Waits *w);

/* Looks no more. The waits that it knows go on up to the last waits_store. */
void waits_stop(Waits *w);

/* Before each chunk ends. Gives the store the waits that are going on, up to now: with `all`, or
 * else the older ones only once a minute. */
void waits_store(Waits *w, uint64_t now_ns, bool all);

/* For captures. */
WaitSource waits_as_source(Waits *w);

/* How many of the selected threads are in a wait of this kind that began after `since_ns`. */
uint64_t waits_count(const Waits *w, WaitKind kind, Selector *selector, uint64_t since_ns);

typedef struct WaitsStats {
    const char *problem;  /* why there are no looks, or NULL */
    uint64_t interval_ns; /* between looks: longer than configured where they cost too much */
    uint64_t looks, stacks;
    uint64_t partial_looks; /* that took a random part of the new waits */
    uint64_t lost;          /* waits that there was no memory for */
    uint64_t threads;       /* in a wait at the last look */
    uint64_t cpu_ns;
} WaitsStats;

WaitsStats waits_stats(const Waits *w);
