#include "daemon/track/kallsyms.h"

#include "common/base/text.h"

#define NAMES_MAX (256 * MIB)

void kallsyms_done(Kallsyms *k) {
    free(k->symbols);
    buffer_done(&k->names);
    *k = (Kallsyms){0};
}

static uint32_t add_name(Kallsyms *k, const char *name) {
    uint32_t offset = k->names.size;
    buffer_append(&k->names, name, strlen(name) + 1);
    return offset;
}

/* Labels for the edges of a section share their address with a real function. */
static bool is_marker(const char *name) {
    return text_equal(name, "_text") || text_equal(name, "_stext") || text_after(name, "__pfx_") ||
           text_after(name, "__cfi_") || text_ends_with(name, "_text_start") || name[0] == '$';
}

static int add_line(Kallsyms *k, char *line) {
    char *rest = NULL, *address_text = strtok_r(line, " \t\r\n", &rest);
    const char *type = strtok_r(NULL, " \t\r\n", &rest), *name = strtok_r(NULL, " \t\r\n", &rest);
    const char *module = strtok_r(NULL, " \t\r\n[]", &rest);
    if (!address_text || !type || !name)
        return 0;
    Kallsym symbol = {.address = strtoull(address_text, NULL, 16)};
    if (!module && (text_equal(name, "_text") || (!k->text_start && text_equal(name, "_stext"))))
        k->text_start = symbol.address;
    if (!module && text_equal(name, "_etext"))
        k->text_end = symbol.address;
    if (!symbol.address || !strchr("tTwW" KALLSYMS_END, type[0]) || is_marker(name))
        return 0;

    const Kallsym *last = k->count ? &k->symbols[k->count - 1] : NULL;
    if (module)
        symbol.module = last && text_equal(kallsyms_text(k, last->module), module)
                            ? last->module
                            : add_name(k, module);
    symbol.name = type[0] == KALLSYMS_END[0] ? 0 : add_name(k, name);
    if (k->names.failed || ARRAY_RESERVE(k->symbols, k->capacity, k->count + 1) < 0)
        return -ENOMEM;
    k->symbols[k->count++] = symbol;
    return k->names.size > NAMES_MAX ? -EFBIG : 0;
}

static int compare_symbols(const void *left, const void *right) {
    const Kallsym *a = left, *b = right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return a->name < b->name ? -1 : a->name > b->name;
}

/* Of several names for an address, the first stays, as in the kernel's own backtraces. */
static void sort_symbols(Kallsyms *k) {
    /* The kernel's own symbols come sorted, and only those of modules need moving. */
    size_t sorted = 1;
    while (sorted < k->count && k->symbols[sorted - 1].address <= k->symbols[sorted].address)
        sorted++;
    for (size_t i = sorted; i < k->count; i++)
        while (sorted > 0 && k->symbols[sorted - 1].address > k->symbols[i].address)
            sorted--;
    if (sorted < k->count)
        qsort(k->symbols + sorted, k->count - sorted, sizeof *k->symbols, compare_symbols);

    size_t kept = 0;
    for (size_t i = 0; i < k->count; i++)
        if (!kept || k->symbols[kept - 1].address != k->symbols[i].address)
            k->symbols[kept++] = k->symbols[i];
    k->count = kept;
}

int kallsyms_read(FILE *text, Kallsyms *ret) {
    AUTO(kallsyms_done) Kallsyms k = {0};
    add_name(&k, "");
    char line[1024];
    while (fgets(line, sizeof line, text)) {
        int r = add_line(&k, line);
        if (r < 0)
            return r;
    }
    sort_symbols(&k);
    *ret = k;
    k = (Kallsyms){0};
    return 0;
}

const Kallsym *kallsyms_find(const Kallsyms *k, uint64_t address) {
    size_t low = 0, high = k->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (k->symbols[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &k->symbols[low - 1] : NULL;
}
