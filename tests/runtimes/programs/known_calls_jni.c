/* KnownCalls.inC, which calls back into Java. JNI's types are spelled out, so that it builds and is
 * linted without a JDK's headers. */
#include <stdint.h>

enum {
    GET_STATIC_METHOD_ID = 113,
    CALL_STATIC_LONG_METHOD = 135,
};

typedef void (*const *Env)(void);
typedef void *GetMethod(Env *env, void *class, const char *name, const char *signature);
typedef int64_t CallMethod(Env *env, void *class, void *method, ...);

int64_t Java_KnownCalls_inC(Env *env, void *class, int64_t n);

int64_t Java_KnownCalls_inC(Env *env, void *class, int64_t n) {
    static void *upcall;
    if (!upcall)
        upcall = ((GetMethod *)(*env)[GET_STATIC_METHOD_ID])(env, class, "upcall", "(J)J");
    return ((CallMethod *)(*env)[CALL_STATIC_LONG_METHOD])(env, class, upcall, n) + 1;
}
