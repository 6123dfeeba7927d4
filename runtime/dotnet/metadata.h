/* Names from the ECMA-335 metadata of an assembly, as it lies in a process's memory. */
#pragma once

#include "runtime/decoder.h"

typedef struct Image {
    uint64_t base;
    bool is_mapped; /* by its sections; otherwise it is a copy of the file */
} Image;

/* Appends "Namespace.Outer+Inner.Method", and the module's file name. False unless the method is
 * one of that type's. */
bool dotnet_name_method(const Target *t, Image image, uint32_t type_row, uint32_t method_row,
                        Buffer *name, Buffer *file);

/* Appends a string that is ended by NUL, cut at RUNTIME_NAME_MAX. Returns its length. */
size_t dotnet_append_string(const Target *t, uint64_t address, Buffer *out);
