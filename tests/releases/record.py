"""record.py DIRECTORY: makes what is missing there of a release's fixtures. `make fixtures` runs it
as root, in a mount namespace of its own."""

import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

from clickhouse import Cluster
from harness import PYTHON, ROOT, Cgroup, Perfd, cgroup2_root, compile_program, perfctl, run
from release import Release, converse, flags

HERE = Path(__file__).parent
PROGRAMS = Path("/srv/shop")
CONTAINER_ID = "c0ffee42" * 8
CONTAINER_LABELS = {"io.kubernetes.container.name": "cart", "io.kubernetes.pod.name": "cart-0",
                    "io.kubernetes.pod.namespace": "shop"}
LABELS = "[Labels]\nregion=eu\n"
TRIGGERS = """[Trigger page]
When=manual
Before=1s
After=200ms
Frequency=199
Cooldown=1h

[Trigger runaway]
When=cpu-use
Unit=absent
Above=90%
For=10s

[Trigger stall]
When=io-pressure
Cgroup=/absent.slice
Above=40%
"""
PYTHON_PROGRAM = "def price(n):\n    return sum(range(n))\n\nwhile True:\n    price(1000)\n"
LEDGER = """import threading, time

def post():
    with lock, lock:
        pass

def remember():
    entries.append(b"x" * 2**20)

lock, entries = threading.Lock(), []
threading.Thread(target=post).start()
while True:
    remember()
    time.sleep(0.25)
"""

CALLS = [dict(zip(("method", "parameters", "more"), call)) for call in [
    ("org.varlink.service.GetInfo", {}, False),
    ("io.perfd.Stop", {"id": 1}, False),
    ("io.perfd.Capture", {"secs": 0.2}, True),
    ("io.perfd.Capture", {"secs": 0.1, "comm": "spinner", "frequency": 49, "keep_failed": True,
                          "select": [{"key": "label", "value": "region=eu"}]}, False),
    ("io.perfd.Capture", {"secs": 0.1, "event": "page-faults", "period": 10}, False),
    ("io.perfd.Trigger", {"name": "page"}, True),
    ("io.perfd.Flush", {}, False),
    ("io.perfd.Status", {}, False),
    ("io.perfd.Rotate", {}, False),
    ("io.perfd.ListEvents", {}, False),
    ("io.perfd.Stop", {"id": 999}, False),
    ("io.perfd.Trigger", {"name": "page"}, False),
    ("io.perfd.Capture", {"pid": 1}, False),
    ("io.perfd.Capture", {"secs": -1}, False),
    ("io.perfd.Capture", {"secs": "ten"}, False),
    ("io.perfd.Absent", {}, False)]]


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def set_the_scene():
    """A host called web-1, with its own programs, state directory and container."""
    for directory in ("/srv", "/var/lib"):
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", directory)
    PROGRAMS.mkdir()
    (PROGRAMS / "boot_id").write_text("01234567-89ab-4def-8123-456789abcdef\n")
    run("mount", "--bind", PROGRAMS / "boot_id", "/proc/sys/kernel/random/boot_id")
    container = Path("/var/lib/docker/containers", CONTAINER_ID)
    container.mkdir(parents=True)
    write_json(container / "config.v2.json", {"Config": {"Labels": CONTAINER_LABELS}})

    (PROGRAMS / "prices.py").write_text(PYTHON_PROGRAM)
    (PROGRAMS / "ledger.py").write_text(LEDGER)
    shutil.copy(ROOT / "tests/bench/services/service.py", PROGRAMS)
    for source in ("e2e/programs/spinner.c", "truth/programs/jit.c", "truth/programs/frames.c"):
        compile_program(ROOT / "tests" / source, PROGRAMS / Path(source).stem, "-D_GNU_SOURCE")
    compile_program(ROOT / "tests/truth/programs/chain.cc", PROGRAMS / "chain", compiler="g++")
    compile_program(ROOT / "tests/e2e/programs/waits.c", PROGRAMS / "waits", "-static",
                    "-fno-omit-frame-pointer")
    os.environ["LD_PRELOAD"] = str(
        compile_program(HERE / "disguise.c", PROGRAMS / "disguise.so", "-shared", "-fPIC"))
    os.environ["XDG_CACHE_HOME"] = "/var/lib/cache"


