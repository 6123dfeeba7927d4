-- The tables of one ClickHouse node. `perfctl push` creates them if they are missing and it may.
-- A row that is sent twice has the same key both times, so read perfd_counts with FINAL.

CREATE TABLE IF NOT EXISTS perfd_functions (
    function UInt64, -- a hash of the rest
    kind UInt8,      -- 0 native, 1 kernel, 2 JIT, 3 interpreted, 4 inlined
    name String,     -- mangled; empty if it has none
    file String,     -- with no name: @ and its address, where that is not its offset
    start UInt64,    -- its offset in the object
    object String,
    build_id String
) ENGINE = ReplacingMergeTree() ORDER BY function;

CREATE TABLE IF NOT EXISTS perfd_stacks (
    stack UInt64,           -- a hash of the rest
    ending UInt8,           -- 0 complete, 1 joined, others cut
    functions Array(UInt64) -- outermost first
) ENGINE = ReplacingMergeTree() ORDER BY stack SETTINGS index_granularity = 256;

-- A row is what one thread did within one chunk of a snapshot and one slice of 15 s. Each chunk
-- also has a row with no event, which says when sampling ran and what was lost.
CREATE TABLE IF NOT EXISTS perfd_counts (
    time DateTime, -- the start of the slice
    snapshot UInt64,
    number UInt64,
    host String,
    labels Array(String), -- name=value
    service String,
    pid UInt32,
    tid UInt32,
    process String,
    thread String,
    cgroup String,
    unit String,
    container_id String,
    container String,
    pod String,
    namespace String,
    event String,
    weight_name String, -- cpu for CPU time
    weight_unit UInt8,  -- 0 count, 1 nanoseconds, 2 bytes
    event_key UInt64,   -- a hash of those three, which is quicker to group by
    process_key UInt64, -- likewise of process,
    thread_key UInt64,  -- of thread,
    cgroup_key UInt64,  -- of the columns from cgroup to namespace,
    host_key UInt64,    -- and of host and labels
    stacks Array(UInt64),
    counts Array(UInt64),  -- of samples, for each stack
    weights Array(UInt64), -- likewise
    since_ns UInt64,
    until_ns UInt64,
    lost Array(UInt64) -- samples: in a full ring, for lack of memory, on the way to disk
) ENGINE = ReplacingMergeTree() PARTITION BY toDate(time) ORDER BY (time, snapshot, number);
