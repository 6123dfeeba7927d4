#include <strings.h>

#include "common/perf/layout_syntax.h"
#include "common/perf/sample.h"

#define AT(path) .member = (1 + offsetof(PerfRecord, path))
#define LENGTH_AT(path) .count_member = (1 + offsetof(PerfRecord, path))
#define SAMPLED(bit) IF(SLOT_SAMPLE_TYPE, PERF_SAMPLE_##bit)
#define FORMAT(bit) IF(SLOT_READ_FORMAT, bit)
#define LAST_STRING(title) STRING(title), REST, .align = 8
#define WITH_BUILD_ID IF(SLOT_MISC, PERF_RECORD_MISC_MMAP_BUILD_ID)
#define WITHOUT_BUILD_ID WITH_BUILD_ID, .flags = FIELD_UNLESS

/* The kernel's records. */

const Field perf_sample_id_fields[] = {
    {U32("pid"), SAMPLED(TID), AT(pid)},
    {U32("tid"), SAMPLED(TID), AT(tid)},
    {U64("time"), SAMPLED(TIME), AT(time_ns)},
    {U64("id"), SAMPLED(ID), AT(id)},
    {U64("stream_id"), SAMPLED(STREAM_ID)},
    {U32("cpu"), SAMPLED(CPU), AT(cpu)},
    {RESERVED("reserved", 4), SAMPLED(CPU)},
    {U64("identifier"), SAMPLED(IDENTIFIER), AT(id)},
    {0},
};

static const Field mmap_fields[] = {
    {U32("pid"), AT(pid)},
    {U32("tid"), AT(tid)},
    {ADDRESS("start"), AT(mmap.start)},
    {HEX("len"), AT(mmap.size)},
    {HEX("pgoff"), AT(mmap.offset)},
    {LAST_STRING("filename"), .role = ROLE_PATH, AT(mmap.path)},
    {0},
};

static const Field mmap2_fields[] = {
    {U32("pid"), AT(pid)},
    {U32("tid"), AT(tid)},
    {ADDRESS("start"), AT(mmap.start)},
    {HEX("len"), AT(mmap.size)},
    {HEX("pgoff"), AT(mmap.offset)},
    {U32("maj"), WITHOUT_BUILD_ID, AT(mmap.major)},
    {U32("min"), WITHOUT_BUILD_ID, AT(mmap.minor)},
    {U64("ino"), WITHOUT_BUILD_ID, AT(mmap.inode)},
    {U64("ino_generation"), WITHOUT_BUILD_ID, AT(mmap.inode_generation)},
    {NUMBER("build_id_size", 1), WITH_BUILD_ID, AT(mmap.build_id_size)},
    {RESERVED("reserved", 3), WITH_BUILD_ID},
    {BYTES("build_id"), FIXED(PERF_BUILD_ID_MAX), WITH_BUILD_ID, .role = ROLE_PUBLIC,
     AT(mmap.build_id)},
    {U32("prot"), AT(mmap.prot)},
    {U32("flags"), AT(mmap.flags)},
    {LAST_STRING("filename"), .role = ROLE_PATH, AT(mmap.path)},
    {0},
};

static const Field lost_fields[] = {{U64("id"), AT(id)}, {U64("lost"), AT(lost.count)}, {0}};
static const Field lost_samples_fields[] = {{U64("lost"), AT(lost.count)}, {0}};

static const Field comm_fields[] = {
    {U32("pid"), AT(pid)},
    {U32("tid"), AT(tid)},
    {LAST_STRING("comm"), AT(comm.name)},
    {0},
};

static const Field task_fields[] = {
    {U32("pid"), AT(pid)},      {U32("ppid"), AT(task.parent_pid)},
    {U32("tid"), AT(tid)},      {U32("ptid"), AT(task.parent_tid)},
    {U64("time"), AT(time_ns)}, {0},
};

static const Field throttle_fields[] = {
    {U64("time"), AT(time_ns)},
    {U64("id"), AT(id)},
    {U64("stream_id")},
    {0},
};

