/* The runtimes that perfd has a driver for. Each is a folder here, which defines NAME_driver for
 * perfd and NAME_decoder for the worker. Indexes store a row's number, so add at the end. */
#pragma once

#define RUNTIME_TABLE(ROW)                                                                         \
    ROW(generic)                                                                                   \
    ROW(go)                                                                                        \
    ROW(python)                                                                                    \
    ROW(dotnet)                                                                                    \
    ROW(ruby)                                                                                      \
    ROW(php)                                                                                       \
    ROW(perl)                                                                                      \
    ROW(hotspot)                                                                                   \
    ROW(v8)                                                                                        \
    ROW(beam)                                                                                      \
    ROW(unread)                                                                                    \
    /* the end */

#define RUNTIME_ID_OF(name) RUNTIME_##name,
typedef enum RuntimeId {
    RUNTIME_TABLE(RUNTIME_ID_OF) RUNTIME_COUNT
} RuntimeId;

/* It claims no binary. It gets the frames that no other driver and no unwind rule covers. */
#define RUNTIME_FALLBACK RUNTIME_generic
