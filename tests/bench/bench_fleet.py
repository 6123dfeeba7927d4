"""The cost of a push beside perfd's own, and a fleet's report from ClickHouse beside the files'."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from bench_history import SINCE, cost_of
from clickhouse import Cluster
from harness import BUILD, ROOT, Cgroup, Perfd, perfctl, run, wait_for
from loads import MIXED
from meter import MB, SCALE
from stand_in import Server
from table import Row

HOSTS = int(1000 * min(SCALE, 1))
BUSY_PERCENT = 5  # of one CPU, which keeps 1,000 hosts' hour to 18 million samples


def push_cost(directory, store, url, cursor):
    return cost_of(BUILD / "perfctl", "push", directory, f"--{store}", url, "--cursor", cursor,
                   repeats=1)


def stored(nodes, table):
    """Its rows and bytes on disk."""
    for node in nodes:
        node.sql(f"OPTIMIZE TABLE perfd_shard.perfd_{table} FINAL")
    query = ("SELECT sum(rows), sum(bytes_on_disk) FROM system.parts "
             f"WHERE active AND database = 'perfd_shard' AND table = 'perfd_{table}'")
    return map(sum, zip(*(map(int, node.sql(query).split()) for node in nodes)))


def one_host(directory, nodes, server):
    """The fifth minute of the mixed load, pushed as the timer would. Leaves a seed."""
    urls = {"clickhouse": nodes[0].url, "pyroscope": server.url}
    with Cgroup() as load, Perfd(load) as perfd:
        load.start(*MIXED)
        wait_for(lambda: perfd.status()["samples"]["recorded"], "samples")
        spent = samples = 0
        for _ in range(5):
            time.sleep(60 * min(SCALE, 1))
            earlier_spent, spent = spent, perfd.home.cpu_seconds()
            earlier_samples, samples = samples, perfd.status()["samples"]["written"]
            server.requests.clear()
            costs = {store: push_cost(perfd.state, store, url, directory / store)
                     for store, url in urls.items()}
            sent = {"Pyroscope": sum(len(request.body) for request in server.requests)}
            server.requests.clear()
            push_cost(perfd.state, "clickhouse", server.url, directory / "sized")
            sent["ClickHouse"] = sum(len(request.body) for request in server.requests)
        load.kill()
        perfd.ctl("report", "-o", directory / "seed.perfd.zst")
        for store, cost in costs.items():
            yield Row(f"push to {store}: CPU for a minute", 1000 * cost.cpu_seconds,
                      1000 * (spent - earlier_spent), "ms", at_most=1 / 5, of_peer=True)
        for store, size in sent.items():
            yield Row(f"  {store}: bytes sent per sample", size / (samples - earlier_samples),
                      unit="B", at_most=15 if store == "ClickHouse" else None)
        perfd.stop()
        push_cost(perfd.state, "pyroscope", server.url, directory / "pyroscope")
        idle = push_cost(perfd.state, "pyroscope", server.url, directory / "pyroscope")
        yield Row("  with nothing to send", 1000 * idle.cpu_seconds, unit="ms")
    for table in ("counts", "stacks", "functions"):
        rows, size = stored(nodes, table)
        yield Row(f"  perfd_{table}: {rows:,} rows; bytes per sample", size / samples, unit="B")
        for node in nodes:
            node.sql(f"TRUNCATE TABLE perfd_shard.perfd_{table}")


def backlog(directory, server):
    run(BUILD / "tools/stretch_history", directory / "seed.perfd.zst", directory / "backlog", SINCE,
        int(1800 * min(SCALE, 1)), 8)
    for store in ("clickhouse", "pyroscope"):
        cost = push_cost(directory / "backlog", store, server.url, directory / f"backlog-{store}")
        server.requests.clear()
        yield Row(f"push to {store}: memory for 8 CPUs' backlog", cost.peak_bytes / MB, unit="MB",
                  at_most=64)


def fleet(directory, nodes):
    files = directory / "fleet"
    run(BUILD / "tools/stretch_history", directory / "seed.perfd.zst", files, SINCE, 3600, 1, HOSTS,
        BUSY_PERCENT, timeout=1800)
    cost = push_cost(files, "clickhouse", nodes[0].url, directory / "fleet-cursor")
    yield Row(f"push of {HOSTS:,} hosts' hour: memory", cost.peak_bytes / MB, unit="MB", at_most=64)
    rows, size = stored(nodes, "counts")

    sources = (["--clickhouse", nodes[0].url], [files])
    ours, theirs = (json.loads(perfctl("report", *source, "--json", "--sort", "function",
                                       timeout=1800).stdout)["events"][0] for source in sources)
    assert ours["weight"] == theirs["weight"]
    yield Row("  samples in ClickHouse, and in the files", ours["samples"], theirs["samples"],
              at_least=1, at_most=1, of_peer=True)
    yield Row(f"  perfd_counts: {rows:,} rows; bytes per row", size / rows, unit="B")
    ours, theirs = (cost_of(BUILD / "perfctl", "report", *source, repeats=2) for source in sources)
    yield Row("  report from ClickHouse, and from the files", ours.seconds, theirs.seconds, "s",
              at_most=1 / 5, of_peer=True)


def measure():
    os.environ["no_proxy"] = "127.0.0.1"
    with (tempfile.TemporaryDirectory() as name, Server() as server,
          Cluster(shutil.which("clickhouse-server"), 2) as nodes):
        for node in nodes:
            node.sql("CREATE DATABASE perfd_shard")
            node.script(ROOT / "conf/fleet/clickhouse.sql", "perfd_shard")
        nodes[0].script(ROOT / "conf/fleet/clickhouse-cluster.sql")
        yield from one_host(Path(name), nodes, server)
        yield from backlog(Path(name), server)
        yield from fleet(Path(name), nodes)
