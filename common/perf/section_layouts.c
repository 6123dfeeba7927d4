#include <strings.h>

#include "common/perf/layout_syntax.h"

#define TEXT(title) STRING(title), PREFIX(4), .align = 64
#define PUBLIC_TEXT(title) TEXT(title), .role = ROLE_PUBLIC

/* Protobuf's tags, by field number. */
#define VARINT(title, number) NUMBER(title, 0), .tag = ((number) << 3)
#define DELIMITED(number) PREFIX(0), .tag = ((number) << 3 | 2)

static const Field build_id_entry_fields[] = {
    {RESERVED("type", 4)},
    {U16("misc"), .fact = FACT_MISC},
    {U16("size")},
    {GROUP("file", perf_build_id_fields), REST},
    {0},
};

static const Field build_ids_fields[] = {
    {LIST("build_ids", GROUP("", build_id_entry_fields), INNER(2), .fact = FACT_ROW), REST},
    {0},
};

static const Field nrcpus_fields[] = {
    {U32("available"), .fact = FACT_INDEX},
    {U32("online"), .fact = FACT_SIZE},
    {0},
};

const Field perf_event_desc_fields[] = {
    {GROUP("attr", perf_attr_fields), .extent = EXTENT_SLOT, .slot = SLOT_VARIANT,
     .fact = FACT_ATTR},
    {COUNT("ids", 4)},
    {PUBLIC_TEXT("name"), .fact = FACT_NAME},
    {LIST("ids", U64("")), COUNTED, .fact = FACT_DATA},
    {0},
};

static const Field event_descs_fields[] = {
    {COUNT("events", 4)},
    {U32("attr_size"), .slot = SLOT_VARIANT},
    {ROWS("events", perf_event_desc_fields), COUNTED},
    {0},
};

/* What follows the lists depends on other sections and on perf's version. */
static const Field cpu_topology_fields[] = {
    {LIST("core_siblings", PUBLIC_TEXT("")), PREFIX(4)},
    {LIST("thread_siblings", PUBLIC_TEXT("")), PREFIX(4)},
    {BYTES("cpus"), REST, OPTIONAL, .role = ROLE_PUBLIC},
    {0},
};

static const Field numa_node_fields[] = {
    {U32("node")}, {U64("mem_total")}, {U64("mem_free")}, {PUBLIC_TEXT("cpus")}, {0},
};

static const Field pmu_fields[] = {{U32("type")}, {PUBLIC_TEXT("name")}, {0}};
static const Field group_fields[] = {{PUBLIC_TEXT("name")}, {U32("leader")}, {U32("members")}, {0}};

static const Field cache_level_fields[] = {
    {U32("level")},        {U32("line_size")},    {U32("sets")},        {U32("ways")},
    {PUBLIC_TEXT("type")}, {PUBLIC_TEXT("size")}, {PUBLIC_TEXT("map")}, {0},
};

static const Field sample_time_fields[] = {
    {U64("first"), .fact = FACT_START_TIME},
    {U64("last"), .fact = FACT_TIME},
    {0},
};

static const Field compressed_fields[] = {
    {U32("version")}, {U32("method")}, {U32("level")}, {U32("ratio")}, {U32("mmap_len")}, {0},
};

static const Field capability_fields[] = {{PUBLIC_TEXT("name")}, {PUBLIC_TEXT("value")}, {0}};

static const Field pmu_caps_fields[] = {
    {ROWS("caps", capability_fields), PREFIX(4)},
    {PUBLIC_TEXT("pmu")},
    {0},
};

static const Field clock_data_fields[] = {
    {U32("version"), .fact = FACT_KIND},
    {U32("clockid")},
    {U64("wall_clock_ns"), .fact = FACT_WALL_TIME},
    {U64("clockid_time_ns"), .fact = FACT_TIME},
    {0},
};

static const Field hybrid_fields[] = {{PUBLIC_TEXT("pmu")}, {PUBLIC_TEXT("cpus")}, {0}};

static const Field event_type_fields[] = {
    {U64("config"), .fact = FACT_ID},
    {STRING("name"), FIXED(64), .role = ROLE_PUBLIC, .fact = FACT_NAME},
    {0},
};

