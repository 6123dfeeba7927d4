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
    return *ret < CPU_SETSIZE ? 0 : -ERANGE;
}

int cpus_parse(const char *text, cpu_set_t *ret) {
    cpu_set_t set;
    CPU_ZERO(&set);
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
            CPU_SET(first, &set);
    }
    *ret = set;
    return 0;
}

int cpus_read(const char *list, cpu_set_t *ret) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/%s", list);
    AUTO(buffer_done) Buffer text = {0};
    int r = file_read(AT_FDCWD, path, 64 * KIB, &text);
    return r < 0 ? r : cpus_parse(buffer_string(&text), ret);
}
