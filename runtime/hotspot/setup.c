/* Takes a JVM's layout from the tables in which it describes itself to debuggers. */
#include "common/base/clock.h"
#include "common/base/text.h"
#include "runtime/hotspot/vm.h"

#define ENTRIES_MAX 8192
#define STRIDE_MAX 256
#define NAME_BYTES 80
#define REFUSAL_LASTS_NS NS_PER_MIN
#define SEGMENT_BITS_MAX 16

typedef enum TableSymbol {
    STRUCTS,
    STRUCT_STRIDE,
    STRUCT_TYPE,
    STRUCT_FIELD,
    STRUCT_FIELD_TYPE,
    STRUCT_IS_STATIC,
    STRUCT_OFFSET,
    STRUCT_ADDRESS,
    TYPES,
    TYPE_STRIDE,
    TYPE_NAME,
    TYPE_SIZE,
    TABLE_SYMBOLS,
} TableSymbol;

static const char *const symbol_names[TABLE_SYMBOLS] = {
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryTypeStringOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
};
_Static_assert(sizeof((HotspotLayout *)0)->symbols == TABLE_SYMBOLS * sizeof(uint64_t), "");

#define FIELD_NAMES_OF(id, names) " " names " ",
static const char *const field_names[FIELD_COUNT] = {HOTSPOT_FIELDS(FIELD_NAMES_OF)};

/* The banner is "... Server VM (17.0.15+6) for linux-amd64 JRE (17.0.15+6), built on ...". */
static void note_version(const Detection *d) {
    static const char before[] = " JRE (";
    Cursor file = d->files[0]->file;
    const uint8_t *found = memmem(file.data, file.size, before, strlen(before));
    if (!found)
        return;
    cursor_seek(&file, found - file.data + strlen(before));
    const char *version = cursor_string(&file);
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%.*s",
             (int)strspn(version, "0123456789._"), version);
}

bool setup_detect(const Detection *d) {
    HotspotLayout *layout = d->layout;
    for (TableSymbol s = 0; s < TABLE_SYMBOLS; s++)
        if (!(layout->symbols[s] = detection_symbol(d, symbol_names[s]).st_value))
            return s > 0 && detection_refuse(d, "it lacks %s", symbol_names[s]);
    note_version(d);
    layout->arch = d->files[0]->arch;
    return layout->arch == ARCH_X86_64 || layout->arch == ARCH_ARM64 ||
           detection_refuse(d, "perfd knows HotSpot's frames only on x86-64 and arm64");
}

static uint8_t size_of_type(const char *type) {
    static const char *const names[] = {
        [1] = " bool u1 ",
        [2] = " u2 short uint16_t ",
        [4] = " int u4 jint uint32_t ",
    };
    char word[NAME_BYTES + 2];
    const char *space = strrchr(type, ' ');
    snprintf(word, sizeof word, " %s ", space ? space + 1 : type);
    for (size_t size = 1; size < ARRAY_SIZE(names); size++)
        if (names[size] && strstr(names[size], word))
            return size;
    return WORD;
}

/* `name` has a space on each side. */
static void note_field(HotspotLayout *layout, const char *name, uint64_t place, uint8_t size) {
    for (FieldId id = 0; id < FIELD_COUNT; id++) {
        if (!layout->sizes[id] && strstr(field_names[id], name)) {
            layout->places[id] = place;
            layout->sizes[id] = size;
        }
    }
}

static const char *text_at(const Vm *vm, uint64_t pointer, char out[NAME_BYTES]) {
    return vm_string(vm, vm_uint(vm, pointer, WORD), out, NAME_BYTES);
}