def daemon(cgroup, *settings, config=LABELS, **options):
    shutil.rmtree("/var/lib/perfd", ignore_errors=True)
    return Perfd(cgroup, *settings, config=config, args=["--state-dir", "/var/lib/perfd"],
                 **options)


def start(cgroup, *argv):
    """By a shell, which is then its parent."""
    return cgroup.start("sh", "-c", '"$@"; :', "sh", *argv)


def rotate(perfd, path):
    shutil.copyfile(perfd.ctl("rotate").stdout.strip(), path)


def record_cpu(shop, out):
    """Native, C++, kernel, generated and Python frames, in several chunks. Cut in the last one
    with samples, it is also what a power cut leaves."""
    container = shop.child(f"docker-{CONTAINER_ID}.scope")
    with daemon(shop, "Sampling.CommandLines=yes") as perfd:
        for cgroup, *argv in ((shop.child("api.service"), PROGRAMS / "spinner"),
                              (container, PROGRAMS / "chain"),
                              (shop.child("rules.service"), PROGRAMS / "jit", "framed"),
                              (shop.child("wipe.service"), "dd", "if=/dev/zero", "of=/dev/null"),
                              (shop.child("prices.service"), PYTHON, PROGRAMS / "prices.py")):
            process = start(cgroup, *argv)
            cgroup.wait_for_cpu(0.01)
            perfd.call("io.perfd.Flush")
            cgroup.wait_for_cpu(0.08)
            (cgroup.path / "cgroup.freeze").write_text("1")
            whole = Path(perfd.call("io.perfd.Flush")["parameters"]["path"]).read_bytes()
            assert process.poll() is None
        rotate(perfd, out / "cpu.perfd.zst")
    (out / "cut.perfd.zst").write_bytes(whole[:-50])


def record_lossy(shop, out):
    """Joined and cut stacks, and the samples that a stopped perfd loses."""
    with daemon(shop, "Sampling.LiveStack=no", frequency=999) as perfd:
        for mode in ("descent", "untouched_pages", "coroutine"):
            cgroup = shop.child(f"{mode}.service")
            start(cgroup, PROGRAMS / "frames", mode)
            cgroup.wait_for_cpu(0.1 if mode == "descent" else 0.02)
            perfd.call("io.perfd.Flush")
            cgroup.kill()
        start(shop.child("api.service"), PROGRAMS / "spinner")
        perfd.process.send_signal(signal.SIGSTOP)
        shop.wait_for_cpu(1)
        perfd.process.send_signal(signal.SIGCONT)
        shop.wait_for_cpu(0.05)
        rotate(perfd, out / "lossy.perfd.zst")


def record_captures(shop, out):
    with daemon(shop) as perfd:
        for name, option, *argv in (("waits", "--off-cpu", "naps", 5),
                                    ("kmem", "--event=kmem", "churn", 20)):
            perfd.ctl("capture", option, "-o", out / f"{name}.perfd.zst", "--focus", "nap|churn",
                      "--", PROGRAMS / "waits", *argv, preexec_fn=shop.enter)


def record_history(shop, out):
    """A service with a burst in one function, a deadlock, and a process that grows."""
    switch = PROGRAMS / "share"
    switch.write_text("0")
    with daemon(shop) as perfd:
        start(shop.child("orders.service"), PYTHON, PROGRAMS / "service.py", switch)
        start(shop.child("ledger.service"), PYTHON, PROGRAMS / "ledger.py")
        for share in (0.5, 0, None):
            time.sleep(15)
            (PROGRAMS / "next").write_text(str(share or 0))
            (PROGRAMS / "next").rename(switch)
        rotate(perfd, out / "history.perfd.zst")
        perfd.ctl("capture", "--memory", "--secs", 3, "--unit", "ledger", "-o",
                  out / "growth.perfd.zst")