/* simpleperf's. A file's type is 0 for the kernel, 1 for a module, 2 for ELF and 3 for DEX. */

static const Field symbol_fields[] = {
    {HEX("vaddr"), .fact = FACT_ADDRESS},
    {U32("len"), .fact = FACT_SIZE},
    {STRING("name"), .fact = FACT_NAME},
    {0},
};

static const Field file_fields[] = {
    {STRING("path"), .fact = FACT_PATH},
    {U32("type"), .slot = SLOT_VARIANT, .fact = FACT_KIND},
    {HEX("min_vaddr"), .fact = FACT_BASE_ADDRESS},
    {LIST("symbols", GROUP("", symbol_fields), .fact = FACT_SYMBOL), PREFIX(4)},
    {LIST("dex_file_offsets", HEX("")), PREFIX(4), IF(SLOT_VARIANT, 3),
     .flags = FIELD_EQUALS | FIELD_OPTIONAL},
    {U64("offset_of_min_vaddr"), .flags = FIELD_HEX | FIELD_OPTIONAL, .fact = FACT_BASE_OFFSET},
    {0},
};

static const Field symbol2_fields[] = {
    {VARINT("vaddr", 1), .flags = FIELD_HEX, .fact = FACT_ADDRESS},
    {VARINT("len", 2), .fact = FACT_SIZE},
    {STRING("name"), DELIMITED(3), .flags = FIELD_UNTERMINATED, .fact = FACT_NAME},
    {0},
};

static const Field dex2_fields[] = {
    {GROUP("offsets", TABLE({LIST("values", NUMBER("", 0)), REST})), DELIMITED(1)},
    {0},
};

static const Field base_offset2_fields[] = {
    {VARINT("offset_of_min_vaddr", 1), .flags = FIELD_HEX, .fact = FACT_BASE_OFFSET},
    {0},
};

static const Field file2_fields[] = {
    {STRING("path"), DELIMITED(1), .flags = FIELD_UNTERMINATED, .fact = FACT_PATH},
    {VARINT("type", 2), .fact = FACT_KIND},
    {VARINT("min_vaddr", 3), .flags = FIELD_HEX, .fact = FACT_BASE_ADDRESS},
    {LIST("symbols", GROUP("", symbol2_fields), DELIMITED(4), .fact = FACT_SYMBOL)},
    {GROUP("dex_file", dex2_fields), DELIMITED(5)},
    {GROUP("elf_file", base_offset2_fields), DELIMITED(6), .fact = FACT_DATA},
    {GROUP("kernel_module", base_offset2_fields), DELIMITED(7), .fact = FACT_DATA},
    {0},
};

static const Field meta_info_fields[] = {
    {STRING("key"), .fact = FACT_NAME},
    {STRING("value"), .fact = FACT_TEXT},
    {0},
};

#define FILES(table) TABLE({LIST("files", GROUP("", table), PREFIX(4), .fact = FACT_ROW), REST})
#define ONE_LIST(title, table) TABLE({ROWS(title, table), PREFIX(4)})
#define SECTION(number, title, table) .type = (number), .name = (title), .fields = (table)
#define CLEANABLE .is_cleanable = true
#define VARIES .varies = true

