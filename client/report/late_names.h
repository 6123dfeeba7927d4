/* Names the functions that were recorded without a name, from the debug files that there are now.
 */
#pragma once

#include <pthread.h>

#include "client/report/debug_files.h"
#include "common/base/map.h"
#include "common/index/index.h"
#include "common/profile/snapshot.h"

/* Works when zeroed, for late_names_done. */
typedef struct LateNames {
    FunctionNamer namer; /* for a History */
    DebugPlaces places;
    pthread_mutex_t lock;
    Map by_build_id;
} LateNames;

/* Logs what is wrong with the options. With --recorded-names the namer names nothing. */
int late_names_init(LateNames *n, const Options *o);
void late_names_done(LateNames *n);

/* The function symbols of a binary's debug file. Fails as debug_files_search does. */
int debug_names_load(DebugPlaces *places, const char *path, const char *build_id, Index **ret,
                     Problem *problem);
