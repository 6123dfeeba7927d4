"""perfctl changes on busy services in C, Python and Java, into which changes are injected.

A round of two minutes gives each service a steady window, a change of a tenth and one of a third.
Copies of the services share the CPUs, and the rate rises with them, so that each has the samples of
one of three at 99 Hz. BENCH_SCALE=10 gives 108 trials of each kind.
"""

import json
import math
import time
from pathlib import Path

from bench_history import SINCE, cost_of
from harness import BUILD, Cgroup, Perfd, run
from meter import SCALE
from table import Row

SOURCES = Path(__file__).parent / "services"
ROUND = [(0, 45), (0.1, 30), (0, 30), (1 / 3, 15)]  # the share of check_address, and seconds
COPIES = 4
WARM_UP = 30 * COPIES


def start_services(load, directory, switch):
    run("gcc", "-O2", "-o", directory / "service", SOURCES / "service.c")
    run("javac", "-d", directory, SOURCES / "Service.java")
    commands = ([directory / "service"], ["/usr/bin/python3", SOURCES / "service.py"],
                ["java", "-cp", directory, "Service"])
    return [load.start(*command, switch).pid for command in commands * COPIES]


def set_share(switch, share):
    switch.with_suffix(".new").write_text(str(share))
    switch.with_suffix(".new").rename(switch)
    return time.time()


def findings(perfd, pid, since, until):
    return json.loads(perfd.ctl("changes", "--json", "--pid", pid, "--since", f"@{since:.3f}",
                                "--until", f"@{until:.3f}").stdout)["changes"]


def edge_error(found, since, until):
    """Of the first finding, if it has the right function."""
    if not found or not found[0]["function"].endswith("check_address"):
        return math.inf
    return max(abs(found[0]["since_ns"] / 1e9 - since), abs(found[0]["until_ns"] / 1e9 - until))


def measure():
    with Cgroup() as load, Perfd(load, frequency=99 * COPIES) as perfd:
        switch = perfd.directory / "share"
        set_share(switch, 0)
        pids = start_services(load, perfd.directory, switch)
        time.sleep(WARM_UP)
        edges = []
        for share, seconds in ROUND * math.ceil(3.4 * SCALE / COPIES) + ROUND[:1]:
            edges.append(set_share(switch, share))
            time.sleep(seconds)
        edges.append(time.time())
        load.kill()

        trials = [(pid, edges[first:first + 6]) for pid in pids
                  for first in range(0, len(edges) - 5, len(ROUND))]
        tenths = [edge_error(findings(perfd, pid, t[0], t[3]), t[1], t[2]) for pid, t in trials]
        thirds = [edge_error(findings(perfd, pid, t[2], t[5]), t[3], t[4]) for pid, t in trials]
        false = [bool(findings(perfd, pid, t[0] + 1, t[1])) for pid, t in trials]
        count = len(trials)
        yield Row(f"a tenth for 30 s is found and named, of {count}",
                  100 * sum(error < 15 for error in tenths) / count, unit="%", at_least=95)
        yield Row("the worst edge of a third", max(thirds), unit="s", at_most=2)
        yield Row("steady windows with a finding", 100 * sum(false) / count, unit="%", at_most=1)

        seed, hour = perfd.directory / "seed.perfd.zst", perfd.directory / "hour"
        perfd.ctl("report", "-o", seed)
        run(BUILD / "tools/stretch_history", seed, hour, SINCE, 3600, 8)
        for name, history in (("this history", perfd.state), ("an hour of 8 CPUs", hour)):
            yield Row(f"time for {name}, beside report",
                      *(cost_of(BUILD / "perfctl", verb, history, repeats=7).seconds
                        for verb in ("changes", "report")), "s", at_most=2, of_peer=True)
