#include "daemon/host/kallsyms.h"

#include "common/base/sorted.h"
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

/* With strtoull and strtok, a hundred thousand lines take longer than most imports. */
static uint64_t take_hex(char **text) {
    uint64_t value = 0;
    for (; (unsigned char)**text > ' '; ++*text)
        value = value << 4 | ((**text & 0xf) + 9 * (**text >> 6 & 1));
    return value;
}

static int add_line(Kallsyms *k, char *line) {
    Kallsym symbol = {.address = take_hex(&line)};
    if (line[0] != ' ' || !line[1] || line[2] != ' ')
        return 0;
    char *type = line + 1, *name = line + 3, *end = name + strcspn(name, " \t\r\n");
    char *module = *end == '\n' ? NULL : strchr(end, '[');
    *end = 0;
    if (module)
        module = strtok_r(module, "[]", &end);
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
    while (fgets_unlocked(line, sizeof line, text)) {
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
    size_t before = SORTED_COUNT_UP_TO(k->symbols, k->count, address, address);
    return before ? &k->symbols[before - 1] : NULL;
}
