/* The modules that BEAM lists for debuggers, each with its functions and lines. The format is that
 * of erts/emulator/beam/jit/beam_jit_metadata.cpp. */
#pragma once

#include "runtime/beam/queries.h"
#include "runtime/decoder.h"

/* Works when zeroed. */
typedef struct Modules {
    Buffer rows; /* sorted and apart */
    uint64_t looked_ns, searched_ns;
    Change changes[CHANGES_MAX];
    size_t change_count;
} Modules;

typedef struct Function {
    uint64_t start, end;
    uint64_t module, loaded_by_ns; /* see Place */
    char name[RUNTIME_NAME_MAX], file[RUNTIME_NAME_MAX];
    uint32_t first_line, line;
} Function;

void modules_done(Modules *all);

/* Takes in those that were loaded since the last batch. False if the list cannot be read. */
bool modules_update(Modules *all, const Target *t);

/* 0 for one that is not known. */
uint64_t modules_loaded_by_ns(const Modules *all, uint64_t identity);

bool modules_find_function(Modules *all, const Target *t, uint64_t address, Function *ret);
