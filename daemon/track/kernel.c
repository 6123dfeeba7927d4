#include "daemon/track/kernel.h"

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "daemon/host/kallsyms.h"
#include "daemon/host/kernel_files.h"

/* No record tells of a module, nor, outside the watched cgroup, of a BPF program. So the lists are
 * read again, at these intervals, for a sample in a listed extent or in none. */
#define KNOWN_EXTENT_TRUST_NS (5 * NS_PER_SEC)
#define UNKNOWN_CODE_TRUST_NS NS_PER_SEC
#define EXTENTS_MAX 16384
#define LAST_SYMBOL_BYTES (64 * KIB)

typedef struct Extents {
    KernelExtent *items;
    size_t count, capacity;
} Extents;

struct KernelSymbols {
    const Lookups *lookups;
    Kallsyms table;
    Extents extents;
    uint64_t mapped_start, mapped_end; /* the kernel's text, according to a recording */
    uint64_t modules_hash, checked_ns;
    uint32_t version;
    Backoff backoff; /* until there is a table */
    bool has_table, reading;
};

typedef struct KernelJob {
    Job job;
    KernelSymbols *kernel;
    Host *host;
    bool has_table, read_table;
    uint64_t modules_hash;
    Kallsyms table;
    Extents extents;
} KernelJob;

static void add_extent(void *userdata, const KernelExtent *extent) {
    Extents *e = userdata;
    if (e->count < EXTENTS_MAX && ARRAY_RESERVE(e->items, e->capacity, e->count + 1) >= 0)
        e->items[e->count++] = *extent;
}

static void read_run(Job *job) {
    KernelJob *j = (KernelJob *)job;
    if (j->host->read_kernel_extents)
        j->host->read_kernel_extents(j->host, add_extent, &j->extents);
    uint64_t hash = 0;
    for (size_t i = 0; i < j->extents.count; i++) {
        const KernelExtent *e = &j->extents.items[i];
        if (e->is_module)
            hash += hash_pair(e->start, hash_bytes(e->name, strlen(e->name)));
    }
    if (j->has_table && hash == j->modules_hash)
        return;
    j->modules_hash = hash;
    AUTO_CLOSE int fd = j->host->open_kernel_symbols(j->host);
    AUTO_FCLOSE FILE *text = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (!text)
        return;
    take_fd(&fd);
    j->read_table = kallsyms_read(text, &j->table) >= 0;
}

static bool extents_equal(const Extents *a, const Extents *b) {
    return a->count == b->count &&
           (!a->count || memcmp(a->items, b->items, a->count * sizeof *a->items) == 0);
}

static void read_done(Job *job, int result) {
    KernelJob *j = (KernelJob *)job;
    KernelSymbols *k = j->kernel;
    k->reading = false;
    k->checked_ns = clock_now_ns();
    if (result >= 0 && j->read_table) {
        kallsyms_done(&k->table);
        k->table = j->table;
        j->table = (Kallsyms){0};
        k->modules_hash = j->modules_hash;
        k->has_table = true;
        k->version++;
    }
    if (!k->has_table)
        backoff_fail(&k->backoff);
    if (result >= 0 && j->host->read_kernel_extents && !extents_equal(&k->extents, &j->extents)) {
        free(k->extents.items);
        k->extents = j->extents;
        j->extents = (Extents){0};
        k->version++;
    }
    lookups_answered(k->lookups, result);
}

static void read_release(Job *job) {
    KernelJob *j = (KernelJob *)job;
    kallsyms_done(&j->table);
    free(j->extents.items);
    free(j);
}

static void ask_host(KernelSymbols *k) {
    KernelJob *j = k->lookups->host->open_kernel_symbols ? malloc(sizeof *j) : NULL;
    if (!j)
        return;
    *j = (KernelJob){
        .job = {.run = read_run, .done = read_done, .release = read_release},
        .kernel = k,
        .host = k->lookups->host,
        .has_table = k->table.names.size > 0,
        .modules_hash = k->modules_hash,
    };
    k->reading = job_pool_submit(k->lookups->pool, &j->job) >= 0;
    if (k->reading)
        job_pool_hurry(k->lookups->pool, &j->job);
    else
        free(j);
}

int kernel_symbols_new(const Lookups *lookups, KernelSymbols **ret) {
    KernelSymbols *k = calloc(1, sizeof *k);
    if (!k)
        return -ENOMEM;
    k->lookups = lookups;
    *ret = k;
    return 0;
}

void kernel_symbols_free(KernelSymbols *k) {
    if (!k)
        return;
    kallsyms_done(&k->table);
    free(k->extents.items);
    free(k);
}

