/* perfctl: asks perfd, reads snapshots, and prints. */
#include <locale.h>
#include <signal.h>

#include "client/cli/output.h"
#include "client/verbs/verbs.h"

static int run(Options *o) {
    if (o->help)
        options_print_help(verbs, o->verb);
    else if (o->version)
        puts("perfctl " PERFD_VERSION);
    else
        return o->verb->run(o);
    return 0;
}

int main(int argc, char **argv) {
    /* Output is UTF-8 whatever the user's locale. This gives its characters their widths. */
    setlocale(LC_CTYPE, "C.UTF-8");
    output_handle_signals();
    signal(SIGCHLD, SIG_DFL); /* if it is inherited as ignored, children leave no exit status */

    AUTO(options_done) Options options = {0};
    int r = options_parse(&options, verbs, argc, argv);
    if (options.quiet)
        progress_disable();
    if (r >= 0)
        r = run(&options);
    if (r >= 0)
        r = output_commit(&(Output){.stream = stdout, .name = "standard output"});
    return r >= 0 ? EXIT_SUCCESS : r == ERROR_USAGE ? 2 : EXIT_FAILURE;
}
