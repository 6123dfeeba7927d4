#include "common/perf/info.h"

#include "common/base/clock.h"
#include "common/base/sorted.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/perf/facts.h"
#include "common/perf/tracing.h"

typedef struct Learning {
    PerfInfo *info;
    PerfEvents *events;
    uint32_t type;
    size_t row;
} Learning;

void perf_info_done(PerfInfo *info) {
    for (size_t i = 0; i < info->file_count; i++) {
        PerfFile *file = info->files[i];
        for (size_t k = 0; k < file->symbol_count; k++)
            free(file->symbols[k].name);
        free(file->symbols);
        free(file->path);
        free(file);
    }
    free(info->files);
    map_done(&info->files_by_dso);
    string_pool_done(&info->paths);
    buffer_done(&info->tracing_data);
    buffer_done(&info->kallsyms);
    *info = (PerfInfo){0};
}

PerfFile *perf_info_file(PerfInfo *info, const char *path) {
    uint32_t id;

    if (text_after(path, PERF_KERNEL_PATH))
        path = PERF_KERNEL_PATH;
    if (ARRAY_RESERVE(info->files, info->file_capacity, info->file_count + 1) < 0 ||
        string_pool_intern(&info->paths, path, strlen(path), &id) < 0)
        return NULL;
    if (id != info->file_count)
        return id < info->file_count ? info->files[id] : NULL;

    AUTO_FREE PerfFile *file = calloc(1, sizeof(*file));
    if (!file || !(file->path = strdup(path)))
        return NULL;
    return info->files[info->file_count++] = TAKE(file);
}

static void copy_text(char *out, size_t size, const FieldValue *text) {
    snprintf(out, size, "%.*s", (int)MIN(text->size, size), text->size ? (char *)text->data : "");
}

static PerfFile *file_of(PerfInfo *info, const PerfFacts *facts) {
    char path[PATH_MAX];
    copy_text(path, sizeof(path), &facts->of[FACT_PATH]);
    return perf_info_file(info, path);
}

static int compare_symbols(const void *a, const void *b) {
    const PerfSymbol *x = a, *y = b;
    return x->address != y->address ? (x->address > y->address ? 1 : -1) : strcmp(y->name, x->name);
}

const PerfSymbol *perf_file_find_symbol(PerfFile *file, uint64_t address) {
    if (!file->is_sorted && file->symbol_count > 0)
        qsort(file->symbols, file->symbol_count, sizeof(*file->symbols), compare_symbols);
    file->is_sorted = true;
    size_t before = SORTED_COUNT_UP_TO(file->symbols, file->symbol_count, address, address);
    const PerfSymbol *symbol = before ? &file->symbols[before - 1] : NULL;
    return symbol && address - symbol->address < symbol->size ? symbol : NULL;
}

static int add_symbol(PerfFile *file, const PerfFacts *facts) {
    const FieldValue *text = &facts->of[FACT_NAME];

    if (ARRAY_RESERVE(file->symbols, file->symbol_capacity, file->symbol_count + 1) < 0)
        return -ENOMEM;
    char *name = strndup(text->size ? (const char *)text->data : "", text->size);
    if (!name)
        return -ENOMEM;
    file->symbols[file->symbol_count++] = (PerfSymbol){
        .address = facts->of[FACT_ADDRESS].number,
        .size = facts->of[FACT_SIZE].number,
        .name = name,
    };
    file->is_sorted = false;
    return 0;
}

static void describe_file(PerfFile *file, const PerfFacts *facts) {
    file->kind = facts->of[FACT_KIND].number;
    file->base_address = facts->of[FACT_BASE_ADDRESS].number;
    file->base_offset = facts->of[FACT_BASE_OFFSET].number;
    /* Protobuf leaves out an offset of 0, but not the message around it. */
    file->has_base_offset = (facts->of[FACT_BASE_OFFSET].node || facts->of[FACT_DATA].node) &&
                            file->base_offset != UINT64_MAX;
}

static int learn_file(void *userdata, PerfFact what, const PerfFacts *facts) {
    if (what == FACT_NONE)
        return 0;
    PerfFile *file = file_of(((Learning *)userdata)->info, facts);
    if (!file)
        return -ENOMEM;
    if (what == FACT_SYMBOL)
        return add_symbol(file, facts);
    describe_file(file, facts);
    return 0;
}