void kernel_symbols_add_mapping(KernelSymbols *k, const PerfMmap *mmap) {
    k->version++;
    if (text_after(mmap->path, "[kernel")) {
        /* Old recordings map it from 0, and give its true address as the offset. */
        k->mapped_end = mmap->start + MIN(mmap->size, UINT64_MAX - mmap->start);
        bool offset_is_address = mmap->offset > mmap->start && mmap->offset < k->mapped_end;
        k->mapped_start = offset_is_address ? mmap->offset : mmap->start;
        return;
    }
    KernelExtent extent = {.start = mmap->start, .size = mmap->size, .is_module = true};
    kernel_module_name(mmap->path, extent.name, sizeof extent.name);
    add_extent(&k->extents, &extent);
}

void kernel_symbols_add_record(KernelSymbols *k, const PerfRecord *record) {
    Extents *e = &k->extents;
    for (size_t i = e->count; i-- > 0;)
        if (e->items[i].start == record->ksymbol.address)
            e->items[i] = e->items[--e->count];
    k->version++;
    if (record->ksymbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)
        return;
    KernelExtent extent = {.start = record->ksymbol.address, .size = record->ksymbol.size};
    snprintf(extent.name, sizeof extent.name, "%s", record->ksymbol.name);
    add_extent(e, &extent);
}

static bool is_core_text(const KernelSymbols *k, uint64_t address) {
    return address >= k->table.text_start && address < k->table.text_end;
}

/* A module's size includes its data, which may lie elsewhere, so extents overlap. The one that
 * starts last is the right one. */
static const KernelExtent *find_extent(const KernelSymbols *k, uint64_t address) {
    const KernelExtent *best = NULL;
    for (size_t i = 0; i < k->extents.count && !is_core_text(k, address); i++) {
        const KernelExtent *e = &k->extents.items[i];
        if (address - e->start < e->size && (!best || e->start > best->start))
            best = e;
    }
    return best;
}

bool kernel_symbols_prepare(KernelSymbols *k, uint64_t time_ns) {
    /* A recording would give the same answer again. */
    if (!k->has_table && !k->reading &&
        (k->lookups->host->is_live ? backoff_is_over(&k->backoff, time_ns) : !k->backoff.failures))
        ask_host(k);
    return k->has_table || !k->reading;
}

bool kernel_symbols_are_ready(KernelSymbols *k, const uint64_t *addresses, size_t count,
                              uint64_t time_ns) {
    if (count > 0 && !kernel_symbols_prepare(k, time_ns))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (is_core_text(k, addresses[i]))
            continue;
        if (!k->reading && k->table.text_end && k->lookups->host->read_kernel_extents &&
            time_ns > k->checked_ns + UNKNOWN_CODE_TRUST_NS &&
            (time_ns > k->checked_ns + KNOWN_EXTENT_TRUST_NS || !find_extent(k, addresses[i])))
            ask_host(k);
        if (k->reading)
            return false;
    }
    return true;
}

static void place(KernelSymbol *ret, const char *object, uint64_t base, uint64_t address) {
    snprintf(ret->object, sizeof ret->object, "[%s]", object);
    ret->start = ret->offset = address - base;
}

static bool holds(const KernelSymbols *k, const Kallsym *symbol, uint64_t address) {
    if (symbol->module || k->table.text_end)
        return !symbol->module && is_core_text(k, address);
    bool is_last = symbol == &k->table.symbols[k->table.count - 1] || symbol[1].module;
    return !is_last || address - symbol->address < LAST_SYMBOL_BYTES;
}

void kernel_symbols_find(const KernelSymbols *k, uint64_t address, KernelSymbol *ret) {
    *ret = (KernelSymbol){.name = ""};
    const Kallsym *symbol = kallsyms_find(&k->table, address);
    if (symbol && !symbol->name)
        symbol = NULL;
    const KernelExtent *extent = find_extent(k, address);
    if (extent && !extent->is_module) {
        place(ret, text_after(extent->name, "bpf_") ? "bpf" : "kernel", extent->start, address);
        ret->name = extent->name;
        ret->start = 0;
        return;
    }

    uint64_t base = k->table.text_start ? k->table.text_start : k->mapped_start;
    if (extent) {
        base = extent->start;
        place(ret, extent->name, base, address);
        if (symbol && (symbol->address < base ||
                       !text_equal(kallsyms_text(&k->table, symbol->module), extent->name)))
            symbol = NULL;
    } else {
        if (symbol && !holds(k, symbol, address))
            symbol = NULL;
        /* The distance to code outside the text would give away where the kernel is. */
        bool is_inside = base && address >= base && (symbol || address < k->mapped_end);
        if (!is_inside)
            base = symbol ? symbol->address : address;
        place(ret, "kernel", base, address);
        Host *host = k->lookups->host;
        ret->build_id = host->find_build_id ? host->find_build_id(host, "[kernel.kallsyms]") : NULL;
    }
    if (symbol) {
        ret->name = kallsyms_text(&k->table, symbol->name);
        ret->start = symbol->address - MIN(base, symbol->address);
    }
}

uint32_t kernel_symbols_version(const KernelSymbols *k) {
    return k->version;
}
