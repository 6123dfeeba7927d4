/* A native addon whose function `spin` works, and then calls its argument. It keeps no frame
 * pointer, and has other data in that register. */
#include <stddef.h>

typedef void *Handle;
typedef Handle Callback(Handle env, Handle info);

int napi_get_cb_info(Handle env, Handle info, size_t *count, Handle *arguments, Handle *receiver,
                     void **data);
int napi_create_int32(Handle env, int value, Handle *result);
int napi_call_function(Handle env, Handle receiver, Handle function, size_t count,
                       const Handle *arguments, Handle *result);
int napi_create_function(Handle env, const char *name, size_t length, Callback *callback,
                         void *data, Handle *result);
int napi_set_named_property(Handle env, Handle object, const char *name, Handle value);
Handle napi_register_module_v1(Handle env, Handle exports);

static __attribute__((noinline)) void work_in_addon(void) {
    for (int i = 0; i < 300000; i++) {
#ifdef __x86_64__
        __asm__ volatile("mov $12345, %%rbp" ::: "rbp");
#else
        __asm__ volatile("");
#endif
    }
}

static Handle spin(Handle env, Handle info) {
    size_t count = 1;
    Handle function, receiver, rounds, result;
    napi_get_cb_info(env, info, &count, &function, &receiver, NULL);
    work_in_addon();
    napi_create_int32(env, 30000, &rounds);
    napi_call_function(env, receiver, function, 1, &rounds, &result);
    return result;
}

Handle napi_register_module_v1(Handle env, Handle exports) {
    Handle function;
    napi_create_function(env, "spin", sizeof "spin" - 1, spin, NULL, &function);
    napi_set_named_property(env, exports, "spin", function);
    return exports;
}