static int learn_dso(void *userdata, PerfFact what, const PerfFacts *facts) {
    Learning *l = userdata;
    uint64_t id = facts->of[FACT_ID].number;
    PerfFile *file;

    (void)what;
    if (l->type == RECORD_SYMBOL) {
        file = map_get(&l->info->files_by_dso, id);
        return file ? add_symbol(file, facts) : 0;
    }
    if (!(file = file_of(l->info, facts)))
        return -ENOMEM;
    describe_file(file, facts);
    return map_put(&l->info->files_by_dso, id, file);
}

/* Older writers pad a short ID with zeros, and do not say how long it was. */
static size_t build_id_size(const PerfFacts *facts) {
    static const uint8_t zeros[sizeof(uint32_t)];
    size_t size = PERF_BUILD_ID_MAX;

    if (facts->of[FACT_MISC].number & PERF_MISC_BUILD_ID_SIZE)
        return MIN(facts->of[FACT_SIZE].number, size);
    while (size > 0 &&
           !memcmp(facts->of[FACT_DATA].data + size - sizeof(zeros), zeros, sizeof(zeros)))
        size -= sizeof(zeros);
    return size;
}

static int learn_build_id(void *userdata, PerfFact what, const PerfFacts *facts) {
    PerfInfo *info = ((Learning *)userdata)->info;
    unsigned mode = facts->of[FACT_MISC].number & PERF_RECORD_MISC_CPUMODE_MASK;

    (void)what;
    if (!facts->of[FACT_DATA].node || mode == PERF_RECORD_MISC_GUEST_KERNEL ||
        mode == PERF_RECORD_MISC_GUEST_USER)
        return 0;
    PerfFile *file = file_of(info, facts);
    /* perf lists the kernel under the path of its image, if it found one. */
    if (file && mode == PERF_RECORD_MISC_KERNEL && strstr(path_basename(file->path), "vmlinux"))
        file = perf_info_file(info, PERF_KERNEL_PATH);
    if (!file)
        return -ENOMEM;
    if (!file->build_id[0])
        text_hex(file->build_id, facts->of[FACT_DATA].data, build_id_size(facts));
    return 0;
}

static int learn_event_desc(void *userdata, PerfFact what, const PerfFacts *facts) {
    Learning *l = userdata;
    Cursor ids = cursor_make(facts->of[FACT_DATA].data, facts->of[FACT_DATA].size);
    PerfEvent *event = map_get(&l->events->by_id, cursor_u64(&ids));

    if (!event && l->row < l->events->count)
        event = l->events->items[l->row];
    if (event && what == FACT_ROW && facts->of[FACT_NAME].size > 0)
        copy_text(event->name, sizeof(event->name), &facts->of[FACT_NAME]);
    l->row++;
    return 0;
}

/* An old list, which names an event by its config alone. */
static int learn_event_type(void *userdata, PerfFact what, const PerfFacts *facts) {
    Learning *l = userdata;

    if (what == FACT_NONE && l->type != RECORD_EVENT_TYPE)
        return 0;
    for (size_t i = 0; i < l->events->count; i++) {
        PerfEvent *event = l->events->items[i];
        if (!event->name[0] && event->attr.config == facts->of[FACT_ID].number) {
            copy_text(event->name, sizeof(event->name), &facts->of[FACT_NAME]);
            break;
        }
    }
    return 0;
}

static int learn_event_update(void *userdata, PerfFact what, const PerfFacts *facts) {
    enum {
        UPDATE_NAME = 2
    };
    PerfEvent *event = map_get(&((Learning *)userdata)->events->by_id, facts->of[FACT_ID].number);

    (void)what;
    if (event && facts->of[FACT_KIND].number == UPDATE_NAME)
        copy_text(event->name, sizeof(event->name), &facts->of[FACT_NAME]);
    return 0;
}