static const PerfLayout layouts[] = {
    {SECTION(SECTION_TRACING_DATA, "TRACING_DATA",
             TABLE({BYTES("data"), REST, .fact = FACT_DATA}))},
    {SECTION(SECTION_BUILD_ID, "BUILD_ID", build_ids_fields), CLEANABLE},
    {SECTION(SECTION_HOSTNAME, "HOSTNAME", TABLE({TEXT("hostname"), .fact = FACT_TEXT})),
     CLEANABLE},
    {SECTION(SECTION_OSRELEASE, "OSRELEASE", TABLE({PUBLIC_TEXT("release"), .fact = FACT_TEXT})),
     CLEANABLE},
    {SECTION(SECTION_VERSION, "VERSION", TABLE({PUBLIC_TEXT("version"), .fact = FACT_TEXT})),
     CLEANABLE},
    {SECTION(SECTION_ARCH, "ARCH", TABLE({PUBLIC_TEXT("arch"), .fact = FACT_TEXT})), CLEANABLE},
    {SECTION(SECTION_NRCPUS, "NRCPUS", nrcpus_fields), CLEANABLE},
    {SECTION(8, "CPUDESC", TABLE({PUBLIC_TEXT("cpudesc")})), CLEANABLE},
    {SECTION(9, "CPUID", TABLE({PUBLIC_TEXT("cpuid")})), CLEANABLE},
    {SECTION(10, "TOTAL_MEM", TABLE({U64("total_mem")})), CLEANABLE},
    {SECTION(11, "CMDLINE", TABLE({LIST("cmdline", TEXT("")), PREFIX(4)})), CLEANABLE},
    {SECTION(SECTION_EVENT_DESC, "EVENT_DESC", event_descs_fields), CLEANABLE},
    {SECTION(13, "CPU_TOPOLOGY", cpu_topology_fields), CLEANABLE, VARIES},
    {SECTION(14, "NUMA_TOPOLOGY", ONE_LIST("nodes", numa_node_fields)), CLEANABLE, VARIES},
    {SECTION(15, "BRANCH_STACK", (const Field[]){{0}}), CLEANABLE},
    {SECTION(16, "PMU_MAPPINGS", ONE_LIST("pmus", pmu_fields)), CLEANABLE, VARIES},
    {SECTION(17, "GROUP_DESC", ONE_LIST("groups", group_fields)), CLEANABLE, VARIES},
    {SECTION(SECTION_AUXTRACE, "AUXTRACE", TABLE({LIST("index", U64("")), REST})), VARIES},
    {SECTION(19, "STAT", (const Field[]){{0}}), CLEANABLE},
    {SECTION(20, "CACHE", TABLE({U32("version")}, {ROWS("caches", cache_level_fields), PREFIX(4)})),
     CLEANABLE, VARIES},
    {SECTION(SECTION_SAMPLE_TIME, "SAMPLE_TIME", sample_time_fields), CLEANABLE, VARIES},
    {SECTION(22, "MEM_TOPOLOGY",
             TABLE({U64("version")}, {U64("block_size")}, {BYTES("nodes"), REST})),
     VARIES},
    {SECTION(23, "CLOCKID", TABLE({U64("resolution_ns")})), CLEANABLE, VARIES},
    {SECTION(SECTION_DIR_FORMAT, "DIR_FORMAT", TABLE({U64("version")})), VARIES},
    {SECTION(25, "BPF_PROG_INFO", TABLE({U32("count")}, {BYTES("programs"), REST})), VARIES},
    {SECTION(26, "BPF_BTF", TABLE({U32("count")}, {BYTES("btfs"), REST})), VARIES},
    {SECTION(27, "COMPRESSED", compressed_fields), CLEANABLE, VARIES},
    {SECTION(28, "CPU_PMU_CAPS", ONE_LIST("caps", capability_fields)), CLEANABLE, VARIES},
    {SECTION(SECTION_CLOCK_DATA, "CLOCK_DATA", clock_data_fields), CLEANABLE, VARIES},
    {SECTION(30, "HYBRID_TOPOLOGY", ONE_LIST("pmus", hybrid_fields)), CLEANABLE, VARIES},
    {SECTION(31, "PMU_CAPS", ONE_LIST("pmus", pmu_caps_fields)), CLEANABLE, VARIES},
    {SECTION(SECTION_FILE, "FILE", FILES(file_fields))},
    {SECTION(SECTION_META_INFO, "META_INFO", TABLE({ROWS("info", meta_info_fields), REST}))},
    {SECTION(SECTION_FILE2, "FILE2", FILES(file2_fields))},
    {SECTION(SECTION_EVENT_TYPES, "EVENT_TYPES", TABLE({ROWS("types", event_type_fields), REST})),
     CLEANABLE, VARIES},
};

const PerfLayout *perf_section_layout(uint64_t type) {
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
        if (layouts[i].type == type)
            return &layouts[i];
    return &perf_opaque_layout;
}

const PerfLayout *perf_section_layout_named(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
        if (strcasecmp(layouts[i].name, name) == 0)
            return &layouts[i];
    return NULL;
}