static const Field counter_fields[] = {
    {U64("value")},
    {U64("time_enabled"), FORMAT(PERF_FORMAT_TOTAL_TIME_ENABLED)},
    {U64("time_running"), FORMAT(PERF_FORMAT_TOTAL_TIME_RUNNING)},
    {U64("id"), FORMAT(PERF_FORMAT_ID)},
    {U64("lost"), FORMAT(PERF_READ_FORMAT_LOST)},
    {0},
};

static const Field group_member_fields[] = {
    {U64("value")},
    {U64("id"), FORMAT(PERF_FORMAT_ID)},
    {U64("lost"), FORMAT(PERF_READ_FORMAT_LOST)},
    {0},
};

static const Field counter_group_fields[] = {
    {COUNT("values", 8)},
    {U64("time_enabled"), FORMAT(PERF_FORMAT_TOTAL_TIME_ENABLED)},
    {U64("time_running"), FORMAT(PERF_FORMAT_TOTAL_TIME_RUNNING)},
    {ROWS("values", group_member_fields), COUNTED},
    {0},
};

static const Field read_value_fields[] = {
    {GROUP("counter", counter_fields), FORMAT(PERF_FORMAT_GROUP), .flags = FIELD_UNLESS},
    {GROUP("group", counter_group_fields), FORMAT(PERF_FORMAT_GROUP)},
    {0},
};

static const Field read_fields[] = {
    {U32("pid"), AT(pid)},
    {U32("tid"), AT(tid)},
    {GROUP("read", read_value_fields)},
    {0},
};

static const Field branch_fields[] = {{ADDRESS("from")}, {ADDRESS("to")}, {HEX("flags")}, {0}};

static const Field branch_stack_fields[] = {
    {COUNT("entries", 8)},
    {U64("hw_idx"), IF(SLOT_BRANCH_TYPE, PERF_SAMPLE_BRANCH_HW_INDEX)},
    {ROWS("entries", branch_fields), COUNTED},
    {LIST("counters", HEX("")), COUNTED, IF(SLOT_BRANCH_TYPE, PERF_BRANCH_TYPE_COUNTERS)},
    {0},
};

static const Field user_regs_fields[] = {
    {U64("abi"), .slot = SLOT_VARIANT, .role = ROLE_SECRET, AT(sample.regs_abi)},
    {LIST("regs", HEX("")), PER_BIT(SLOT_USER_REGS), IF(SLOT_VARIANT, UINT64_MAX),
     .role = ROLE_SECRET, AT(sample.regs)},
    {0},
};

static const Field interrupt_regs_fields[] = {
    {U64("abi"), .slot = SLOT_VARIANT, .role = ROLE_SECRET},
    {LIST("regs", HEX("")), PER_BIT(SLOT_INTERRUPT_REGS), IF(SLOT_VARIANT, UINT64_MAX),
     .role = ROLE_SECRET},
    {0},
};

static const Field stack_fields[] = {
    {COUNT("data", 8)},
    {BYTES("data"), COUNTED, AT(sample.stack), LENGTH_AT(sample.stack_capacity)},
    {U64("dyn_size"), IF(SLOT_LENGTH, UINT64_MAX), .role = ROLE_SECRET, AT(sample.stack_size)},
    {0},
};

static const Field weight_fields[] = {{U32("var1_dw")}, {U16("var2_w")}, {U16("var3_w")}, {0}};

