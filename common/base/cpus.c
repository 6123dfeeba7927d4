#include "common/base/cpus.h"

#include <ctype.h>

#include "common/base/file.h"

static int take_cpu(const char **text, unsigned long *ret) {
    *text += strspn(*text, " \t");
    if (!isdigit((uint8_t)(*text)[0]))
        return -EINVAL;
    char *end;
    *ret = strtoul(*text, &end, 10);
    *text = end + strspn(end, " \t");
    return *ret < CPUS_MAX ? 0 : -ERANGE;
}

int cpus_parse(const char *text, CpuSet *ret) {
    CpuSet set = {0};
    while (*(text += strspn(text, ", \t\r\n"))) {
        unsigned long first = 0;
        int r = take_cpu(&text, &first);
        unsigned long last = first;
        if (r >= 0 && *text == '-') {
            text++;
            r = take_cpu(&text, &last);
        }
        if (r < 0)
            return r;
        if (last < first)
            return -EINVAL;
        for (; first <= last; first++)
            cpus_add(&set, first);
    }
    *ret = set;
    return 0;
}

int cpus_read(const char *list, CpuSet *ret) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/%s", list);
    AUTO(buffer_done) Buffer text = {0};
    int r = file_read(AT_FDCWD, path, 64 * KIB, &text);
    return r < 0 ? r : cpus_parse(buffer_string(&text), ret);
}
