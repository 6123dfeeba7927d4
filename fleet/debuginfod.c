#include "fleet/debuginfod.h"

#include <elfutils/debuginfod.h>

#include "common/base/log.h"

DEFINE_AUTO(debuginfod_client, debuginfod_end)

static int announce_download(debuginfod_client *client, long received, long total) {
    (void)total;
    const char *url = debuginfod_get_url(client);
    if (url && received > 0 && !debuginfod_get_user_data(client) && isatty(STDERR_FILENO)) {
        log_info("Downloading %s", url);
        debuginfod_set_user_data(client, client);
    }
    return 0;
}

int fleet_debuginfod(int argc, char **argv) {
    if (argc != 2)
        return usage_error("debuginfod takes one build ID");
    AUTO(debuginfod_end_at) debuginfod_client *client = debuginfod_begin();
    if (!client)
        return log_errno(-ENOMEM, "Cannot start the debuginfod client");
    debuginfod_set_progressfn(client, announce_download);
    AUTO_FREE char *path = NULL;
    AUTO_CLOSE int fd = debuginfod_find_debuginfo(client, (const uint8_t *)argv[1], 0, &path);
    if (fd >= 0)
        puts(path);
    else if (fd != -ENOENT)
        return log_errno(fd, "Cannot get debug files from $DEBUGINFOD_URLS");
    return 0;
}
