/* Puts the sampling program and every driver's reader before this kernel's verifier, and prints the
 * names of the readers that it takes. perfd itself loads a reader only on meeting its runtime. */
#include "daemon/source/bpf/program.h"
#include "runtime/driver.h"

#define NAME_OF(name) #name,
static const char *const names[RUNTIME_COUNT] = {RUNTIME_TABLE(NAME_OF)};

int main(void) {
    StackProgram *program;
    Problem problem;
    if (stack_program_load(&program, &problem) < 0) {
        fprintf(stderr, "%s\n", problem.text);
        return EXIT_FAILURE;
    }
    int status = EXIT_SUCCESS;
    for (RuntimeId id = 0; id < RUNTIME_COUNT; id++) {
        Cursor reader = runtime_drivers[id]->reader;
        if (!reader.size)
            continue;
        if (stack_program_start_reading(program, 1, &(ReaderProcess){.runtime = id}, reader) < 0) {
            fprintf(stderr, "The kernel refused the reader of %s\n", names[id]);
            status = EXIT_FAILURE;
        } else {
            puts(names[id]);
        }
    }
    stack_program_free(program);
    return status;
}