def record_import(_, out):
    """Of perf's sections it keeps those that say little about the machine."""
    data = PROGRAMS / "perf.data"
    run("perf", "record", "-N", "-g", "-k", "monotonic", "-o", data, "-e",
        "cpu-clock/period=100000/u", "-e", "page-faults/period=40,name=faults/u", "--",
        PROGRAMS / "waits", "faults", 500)
    records = map(json.loads, perfctl("dump", data, "--format", "json").stdout.splitlines())
    wanted = ("HOSTNAME", "ARCH", "NRCPUS", "EVENT_DESC", "SAMPLE_TIME", "CLOCK_DATA", "BUILD_ID")
    perfctl("pack", "-", "-o", out / "events.data", input="".join(
        json.dumps(record) + "\n" for record in records
        if record.get("section", "ARCH") in wanted and record.get("pid") != 2**32 - 1))
    perfctl("import", out / "events.data", "-o", out / "import.perfd.zst")


def record_calls(shop, out):
    """The config has every key, at its default."""
    keys = re.findall(r"^(\[[A-Z]\w+\]|#\w+=.*)$", (ROOT / "conf/perfd.conf").read_text(), re.M)
    config = "\n".join(key.lstrip("#") for key in keys if key != "[Labels]")
    (out / "perfd.conf").write_text(f"{config}\n{LABELS}\n{TRIGGERS}")
    with daemon(shop, config=(out / "perfd.conf").read_text()) as perfd:
        start(shop.child("api.service"), PROGRAMS / "spinner")
        calls = converse(perfd, CALLS)
        described = perfd.call("org.varlink.service.GetInterfaceDescription", interface="io.perfd")
    (out / "io.perfd.varlink").write_text(described["parameters"]["description"])
    for reply in (reply for each in calls for reply in each["replies"]):
        if "failed" in reply["parameters"]:
            reply["parameters"]["failed"] = ""  # a stack's bytes are not for publishing
    listed = next(each for each in calls if each["call"]["method"] == "io.perfd.ListEvents")
    events = listed["replies"][0]["parameters"]["events"]
    events[:] = [each for each in events if each["kind"] in ("software", "combined")]
    (out / "calls.json").write_text("[\n" + ",\n".join(map(json.dumps, calls)) + "\n]\n")


def record_outputs(_, out):
    """As on any other machine: without the programs that were sampled."""
    del os.environ["LD_PRELOAD"]
    shutil.rmtree(PROGRAMS)
    shutil.copy(HERE / "commands", out)
    release = Release(out)
    (out / "cursor").unlink(missing_ok=True)
    write_json(out / "pushed.json", release.push(out / "cursor"))
    write_json(out / "flags.json", flags())
    (out / "outputs").mkdir()
    for name in release.commands:
        assert (out / "outputs" / name).write_bytes(release.run(name)), f"{name} is empty"


def record_tables(snapshots, out):
    out.mkdir()
    with Cluster(shutil.which("clickhouse-server"), 1) as (node,):
        perfctl("push", snapshots / "cpu.perfd.zst", "--clickhouse", node.url)
        with open(out / "dump.sql", "w") as dump:
            for table in "perfd_functions", "perfd_stacks", "perfd_counts":
                create = node.sql(f"SHOW CREATE TABLE {table} FORMAT TSVRaw")
                rows = node.sql(f"SELECT * FROM {table} FORMAT Values").replace("),(", "),\n(")
                dump.write(f"{create.replace('default.', '')};\n"
                           f"INSERT INTO {table} VALUES\n{rows};\n")
        (out / "report.folded").write_text(
            perfctl("report", "--clickhouse", node.url, "--format", "folded").stdout)


def main(out):
    out.mkdir(exist_ok=True)
    set_the_scene()
    for result, record in (("cpu.perfd.zst", record_cpu), ("lossy.perfd.zst", record_lossy),
                           ("kmem.perfd.zst", record_captures), ("events.data", record_import),
                           ("history.perfd.zst", record_history),
                           ("calls.json", record_calls), ("outputs", record_outputs)):
        if not (out / result).exists():
            with Cgroup(cgroup2_root() / "shop.slice") as shop:
                record(shop, out)
    if not (HERE / "tables" / out.name).exists():
        record_tables(out, HERE / "tables" / out.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