static const Field sample_fields[] = {
    {U64("identifier"), SAMPLED(IDENTIFIER), AT(id)},
    {ADDRESS("ip"), SAMPLED(IP), AT(sample.ip)},
    {U32("pid"), SAMPLED(TID), AT(pid)},
    {U32("tid"), SAMPLED(TID), AT(tid)},
    {U64("time"), SAMPLED(TIME), AT(time_ns)},
    {ADDRESS("addr"), SAMPLED(ADDR)},
    {U64("id"), SAMPLED(ID), AT(id)},
    {U64("stream_id"), SAMPLED(STREAM_ID)},
    {U32("cpu"), SAMPLED(CPU), AT(cpu)},
    {RESERVED("reserved", 4), SAMPLED(CPU)},
    {U64("period"), SAMPLED(PERIOD), AT(sample.period)},
    {GROUP("read", read_value_fields), SAMPLED(READ)},
    {LIST("callchain", ADDRESS("")), PREFIX(8), SAMPLED(CALLCHAIN), AT(sample.callchain),
     LENGTH_AT(sample.callchain_count)},
    {BYTES("raw"), PREFIX(4), SAMPLED(RAW), AT(sample.raw), LENGTH_AT(sample.raw_size)},
    {GROUP("branch_stack", branch_stack_fields), SAMPLED(BRANCH_STACK)},
    {GROUP("regs_user", user_regs_fields), SAMPLED(REGS_USER)},
    {GROUP("stack_user", stack_fields), SAMPLED(STACK_USER)},
    {U64("weight"), SAMPLED(WEIGHT)},
    {GROUP("weight_struct", weight_fields), SAMPLED(WEIGHT_STRUCT)},
    {HEX("data_src"), SAMPLED(DATA_SRC)},
    {HEX("transaction"), SAMPLED(TRANSACTION)},
    {GROUP("regs_intr", interrupt_regs_fields), SAMPLED(REGS_INTR)},
    {HEX("phys_addr"), SAMPLED(PHYS_ADDR), .role = ROLE_SECRET},
    {U64("cgroup"), SAMPLED(CGROUP), AT(sample.cgroup_id)},
    {U64("data_page_size"), SAMPLED(DATA_PAGE_SIZE)},
    {U64("code_page_size"), SAMPLED(CODE_PAGE_SIZE)},
    {BYTES("aux"), PREFIX(8), SAMPLED(AUX)},
    {0},
};

static const Field aux_fields[] = {{U64("aux_offset")}, {U64("aux_size")}, {HEX("flags")}, {0}};
static const Field itrace_start_fields[] = {{U32("pid"), AT(pid)}, {U32("tid"), AT(tid)}, {0}};
static const Field no_fields[] = {{0}};

static const Field switch_cpu_wide_fields[] = {
    {U32("next_prev_pid")},
    {U32("next_prev_tid")},
    {0},
};

static const Field namespaces_fields[] = {
    {U32("pid"), AT(pid)},
    {U32("tid"), AT(tid)},
    {ROWS("namespaces", TABLE({U64("dev")}, {U64("ino")})), PREFIX(8)},
    {0},
};

static const Field ksymbol_fields[] = {
    {ADDRESS("addr"), AT(ksymbol.address)},  {U32("len"), AT(ksymbol.size)},
    {U16("ksym_type"), AT(ksymbol.type)},    {U16("flags"), AT(ksymbol.flags)},
    {LAST_STRING("name"), AT(ksymbol.name)}, {0},
};

static const Field bpf_event_fields[] = {
    {U16("event_type")},
    {U16("flags")},
    {U32("id")},
    {BYTES("tag"), FIXED(8), .role = ROLE_PUBLIC},
    {0},
};

static const Field cgroup_fields[] = {
    {U64("id"), AT(cgroup.id)},
    {LAST_STRING("path"), AT(cgroup.path)},
    {0},
};

static const Field text_poke_fields[] = {
    {ADDRESS("addr")}, {U16("old_len")}, {U16("new_len")}, {BYTES("code"), REST}, {0},
};

/* perf's own. */