static void read_tables(const Vm *vm, HotspotLayout *layout) {
    uint64_t of[TABLE_SYMBOLS];
    for (TableSymbol s = 0; s < TABLE_SYMBOLS; s++)
        of[s] = vm_uint(vm, vm->target->bias + layout->symbols[s], WORD);

    if (of[STRUCT_STRIDE] - 1 >= STRIDE_MAX || of[TYPE_STRIDE] - 1 >= STRIDE_MAX)
        return;

    char type[NAME_BYTES], field[NAME_BYTES], name[2 * NAME_BYTES + 4];
    uint64_t entry = of[STRUCTS];
    for (int i = 0; i < ENTRIES_MAX && *text_at(vm, entry + of[STRUCT_TYPE], type); i++) {
        snprintf(name, sizeof name, " %s::%s ", type, text_at(vm, entry + of[STRUCT_FIELD], field));
        bool is_static = vm_uint(vm, entry + of[STRUCT_IS_STATIC], sizeof(int32_t));
        uint64_t place = vm_uint(vm, entry + of[is_static ? STRUCT_ADDRESS : STRUCT_OFFSET], WORD);
        note_field(layout, name, place,
                   size_of_type(text_at(vm, entry + of[STRUCT_FIELD_TYPE], type)));
        entry += of[STRUCT_STRIDE];
    }
    entry = of[TYPES];
    for (int i = 0; i < ENTRIES_MAX && *text_at(vm, entry + of[TYPE_NAME], type); i++) {
        snprintf(name, sizeof name, " %s ", type);
        note_field(layout, name, vm_uint(vm, entry + of[TYPE_SIZE], WORD), WORD);
        entry += of[TYPE_STRIDE];
    }
}

static FieldId find_missing_field(const Vm *vm) {
    for (FieldId id = 0; id < FIELD_COUNT; id++)
        if (!vm_has(vm, id) && field_names[id][1] != '?')
            return id;
    if (!vm_has(vm, VM_CODE_HEAP) && !vm_has(vm, VM_CODE_HEAPS))
        return VM_CODE_HEAPS;
    if (!vm_has(vm, NMETHOD_METADATA) && !vm_has(vm, BLOB_MUTABLE_DATA))
        return NMETHOD_METADATA;
    if (!vm_has(vm, NMETHOD_DEPENDENCIES) && !vm_has(vm, NMETHOD_IMMUTABLE_DATA))
        return NMETHOD_IMMUTABLE_DATA;
    return FIELD_COUNT;
}

static CodeHeap read_heap(const Vm *vm, uint64_t heap) {
    uint64_t memory = heap + vm_place(vm, HEAP_MEMORY);
    return (CodeHeap){vm_get(vm, memory, SPACE_START), vm_get(vm, memory, SPACE_END),
                      vm_get(vm, heap + vm_place(vm, HEAP_SEGMENT_MAP), SPACE_START),
                      vm_get(vm, heap, HEAP_SEGMENT_BITS) % SEGMENT_BITS_MAX};
}

static void read_heaps(const Vm *vm, HotspotLayout *layout) {
    if (vm_has(vm, VM_CODE_HEAP)) {
        layout->heaps[0] = read_heap(vm, vm_get(vm, 0, VM_CODE_HEAP));
        return;
    }
    uint64_t array = vm_get(vm, 0, VM_CODE_HEAPS), heaps = vm_get(vm, array, ARRAY_DATA);
    for (size_t i = 0; i < MIN(vm_get(vm, array, ARRAY_LENGTH), CODE_HEAPS_MAX); i++)
        layout->heaps[i] = read_heap(vm, vm_uint(vm, heaps + i * WORD, WORD));
}

