#include "client/verbs/verbs.h"

const Verb verbs[] = {
    {"capture", verb_capture, "[-- COMMAND...]", "Profile what runs now, or a command",
     .runs_command = true,
     .examples = "perfctl capture --pid 1234 --secs 10\n"
                 "perfctl capture --unit nginx --before 30s -o incident.html\n"
                 "perfctl capture --frequency 999 --tree -- make"},
    {"report", verb_report, "[FILE|DIR]...",
     "Show what ran, from history (by default the last 10 minutes) or files",
     .most_arguments = ARGUMENTS_ANY,
     .examples = "perfctl report --since 03:10 --until 03:15\n"
                 "perfctl report --since yesterday --peak 1min\n"
                 "perfctl report --unit postgresql --sort process,function\n"
                 "perfctl report perf.data -o flames.svg"},
    {"diff", verb_diff, "BEFORE AFTER | [FILE|DIR]... --vs [OPTION]... [FILE|DIR]...",
     "Show what grew and what shrank between two windows or files", .most_arguments = ARGUMENTS_ANY,
     .examples = "perfctl diff old.perfd.zst new.perfd.zst\n"
                 "perfctl diff --unit api --since -20m --until -10m --vs --since -10m\n"
                 "perfctl diff --since today --shares --build-id 3fa9 --vs --build-id 81c2"},
    {"changes", verb_changes, "[FILE|DIR]...",
     "Find when services changed (by default in the last hour), and what did it",
     .most_arguments = ARGUMENTS_ANY,
     .examples = "perfctl changes\n"
                 "perfctl changes --since 'yesterday 22:00' --until 06:00 --unit api"},
    {"top", verb_top, "", "Watch live, from units to processes to functions to callers",
     .examples = "perfctl top\nperfctl top --unit nginx --user --interval 5"},
    {"stacks", verb_stacks, "", "Show what every thread is doing or waiting for, now",
     .examples = "perfctl stacks --pid 1234\nperfctl stacks --unit postgresql --user"},
    {"status", verb_status, "", "Show what perfd samples, keeps, loses and costs",
     .examples = NULL},
    {"doctor", verb_doctor, "", "Check the machine, and say what would give better stacks",
     .examples = NULL},
    {"list", verb_list, "[FILE|DIR]...", "List snapshots", .most_arguments = ARGUMENTS_ANY},
    {"events", verb_events, "[PATTERN]...", "List the events that this machine can sample",
     .most_arguments = ARGUMENTS_ANY,
     .examples = "perfctl events hardware\n"
                 "perfctl events 'sched:*'"},
    {"trigger", verb_trigger, "[NAME]",
     "Fire a trigger and print its snapshot's path, or list them", .most_arguments = 1},
    {"rotate", verb_rotate, "", "Close the open snapshot, and print its path", .examples = NULL},
    {"vacuum", verb_vacuum, "", "Apply new limits now, though they delete much history",
     .examples = NULL},
    {"verify", verb_verify, "[FILE|DIR]...", "Check that snapshots are whole",
     .most_arguments = ARGUMENTS_ANY},
    {"import", verb_import, "perf.data -o OUT.perfd.zst", "Turn a perf.data file into a snapshot",
     .least_arguments = 1, .most_arguments = 1,
     .examples = "perfctl import perf.data -o run.perfd.zst\n"
                 "perf record -g -o - -- make | perfctl import - -o make.perfd.zst"},
    {"dump", verb_dump, "perf.data", "Print every record and field of a perf.data file",
     .least_arguments = 1, .most_arguments = 1,
     .examples = "perfctl dump perf.data | less\n"
                 "perfctl dump perf.data --format json --anonymize | perfctl pack - -o clean.data"},
    {"pack", verb_pack, "FILE.json -o OUT", "Turn the JSON from dump back into perf.data",
     .least_arguments = 1, .most_arguments = 1,
     .examples = "perfctl dump perf.data --format json | jq -c 'select(.pid != 1)' |\n"
                 "    perfctl pack - -o edited.data"},
    {"push", verb_push, "[DIR]", "Send new samples to Pyroscope or ClickHouse", .most_arguments = 1,
     .examples = "perfctl push --pyroscope https://pyroscope.example.com --cursor cursor\n"
                 "perfctl push gathered/ --clickhouse http://localhost:8123 --cursor cursor"},
    {0},
};
