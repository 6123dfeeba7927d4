/* perfd-fleet: does perfctl's network work, so that perfctl links no network library. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "fleet/debuginfod.h"
#include "fleet/stores.h"

/* Each gets the arguments from its own name on, and logs its errors. */
static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} verbs[] = {
    {"debuginfod", fleet_debuginfod},
    {"clickhouse", fleet_push_to_clickhouse},
    {"pyroscope", fleet_push_to_pyroscope},
    {"query", fleet_query_clickhouse},
};

int main(int argc, char **argv) {
    /* Its messages reach a person who typed perfctl. */
    program_invocation_short_name = "perfctl";
    for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(verbs); i++) {
        if (text_equal(argv[1], verbs[i].name)) {
            int r = verbs[i].run(argc - 1, argv + 1);
            return r >= 0 ? EXIT_SUCCESS : r == ERROR_USAGE ? 2 : EXIT_FAILURE;
        }
    }
    return log_error(2, "perfctl starts this program itself. See perfctl(1).");
}
