/* Where a JVM keeps what the decoder reads. The VMStructs tables say, but only once it runs. */
#pragma once

#include <stdint.h>

#define CODE_HEAPS_MAX 4

/* Each has the names that it has had. Those that start with '?' are not in all versions. */
#define HOTSPOT_FIELDS(ROW)                                                                        \
    ROW(VM_VERSION, "Abstract_VM_Version::_vm_major_version")                                      \
    ROW(VM_THREAD_COUNT, "Threads::_number_of_threads")                                            \
    ROW(VM_FLAGS, "? JVMFlag::flags Flag::flags")                                                  \
    ROW(VM_FLAG_COUNT, "? JVMFlag::numFlags Flag::numFlags")                                       \
    ROW(FLAG_NAME, "? JVMFlag::_name Flag::_name")                                                 \
    ROW(FLAG_ADDRESS, "? JVMFlag::_addr Flag::_addr")                                              \
    ROW(FLAG_SIZEOF, "? JVMFlag Flag")                                                             \
    ROW(VM_JAVA_HEAP, "Universe::_collectedHeap")                                                  \
    ROW(JAVA_HEAP_COLLECTIONS, "CollectedHeap::_total_collections")                                \
    ROW(VM_HAS_AGENT, "JvmtiExport::_can_hotswap_or_post_breakpoint")                              \
    ROW(VM_PERF_DATA, "? PerfMemory::_prologue")                                                   \
    ROW(PERF_FIRST, "? PerfDataPrologue::entry_offset")                                            \
    ROW(PERF_COUNT, "? PerfDataPrologue::num_entries")                                             \
    ROW(COUNTER_LENGTH, "? PerfDataEntry::entry_length")                                           \
    ROW(COUNTER_NAME, "? PerfDataEntry::name_offset")                                              \
    ROW(COUNTER_DATA, "? PerfDataEntry::data_offset")                                              \
    ROW(VM_CALL_STUB_RETURN, "StubRoutines::_call_stub_return_address")                            \
    ROW(VM_INTERPRETER, "AbstractInterpreter::_code")                                              \
    ROW(QUEUE_START, "StubQueue::_stub_buffer")                                                    \
    ROW(QUEUE_SIZE, "StubQueue::_buffer_limit")                                                    \
    ROW(VM_CODE_HEAP, "? CodeCache::_heap")                                                        \
    ROW(VM_CODE_HEAPS, "? CodeCache::_heaps")                                                      \
    ROW(ARRAY_LENGTH, "GrowableArrayBase::_len GenericGrowableArray::_len")                        \
    ROW(ARRAY_DATA, "GrowableArray<int>::_data")                                                   \
    ROW(HEAP_MEMORY, "CodeHeap::_memory")                                                          \
    ROW(HEAP_SEGMENT_MAP, "CodeHeap::_segmap")                                                     \
    ROW(HEAP_SEGMENT_BITS, "CodeHeap::_log2_segment_size")                                         \
    ROW(SPACE_START, "VirtualSpace::_low_boundary")                                                \
    ROW(SPACE_END, "VirtualSpace::_high_boundary")                                                 \
    ROW(BLOCK_SEGMENTS, "HeapBlock::Header::_length")                                              \
    ROW(BLOCK_IS_USED, "HeapBlock::Header::_used")                                                 \
    ROW(BLOCK_SIZEOF, "HeapBlock")                                                                 \
    ROW(BLOB_NAME, "CodeBlob::_name")                                                              \
    ROW(BLOB_SIZE, "CodeBlob::_size")                                                              \
    ROW(BLOB_FRAME_WORDS, "CodeBlob::_frame_size")                                                 \
    ROW(BLOB_CODE, "CodeBlob::_code_begin CodeBlob::_code_offset")                                 \
    ROW(BLOB_DATA, "CodeBlob::_data_offset")                                                       \
    ROW(BLOB_MUTABLE_DATA, "? CodeBlob::_mutable_data")                                            \
    ROW(BLOB_RELOCATIONS_SIZE, "? CodeBlob::_relocation_size")                                     \
    ROW(NMETHOD_METHOD, "nmethod::_method CompiledMethod::_method")                                \
    ROW(NMETHOD_ID, "nmethod::_compile_id")                                                        \
    ROW(NMETHOD_STUBS, "nmethod::_stub_offset")                                                    \
    ROW(NMETHOD_HANDLERS, "nmethod::_exception_offset")                                            \
    ROW(NMETHOD_DEOPT, "nmethod::_deoptimize_offset CompiledMethod::_deopt_handler_begin "         \
                       "nmethod::_deopt_handler_begin nmethod::_deopt_handler_offset "             \
                       "nmethod::_deopt_handler_entry_offset")                                     \
    ROW(NMETHOD_DEOPT_MH,                                                                          \
        "? nmethod::_deoptimize_mh_offset CompiledMethod::_deopt_mh_handler_begin "                \
        "nmethod::_deopt_mh_handler_begin nmethod::_deopt_mh_handler_offset")                      \
    ROW(NMETHOD_ORIGINAL_PC, "nmethod::_orig_pc_offset")                                           \
    ROW(NMETHOD_IMMUTABLE_DATA, "? nmethod::_immutable_data")                                      \
    ROW(NMETHOD_METADATA, "? nmethod::_metadata_offset")                                           \
    ROW(NMETHOD_SCOPES, "nmethod::_scopes_data_offset CompiledMethod::_scopes_data_begin")         \
    ROW(NMETHOD_PCS, "nmethod::_scopes_pcs_offset")                                                \
    ROW(NMETHOD_DEPENDENCIES, "? nmethod::_dependencies_offset")                                   \
    ROW(NMETHOD_SWEEP_MARK, "? nmethod::_stack_traversal_mark")                                    \
    ROW(PC_OFFSET, "PcDesc::_pc_offset")                                                           \
    ROW(PC_SCOPE, "PcDesc::_scope_decode_offset")                                                  \
    ROW(PC_SIZEOF, "PcDesc")                                                                       \
    ROW(METHOD_BODY, "Method::_constMethod")                                                       \
    ROW(METHOD_ENTRY, "Method::_from_interpreted_entry")                                           \
    ROW(METHOD_INTERPRETER_ENTRY, "Method::_i2i_entry")                                            \
    ROW(BODY_POOL, "ConstMethod::_constants")                                                      \
    ROW(BODY_FLAGS, "ConstMethod::_flags ConstMethod::_flags._flags")                              \
    ROW(BODY_CODE_SIZE, "ConstMethod::_code_size")                                                 \
    ROW(BODY_NAME, "ConstMethod::_name_index")                                                     \
    ROW(BODY_SIZEOF, "ConstMethod")                                                                \
    ROW(POOL_CLASS, "ConstantPool::_pool_holder")                                                  \
    ROW(POOL_LENGTH, "ConstantPool::_length")                                                      \
    ROW(POOL_FILE, "? ConstantPool::_source_file_name_index")                                      \
    ROW(POOL_SIZEOF, "ConstantPool")                                                               \
    ROW(CLASS_NAME, "Klass::_name")                                                                \
    ROW(CLASS_FILE, "? InstanceKlass::_source_file_name_index")                                    \
    ROW(THREAD_OBJECT, "? JavaThread::_threadObj")                                                 \
    ROW(VM_NARROW_BASE, "? Universe::_narrow_oop._base CompressedOops::_narrow_oop._base "         \
                        "CompressedOops::_base")                                                   \
    ROW(VM_NARROW_SHIFT, "? Universe::_narrow_oop._shift CompressedOops::_narrow_oop._shift "      \
                         "CompressedOops::_shift")                                                 \
    ROW(SYMBOL_LENGTH, "Symbol::_length")                                                          \
    ROW(SYMBOL_BODY, "Symbol::_body")

