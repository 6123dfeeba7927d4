/* Finds the method that an address is in, by the runtime's own maps of its code. */
#pragma once

#include "runtime/decoder.h"

/* A method's body, or one of its exception handlers. */
typedef struct Code {
    uint64_t method; /* its MethodDesc; 0 for a stub */
    uint64_t start, end;
    uint64_t unwind_info;
    uint64_t entry;      /* of the method's body */
    uint64_t debug_info; /* of jitted code; or 0 */
    struct {
        uint64_t base, header; /* of the image; or 0 */
        uint32_t row;          /* the body's, among its functions */
    } ready_to_run;
    bool can_be_freed; /* a dynamic method's, or a collectible assembly's */
} Code;

/* False if the runtime does not own the address. */
bool dotnet_find_code(const Target *t, uint64_t address, Code *ret);

/* It is not among the code that the runtime owns. */
bool dotnet_is_in_write_barrier(const Target *t, uint64_t address);

/* A stretch of a method's IL, by offsets. */
typedef struct IlRange {
    uint32_t start, end;
} IlRange;

/* What the instruction at `address` was compiled from. All of it, if that is not known. */
IlRange dotnet_find_il(const Target *t, const Code *code, uint64_t address);

/* The rule at `pc`, from the code's unwind information, which has the format of Windows x64. */
UnwindRule dotnet_find_rule(const Target *t, const Code *code, uint64_t pc, bool pc_is_return);
