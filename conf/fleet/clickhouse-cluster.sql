-- The tables of a cluster named perfd. First run clickhouse.sql in a database perfd_shard on every
-- node. Then run this on the nodes that clients use, in the database that their URL names.
-- A row that is sent twice must reach the same shard, so each table is sharded by its key.

CREATE TABLE IF NOT EXISTS perfd_functions AS perfd_shard.perfd_functions
ENGINE = Distributed(perfd, perfd_shard, perfd_functions, function);

CREATE TABLE IF NOT EXISTS perfd_stacks AS perfd_shard.perfd_stacks
ENGINE = Distributed(perfd, perfd_shard, perfd_stacks, stack);

CREATE TABLE IF NOT EXISTS perfd_counts AS perfd_shard.perfd_counts
ENGINE = Distributed(perfd, perfd_shard, perfd_counts, snapshot);