#define FIELD_ID_OF(id, names) id,
typedef enum FieldId {
    HOTSPOT_FIELDS(FIELD_ID_OF) FIELD_COUNT
} FieldId;

/* Collector 0 is the young one, which frees neither code nor methods. */
typedef enum CounterId {
    COUNT_OF_COLLECTOR_1,
    COUNT_OF_COLLECTOR_2,
    COUNT_OF_UNLOADED_CLASSES,
    COUNTERS_MAX,
} CounterId;

typedef struct CodeHeap {
    uint64_t start, end;
    uint64_t segment_map;
    uint64_t segment_bits;
} CodeHeap;

typedef struct HotspotLayout {
    uint64_t places[FIELD_COUNT]; /* an offset, a static field's address, or a type's size */
    uint8_t sizes[FIELD_COUNT];   /* 0 for what this version lacks */

    uint16_t version, arch;
    uint32_t has_narrow_references;
    uint64_t interpreter_start, interpreter_end;
    uint64_t call_stub_return;
    CodeHeap heaps[CODE_HEAPS_MAX];
    uint64_t counters[COUNTERS_MAX]; /* their addresses, or 0 */
    int32_t fresh_hotness;           /* of a new nmethod; 0 if sweeps do not lower it */
    int32_t bytecode_pointer_offset; /* from an interpreter's frame pointer */

    /* From the binary: the ELF addresses of the symbols that describe the tables. */
    uint64_t symbols[12];
} HotspotLayout;
