/* Finds the method that an address is in, by the runtime's own maps of its code. */
#pragma once

#include "runtime/decoder.h"

/* A method's body, or one of its exception handlers. */
typedef struct Code {
    uint64_t method; /* its MethodDesc; 0 for a stub */
    uint64_t start, end;
    uint64_t unwind_info;
    bool can_be_freed; /* a dynamic method's, or a collectible assembly's */
} Code;

/* False if the runtime does not own the address. */
bool dotnet_find_code(const Target *t, uint64_t address, Code *ret);

/* The rule at `pc`, from the code's unwind information, which has the format of Windows x64. */
UnwindRule dotnet_find_rule(const Target *t, const Code *code, uint64_t pc, bool pc_is_return);