/* Lines of "name,type,config". */
static void name_from_meta_info(PerfEvents *events, const char *lines) {
    for (size_t i = 0; i < events->count; i++) {
        PerfEvent *event = events->items[i];
        char suffix[48];
        int length = snprintf(suffix, sizeof(suffix), ",%u,%llu", event->attr.type,
                              (unsigned long long)event->attr.config);

        for (const char *line = lines, *end; *line && !event->name[0]; line = end + !!*end) {
            end = strchrnul(line, '\n');
            if (end - line > length && memcmp(end - length, suffix, length) == 0)
                snprintf(event->name, sizeof(event->name), "%.*s", (int)(end - line) - length,
                         line);
        }
    }
}

static int learn_meta_info(void *userdata, PerfFact what, const PerfFacts *facts) {
    Learning *l = userdata;
    const char *key = (const char *)facts->of[FACT_NAME].data;
    const char *value = (const char *)facts->of[FACT_TEXT].data;
    uint64_t seconds;

    if (what != FACT_ROW)
        return 0;
    if (text_equal(key, "event_type_info"))
        name_from_meta_info(l->events, value);
    else if (text_equal(key, "timestamp") && parse_uint(value, UINT32_MAX, &seconds) >= 0)
        l->info->end_wall_ns = seconds * NS_PER_SEC;
    return 0;
}

static int replace(Buffer *b, const void *data, size_t size) {
    buffer_clear(b);
    buffer_append(b, data, size);
    return b->failed ? -ENOMEM : 0;
}

static int learn_tracing_data(void *userdata, PerfFact what, const PerfFacts *facts) {
    const FieldValue *data = &facts->of[FACT_DATA];
    (void)what;
    return replace(&((Learning *)userdata)->info->tracing_data, data->data, data->size);
}

static int learn_kallsyms(void *userdata, PerfFact what, const PerfFacts *facts) {
    const FieldValue *text = &facts->of[FACT_TEXT];
    (void)what;
    return replace(&((Learning *)userdata)->info->kallsyms, text->data, text->size);
}

static int learn_machine(void *userdata, PerfFact what, const PerfFacts *facts) {
    Learning *l = userdata;
    PerfInfo *info = l->info;
    const FieldValue *text = &facts->of[FACT_TEXT];

    (void)what;
    if (l->type == SECTION_HOSTNAME)
        copy_text(info->host, sizeof(info->host), text);
    else if (l->type == SECTION_OSRELEASE)
        copy_text(info->release, sizeof(info->release), text);
    else if (l->type == SECTION_ARCH)
        copy_text(info->machine, sizeof(info->machine), text);
    else if (l->type == SECTION_VERSION)
        info->chains_point_at_calls |= !!text_after((const char *)text->data, PERF_VERSION_PERFD);
    else if (l->type == SECTION_NRCPUS)
        info->cpu_count = facts->of[FACT_SIZE].number;
    else if (l->type == SECTION_SAMPLE_TIME) {
        info->first_sample_ns = facts->of[FACT_START_TIME].number;
        info->last_sample_ns = facts->of[FACT_TIME].number;
    } else if (l->type == SECTION_CLOCK_DATA) {
        info->wall_ns = facts->of[FACT_WALL_TIME].number;
        info->clock_ns = facts->of[FACT_TIME].number;
    }
    return 0;
}

static int add_section(PerfInfo *info, PerfEvents *events, uint64_t type, const PerfLayout *layout,
                       Cursor bytes) {
    static PerfFactsFound *const learners[SECTION_LIMIT] = {
        [SECTION_TRACING_DATA] = learn_tracing_data,
        [SECTION_BUILD_ID] = learn_build_id,
        [SECTION_HOSTNAME] = learn_machine,
        [SECTION_OSRELEASE] = learn_machine,
        [SECTION_VERSION] = learn_machine,
        [SECTION_ARCH] = learn_machine,
        [SECTION_NRCPUS] = learn_machine,
        [SECTION_EVENT_DESC] = learn_event_desc,
        [SECTION_SAMPLE_TIME] = learn_machine,
        [SECTION_CLOCK_DATA] = learn_machine,
        [SECTION_FILE] = learn_file,
        [SECTION_META_INFO] = learn_meta_info,
        [SECTION_FILE2] = learn_file,
        [SECTION_EVENT_TYPES] = learn_event_type,
    };
    Learning l = {.info = info, .events = events, .type = type};

    if (layout == &perf_opaque_layout || !learners[type])
        return 0;
    return perf_facts_read(layout->fields, bytes, 0, learners[type], &l);
}

