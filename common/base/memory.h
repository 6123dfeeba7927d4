/* Scope-bound ownership and growing arrays.
 *
 * Throughout the project a function returns a negative errno on failure, and sets its `ret`
 * arguments only on success. `x_new` pairs with `x_free`, which takes NULL. A struct that works
 * when zeroed has `x_done`, which leaves it zeroed. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Calls `function` with the variable's address when it leaves its scope. */
#define AUTO(function) __attribute__((cleanup(function)))
#define AUTO_FREE AUTO(free_at)
#define AUTO_CLOSE AUTO(close_at)
#define AUTO_FCLOSE AUTO(fclose_at)

/* Defines `function`_at, for AUTO on a pointer that `function` releases. */
#define DEFINE_AUTO(Type, function)                                                                \
    static inline void function##_at(__typeof__(Type) **pointer) {                                 \
        if (*pointer)                                                                              \
            function(*pointer);                                                                    \
    }

/* Moves a pointer out of an AUTO variable. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_at(void *pointer) {
    free(*(void **)pointer);
}

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
static inline void close_at(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

DEFINE_AUTO(FILE, fclose)

int array_grow(void *array, size_t *capacity, size_t needed, size_t item_size);

/* Makes room for `needed` items, doubling. New items are not initialised. 0 or -ENOMEM. */
#define ARRAY_RESERVE(array, capacity, needed)                                                     \
    ((needed) <= (capacity) ? 0 : array_grow(&(array), &(capacity), (needed), sizeof(*(array))))
