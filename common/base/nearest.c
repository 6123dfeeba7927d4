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

#define FAR SIZE_MAX

/* By what comes before a suffix or an instance, too: "ngnix" is near "nginx.service". */
static size_t distance_to(const char *typed, const char *name) {
    char stems[2][sizeof((NearNames *)0)->items->text];
    for (int i = 0; i < 2; i++) {
        const char *text = i ? name : typed;
        snprintf(stems[i], sizeof stems[i], "%.*s", (int)strcspn(text, ".@*?["), text);
    }
    if (*stems[0] && *stems[1] && (strcasestr(name, stems[0]) || strcasestr(typed, stems[1])))
        return 0;
    Nearest whole = {.typed = typed}, stem = {.typed = stems[0]};
    return nearest_offer(&whole, name)      ? whole.distance
           : nearest_offer(&stem, stems[1]) ? stem.distance
                                            : FAR;
}

void near_names_offer(NearNames *n, const char *name) {
    struct NearName offered;
    snprintf(offered.text, sizeof offered.text, "%s", name);
    for (size_t i = 0; i < n->count; i++)
        if (strcmp(n->items[i].text, offered.text) == 0)
            return;
    offered.distance = distance_to(n->typed, offered.text);
    size_t place = n->count;
    n->count = MIN(n->count + 1, ARRAY_SIZE(n->items));
    for (; place > 0 && n->items[place - 1].distance > offered.distance; place--)
        if (place < n->count)
            n->items[place] = n->items[place - 1];
    if (place < n->count)
        n->items[place] = offered;
}

void near_names_describe(const NearNames *n, Buffer *out) {
    bool is_near = n->count && n->items[0].distance != FAR;
    for (size_t i = 0; i < n->count && (n->items[i].distance != FAR) == is_near; i++)
        buffer_printf(out, "%s%s",
                      i         ? ", "
                      : is_near ? " Near it: "
                                : " Among those there are: ",
                      n->items[i].text);
    buffer_puts(out, n->count ? "." : "");
}