int perf_info_add_header(PerfInfo *info, PerfEvents *events, const PerfHeader *header) {
    bool has[SECTION_LIMIT] = {0};

    for (size_t i = 0; i < header->section_count; i++) {
        const PerfSection *s = &header->sections[i];
        int r = add_section(info, events, s->type, s->layout, s->bytes);
        if (r < 0)
            return r;
        has[s->type] = true;
    }
    /* Its first versions have no section of their own, but unlike perf they name no host. */
    info->is_simpleperf =
        has[SECTION_FILE] || has[SECTION_META_INFO] ||
        (has[SECTION_OSRELEASE] && !has[SECTION_HOSTNAME] && !has[SECTION_VERSION]);
    info->chains_point_at_calls |= info->is_simpleperf;
    return 0;
}

static int add_mapping(PerfInfo *info, const PerfRecord *record) {
    const PerfMmap *m = &record->mmap;
    bool is_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;

    /* Only symbols need to know, and a process can map any number of files. */
    if (!is_kernel && (!info->is_simpleperf || (record->misc & PERF_RECORD_MISC_MMAP_DATA)))
        return 0;
    PerfFile *file = perf_info_file(info, m->path);
    if (!file)
        return -ENOMEM;
    if (file->is_mapped)
        return 0;
    file->is_mapped = true;
    file->is_kernel = is_kernel;
    file->has_process_addresses = m->prot & PROT_JIT_SYMBOLS;
    file->start = m->start;
    file->size = m->size;
    file->offset = m->offset;
    if (m->build_id_size > 0 && !file->build_id[0])
        text_hex(file->build_id, m->build_id, m->build_id_size);

    /* perf appends the name of a symbol, and gives its address as the offset. Old versions let the
     * mapping itself start anywhere below. */
    const char *anchor = text_after(m->path, PERF_KERNEL_PATH);
    if (anchor && *anchor && m->offset > 0 && m->offset - m->start < m->size) {
        snprintf(file->anchor, sizeof(file->anchor), "%s", anchor);
        file->size -= m->offset - m->start;
        file->start = m->offset;
    }
    return 0;
}

static PerfFactsFound *record_learner(uint32_t type) {
    switch (type) {
    case RECORD_EVENT_TYPE:
        return learn_event_type;
    case RECORD_EVENT_UPDATE:
        return learn_event_update;
    case RECORD_BUILD_ID:
        return learn_build_id;
    case RECORD_TRACING_DATA:
    case RECORD_SIMPLEPERF_TRACING_DATA:
        return learn_tracing_data;
    case RECORD_KERNEL_SYMBOL:
        return learn_kallsyms;
    case RECORD_DSO:
    case RECORD_SYMBOL:
        return learn_dso;
    default:
        return NULL;
    }
}

int perf_info_add_entry(PerfInfo *info, PerfEvents *events, const PerfEntry *entry) {
    PerfFactsFound *learner = record_learner(entry->type);
    Learning l = {.info = info, .events = events, .type = entry->type};

    if (entry->type == PERF_RECORD_MMAP || entry->type == PERF_RECORD_MMAP2)
        return add_mapping(info, &entry->record);
    if (entry->type == RECORD_FEATURE)
        return add_section(info, events, entry->feature, entry->layout, entry->body);
    if (entry->type == RECORD_TRACING_DATA && entry->payload.size > 0)
        return replace(&info->tracing_data, entry->payload.data, entry->payload.size);
    if (!learner || entry->layout == &perf_opaque_layout)
        return 0;
    return perf_facts_read(entry->layout->fields, entry->body, entry->misc, learner, &l);
}

void perf_info_name_event(const PerfInfo *info, PerfEvent *event) {
    TracepointFormat format;

    if (event->name[0])
        return;
    if (event->attr.type == PERF_TYPE_TRACEPOINT &&
        tracing_data_find(&info->tracing_data, event->attr.config, &format))
        snprintf(event->name, sizeof(event->name), "%.100s:%s", format.system, format.name);
    else
        perf_event_default_name(&event->attr, event->name);
}