const Field perf_attr_fields[] = {
    {U32("type")},
    {U32("size")},
    {HEX("config")},
    {U64("sample_period")},
    {HEX("sample_type")},
    {HEX("read_format")},
    {HEX("flags")},
    {U32("wakeup_events")},
    {U32("bp_type")},
    {HEX("config1"), .role = ROLE_SECRET},
    {U64("config2"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {U64("branch_sample_type"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {U64("sample_regs_user"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {U32("sample_stack_user"), OPTIONAL},
    {U32("clockid"), OPTIONAL},
    {U64("sample_regs_intr"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {U32("aux_watermark"), OPTIONAL},
    {U16("sample_max_stack"), OPTIONAL},
    {U16("reserved"), OPTIONAL},
    {U32("aux_sample_size"), OPTIONAL},
    {U32("aux_action"), OPTIONAL},
    {U64("sig_data"), .flags = FIELD_OPTIONAL | FIELD_HEX, .role = ROLE_SECRET},
    {U64("config3"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {LIST("later_words", HEX("")), REST, OPTIONAL},
    {0},
};

static const Field attr_record_fields[] = {
    {GROUP("attr", perf_attr_fields), INNER(4), .fact = FACT_ATTR},
    {LIST("ids", U64("")), REST, .fact = FACT_DATA},
    {0},
};

static const Field event_type_fields[] = {
    {U64("config"), .fact = FACT_ID},
    {LAST_STRING("name"), .role = ROLE_PUBLIC, .fact = FACT_NAME},
    {0},
};

/* perf puts the data after the record, and old simpleperf inside it. */
static const Field tracing_data_fields[] = {
    {U32("data_size")},
    {BYTES("data"), REST, .fact = FACT_DATA},
    {0},
};

const Field perf_build_id_fields[] = {
    {U32("pid"), .fact = FACT_ID},
    {BYTES("build_id"), FIXED(PERF_BUILD_ID_MAX), .role = ROLE_PUBLIC, .fact = FACT_DATA},
    {NUMBER("build_id_size", 1), .fact = FACT_SIZE},
    {RESERVED("reserved", 3)},
    {STRING("filename"), REST, .align = 64, .role = ROLE_PATH, .fact = FACT_PATH},
    {0},
};

static const Field id_index_fields[] = {
    {ROWS("entries", TABLE({U64("id")}, {U64("idx")}, {U64("cpu")}, {U64("tid")})), PREFIX(8)},
    {ROWS("guests", TABLE({U64("machine_pid")}, {U64("vcpu")})), REST, OPTIONAL},
    {0},
};

static const Field auxtrace_info_fields[] = {
    {U32("aux_type")},
    {RESERVED("reserved", 4)},
    {LIST("private", HEX("")), REST},
    {0},
};

static const Field auxtrace_fields[] = {
    {U64("data_size")}, {U64("aux_offset")}, {HEX("reference")},        {U32("idx")},
    {U32("tid")},       {U32("cpu")},        {RESERVED("reserved", 4)}, {0},
};

static const Field auxtrace_error_fields[] = {
    {U32("error_type")}, {U32("code")},   {U32("cpu")},          {U32("pid")}, {U32("tid")},
    {U32("format")},     {ADDRESS("ip")}, {BYTES("data"), REST}, {0},
};

static const Field thread_map_fields[] = {
    {ROWS("threads", TABLE({U64("pid")}, {STRING("comm"), FIXED(16)})), PREFIX(8)},
    {0},
};

static const Field cpu_map_fields[] = {
    {U16("map_type")},
    {BYTES("data"), REST, .role = ROLE_PUBLIC},
    {0},
};

static const Field stat_config_fields[] = {
    {ROWS("terms", TABLE({U64("tag")}, {U64("value")})), PREFIX(8)},
    {0},
};

static const Field stat_fields[] = {
    {U64("id")},      {U32("cpu")}, {U32("thread")}, {U64("value")}, {U64("enabled")},
    {U64("running")}, {0},
};

/* Kinds 0 and 2 are the unit and the name; the others are a scale and a set of CPUs. */
static const Field event_update_fields[] = {
    {U64("update_type"), .slot = SLOT_VARIANT, .fact = FACT_KIND},
    {U64("id"), .fact = FACT_ID},
    {LAST_STRING("text"), IF(SLOT_VARIANT, ~2ULL), .flags = FIELD_UNLESS, .role = ROLE_PUBLIC,
     .fact = FACT_NAME},
    {BYTES("data"), REST, IF(SLOT_VARIANT, ~2ULL), .role = ROLE_PUBLIC},
    {0},
};

static const Field time_conv_fields[] = {
    {U64("time_shift")},
    {U64("time_mult")},
    {U64("time_zero")},
    {U64("time_cycles"), OPTIONAL},
    {U64("time_mask"), .flags = FIELD_OPTIONAL | FIELD_HEX},
    {NUMBER("cap_user_time_zero", 1), OPTIONAL},
    {NUMBER("cap_user_time_short", 1), OPTIONAL},
    {NUMBER("reserved", 6), OPTIONAL},
    {0},
};

/* simpleperf's. */

static const Field kernel_symbol_fields[] = {
    {STRING("kallsyms"), PREFIX(4), .flags = FIELD_UNTERMINATED, .fact = FACT_TEXT},
    {0},
};

static const Field dso_fields[] = {
    {U64("dso_type"), .fact = FACT_KIND},
    {U64("dso_id"), .fact = FACT_ID},
    {HEX("min_vaddr"), .fact = FACT_BASE_ADDRESS},
    {LAST_STRING("dso_name"), .role = ROLE_PATH, .fact = FACT_PATH},
    {0},
};

static const Field symbol_fields[] = {
    {HEX("addr"), .fact = FACT_ADDRESS},
    {U64("len"), .fact = FACT_SIZE},
    {U64("dso_id"), .fact = FACT_ID},
    {LAST_STRING("name"), .fact = FACT_NAME},
    {0},
};

static const Field event_id_fields[] = {
    {ROWS("ids", TABLE({U64("attr"), .fact = FACT_INDEX}, {U64("id"), .fact = FACT_ID})),
     PREFIX(8)},
    {0},
};

static const Field callchain_fields[] = {
    {U32("pid")},
    {U32("tid")},
    {U64("chain_type")},
    {U64("time")},
    {COUNT("ips", 8)},
    {LIST("ips", ADDRESS("")), COUNTED},
    {LIST("sps", ADDRESS("")), COUNTED},
    {0},
};

static const Field unwound_chain_fields[] = {
    {COUNT("ips", 8)},
    {LIST("ips", ADDRESS("")), COUNTED},
    {LIST("sps", ADDRESS("")), COUNTED},
    {0},
};

static const Field unwinding_input_fields[] = {
    {U64("abi")},
    {HEX("reg_mask"), .slot = SLOT_USER_REGS},
    {LIST("regs", HEX("")), PER_BIT(SLOT_USER_REGS)},
    {GROUP("stack_user", stack_fields)},
    {0},
};

static const Field unwinding_result_fields[] = {
    {U64("time")},
    {U64("used_time")},
    {U64("error_code")},
    {ADDRESS("error_addr")},
    {ADDRESS("stack_start")},
    {ADDRESS("stack_end")},
    {GROUP("input", unwinding_input_fields), OPTIONAL},
    {GROUP("callchain", unwound_chain_fields), OPTIONAL},
    {0},
};

static const Field simpleperf_tracing_data_fields[] = {
    {BYTES("data"), PREFIX(4), .fact = FACT_DATA},
    {0},
};

#define KERNEL(id, table) .type = PERF_RECORD_##id, .name = #id, .fields = (table)
#define OWN(id, table) .type = RECORD_##id, .name = #id, .fields = (table)
#define CLEANABLE .is_cleanable = true

static const PerfLayout layouts[] = {
    {KERNEL(SAMPLE, sample_fields), CLEANABLE},
    {KERNEL(MMAP, mmap_fields), CLEANABLE},
    {KERNEL(MMAP2, mmap2_fields), CLEANABLE},
    {KERNEL(COMM, comm_fields), CLEANABLE},
    {KERNEL(FORK, task_fields), CLEANABLE},
    {KERNEL(EXIT, task_fields), CLEANABLE},
    {KERNEL(SWITCH, no_fields), CLEANABLE},
    {KERNEL(SWITCH_CPU_WIDE, switch_cpu_wide_fields), CLEANABLE},
    {KERNEL(LOST, lost_fields), CLEANABLE},
    {KERNEL(LOST_SAMPLES, lost_samples_fields), CLEANABLE},
    {KERNEL(THROTTLE, throttle_fields), CLEANABLE},
    {KERNEL(UNTHROTTLE, throttle_fields), CLEANABLE},
    {KERNEL(READ, read_fields), CLEANABLE},
    {KERNEL(AUX, aux_fields), CLEANABLE},
    {KERNEL(ITRACE_START, itrace_start_fields), CLEANABLE},
    {KERNEL(NAMESPACES, namespaces_fields), CLEANABLE},
    {KERNEL(KSYMBOL, ksymbol_fields), CLEANABLE},
    {KERNEL(BPF_EVENT, bpf_event_fields), CLEANABLE},
    {KERNEL(CGROUP, cgroup_fields), CLEANABLE},
    {KERNEL(TEXT_POKE, text_poke_fields)},
    {KERNEL(AUX_OUTPUT_HW_ID, TABLE({U64("hw_id")})), CLEANABLE},

    {OWN(ATTR, attr_record_fields), CLEANABLE},
    {OWN(EVENT_TYPE, event_type_fields), CLEANABLE, .varies = true},
    {OWN(TRACING_DATA, tracing_data_fields)},
    {OWN(BUILD_ID, perf_build_id_fields), CLEANABLE},
    {OWN(FINISHED_ROUND, no_fields), CLEANABLE},
    {OWN(ID_INDEX, id_index_fields), CLEANABLE},
    {OWN(AUXTRACE_INFO, auxtrace_info_fields), .varies = true},
    {OWN(AUXTRACE, auxtrace_fields)},
    {OWN(AUXTRACE_ERROR, auxtrace_error_fields), .varies = true},
    {OWN(THREAD_MAP, thread_map_fields), CLEANABLE},
    {OWN(CPU_MAP, cpu_map_fields), CLEANABLE},
    {OWN(STAT_CONFIG, stat_config_fields), CLEANABLE},
    {OWN(STAT, stat_fields), CLEANABLE},
    {OWN(STAT_ROUND, TABLE({U64("round_type")}, {U64("time")})), CLEANABLE},
    {OWN(EVENT_UPDATE, event_update_fields), CLEANABLE, .varies = true},
    {OWN(TIME_CONV, time_conv_fields), CLEANABLE, .varies = true},
    /* A section's fields follow its number. */
    {OWN(FEATURE, TABLE({U64("feature")}))},
    {OWN(FINISHED_INIT, no_fields), CLEANABLE},

    {OWN(KERNEL_SYMBOL, kernel_symbol_fields), .varies = true},
    {OWN(DSO, dso_fields), .varies = true},
    {OWN(SYMBOL, symbol_fields), .varies = true},
    {OWN(EVENT_ID, event_id_fields), CLEANABLE},
    {OWN(CALLCHAIN, callchain_fields), CLEANABLE},
    {OWN(UNWINDING_RESULT, unwinding_result_fields), .varies = true},
    {OWN(SIMPLEPERF_TRACING_DATA, simpleperf_tracing_data_fields)},
    {OWN(DEBUG, TABLE({U64("time")}, {LAST_STRING("text")})), .varies = true},
};

const PerfLayout perf_opaque_layout = {.name = "UNKNOWN", .fields = TABLE({BYTES("bytes"), REST})};

const PerfLayout *perf_record_layout(uint32_t type) {
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
        if (layouts[i].type == type)
            return &layouts[i];
    return &perf_opaque_layout;
}

const PerfLayout *perf_record_layout_named(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
        if (strcasecmp(layouts[i].name, name) == 0)
            return &layouts[i];
    return NULL;
}
