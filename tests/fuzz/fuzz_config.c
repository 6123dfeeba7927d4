/* Reads the input as perfd.conf. */
#include <stdio.h>
#include <sys/mman.h>

#include "common/base/file.h"
#include "daemon/config/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_CLOSE int fd = memfd_create("config", MFD_CLOEXEC);
    if (file_write_all(fd, data, size) < 0)
        return 0;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    AUTO(config_done) Config config = {0};
    Problem problem = {0};
    int r = config_load(&(ConfigSource){.path = path, .cpu_count = 2}, &config, &problem);
    if (r < 0 ? !strstr(problem.text, path) : !config.frequency_hz || !config.labels)
        abort();
    return 0;
}
