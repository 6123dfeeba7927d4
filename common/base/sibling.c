#include "common/base/sibling.h"

#include <string.h>

#include "common/base/memory.h"

int sibling_find(const char *name, char path[static PATH_MAX]) {
    static const char *const places[] = {"", "../libexec/perfd/", "../sbin/"};
    char directory[PATH_MAX - 64] = "";
    if (readlink("/proc/self/exe", directory, sizeof directory - 1) < 0)
        return -errno;
    *strrchr(directory, '/') = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        snprintf(path, PATH_MAX, "%s/%s%s", directory, places[i], name);
        if (access(path, X_OK) == 0)
            return 0;
    }
    return -ENOENT;
}
