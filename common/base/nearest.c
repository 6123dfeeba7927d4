#include "common/base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "common/base/memory.h"

#define LENGTH_MAX 128

/* Levenshtein's. */
static size_t edit_distance(const char *a, const char *b) {
    size_t row[LENGTH_MAX + 1], length = strnlen(b, LENGTH_MAX);
    for (size_t j = 0; j <= LENGTH_MAX; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (tolower((uint8_t)*a) != tolower((uint8_t)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

int nearest_offer(Nearest *n, const char *name) {
    size_t distance = edit_distance(n->typed, name), length = strlen(n->typed);
    bool is_close =
        distance <= 1 + MAX(length, 3) / 3 || (length > 3 && strcasestr(name, n->typed));
    if (!is_close || (n->best && distance >= n->distance))
        return 0;
    n->best = name;
    n->distance = distance;
    return 1;
}
