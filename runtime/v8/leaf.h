/* How to leave generated code that was interrupted, and so may not have its frame. */
#pragma once

#include "common/index/rule.h"
#include "runtime/v8/layout.h"

/* See V8_ITEM_LEAF. */
typedef struct V8Leaf {
    V8Tier tier;
    uint64_t first_bytes;
    Cursor code;
} V8Leaf;

UnwindRule v8_leaf_rule(Arch arch, const V8Leaf *leaf, bool is_in_prologue);

/* For a regular expression that has its frame. */
UnwindRule v8_regexp_rule(Arch arch);
