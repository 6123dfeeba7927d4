#include "daemon/replay.h"

int replay_run(const ReplayOptions *options) {
    return log_errno(-ENOSYS, "Cannot replay %s", options->input);
}
