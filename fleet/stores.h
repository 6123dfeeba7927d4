/* The verbs for stores. Each argument is NAME=VALUE, as client/input/fleet_call.c writes it. */
#pragma once

int fleet_push_to_clickhouse(int argc, char **argv);
int fleet_push_to_pyroscope(int argc, char **argv);

/* Writes a snapshot to standard output. */
int fleet_query_clickhouse(int argc, char **argv);
