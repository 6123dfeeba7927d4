/* What the .NET driver and its decoder share. */
#pragma once

#include "runtime/query.h"

/* The offsets that differ between versions. The others are constants where they are used. */
typedef struct DotnetLayout {
    uint64_t debugger_table; /* the ELF address of g_dacTable */
    uint16_t major;
    uint16_t module_assembly;     /* Module::m_pPEAssembly */
    uint16_t module_ready_to_run; /* Module::m_pReadyToRunInfo */
    uint16_t image_layout;        /* PEImage::m_pLayouts[IMAGE_LOADED] */
    uint16_t entry_buckets;       /* of ReadyToRunInfo::m_entryPointToMethodDescMap */
    uint16_t dynamic_name;        /* DynamicMethodDesc::m_pszMethodName */
    uint16_t patchpoint_locals;   /* PatchpointInfo::m_numberOfLocals */
} DotnetLayout;

/* words: an address, and whether it is in a call that is still going on. The answer has the
 * method's frame and an UnwindRule. A stub has no frame, and RULE_NONE. */
#define QUERY_METHOD QUERY_OWN