/* Without performance data there is only the count of all collections. */
static void find_counters(const Vm *vm, HotspotLayout *layout) {
    static const char *const names[COUNTERS_MAX] = {"sun.gc.collector.1.invocations",
                                                    "sun.gc.collector.2.invocations",
                                                    "java.cls.unloadedClasses"};
    uint64_t data = vm_get(vm, 0, VM_PERF_DATA), entry = data + vm_get(vm, data, PERF_FIRST);
    for (uint64_t left = MIN(vm_get(vm, data, PERF_COUNT), ENTRIES_MAX); left > 0; left--) {
        char name[NAME_BYTES];
        vm_string(vm, entry + vm_get(vm, entry, COUNTER_NAME), name, sizeof name);
        for (size_t i = 0; i < COUNTERS_MAX; i++)
            if (text_equal(name, names[i]))
                layout->counters[i] = entry + vm_get(vm, entry, COUNTER_DATA);
        entry += vm_get(vm, entry, COUNTER_LENGTH);
    }
    uint64_t all = vm_get(vm, 0, VM_JAVA_HEAP) + vm_place(vm, JAVA_HEAP_COLLECTIONS);
    uint64_t *counters = layout->counters;
    if (!counters[COUNT_OF_COLLECTOR_1] && !counters[COUNT_OF_COLLECTOR_2])
        counters[COUNT_OF_COLLECTOR_1] = all;
    counters[COUNT_OF_UNLOADED_CLASSES] = counters[COUNT_OF_UNLOADED_CLASSES] ?: all;
}

static uint64_t read_flag(const Vm *vm, const char *wanted, size_t size) {
    uint64_t flag = vm_get(vm, 0, VM_FLAGS);
    for (uint64_t left = MIN(vm_get(vm, 0, VM_FLAG_COUNT), ENTRIES_MAX); left > 0; left--) {
        char name[NAME_BYTES];
        if (text_equal(text_at(vm, flag + vm_place(vm, FLAG_NAME), name), wanted))
            return vm_uint(vm, vm_get(vm, flag, FLAG_ADDRESS), size);
        flag += vm_place(vm, FLAG_SIZEOF);
    }
    return 0;
}

static int refuse(FieldId missing, Reply *reply) {
    const char *name = field_names[missing] + strspn(field_names[missing], " ?");
    char text[2 * NAME_BYTES];
    snprintf(text, sizeof text, "perfd does not understand this version, which lacks %.*s",
             (int)strcspn(name, " "), name);
    reply_add_frame(reply, &(RuntimeFrame){text, .kind = FRAME_JIT});
    reply->until_ns += REFUSAL_LASTS_NS;
    return -EPROTO;
}

int setup_resolve(const Target *t, Reply *reply) {
    const HotspotLayout *of_binary = t->layout;
    HotspotLayout layout = {.arch = of_binary->arch};
    memcpy(layout.symbols, of_binary->symbols, sizeof layout.symbols);
    const Vm *vm = &(Vm){t, &layout};
    read_tables(vm, &layout);
    /* By the time of its second thread, all that is read here has its final value. */
    if (!vm_has(vm, VM_VERSION) ||
        (vm_has(vm, VM_THREAD_COUNT) && vm_get(vm, 0, VM_THREAD_COUNT) < 2))
        return -EAGAIN;
    FieldId missing = find_missing_field(vm);
    if (missing != FIELD_COUNT)
        return refuse(missing, reply);

    /* Up to JDK 8 HotSpot had numbers of its own, and frames had no slot for their class. */
    bool is_jdk8 = vm_has(vm, VM_CODE_HEAP);
    layout.version = is_jdk8 ? 8 : vm_get(vm, 0, VM_VERSION);
    layout.bytecode_pointer_offset =
        is_jdk8 ? -7 * WORD : conventions_of(layout.arch)->bytecode_pointer_offset;
    uint64_t queue = vm_get(vm, 0, VM_INTERPRETER);
    layout.interpreter_start = vm_get(vm, queue, QUEUE_START);
    layout.interpreter_end = layout.interpreter_start + vm_get(vm, queue, QUEUE_SIZE);
    layout.call_stub_return = vm_get(vm, 0, VM_CALL_STUB_RETURN);
    read_heaps(vm, &layout);
    find_counters(vm, &layout);
    layout.has_narrow_references = read_flag(vm, "UseCompressedOops", 1);
    if (vm_has(vm, NMETHOD_SWEEP_MARK) && read_flag(vm, "UseCodeCacheFlushing", 1))
        layout.fresh_hotness = (int32_t)(read_flag(vm, "ReservedCodeCacheSize", WORD) / MIB * 2);
    buffer_append(&reply->data, &layout, sizeof layout);
    reply->until_ns = UINT64_MAX;
    return 0;
}
