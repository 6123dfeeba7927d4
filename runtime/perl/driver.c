/* Perl. Its frames are a chain of their own, which read.c takes at the sample. */
#include "runtime/driver.h"
#include "runtime/perl/layout.h"

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/perl/read.bpf.h"
};

/* Within a call from C, an eval calls the evaluator again, to have a place for longjmp. That one
 * goes on after the eval has ended. */
static const char *const passages[] = {
    "S_docatch", "Perl_pp_entereval", "Perl_pp_entertry", "Perl_pp_require", NULL,
};

static const RuntimeChain chain = {
    .evaluator = "Perl_runops_standard",
    .counts_runs = true,
    .passages = passages,
    .reenters = true,
};

static const RuntimeCommand commands[] = {
    {" perl ", "", " -I ", "wWtTXU"},
    {0},
};

const RuntimeDriver perl_driver = {
    .name = "Perl",
    .version = 1,
    .layout_size = sizeof(PerlLayout),
    .file_hints = {"perl"},
    .commands = commands,
    .reader = {reader, sizeof reader},
    .chain = &chain,
};
