"""Fresh recordings, against the installed perf."""

import gzip
import os
import re
import shutil
import signal
import socket
import subprocess
from collections import Counter

import pytest

import perf_data as pd
from harness import BUILD, ROOT, has_chain, parse_folded, perfctl, run, share, total, wait_for

pytestmark = pytest.mark.privileged

SOURCE = ROOT / "tests/e2e/programs/spinner.c"
CLOCK = ["-e", "cpu-clock", "-F", "999"]
DWARF = [*CLOCK, "--call-graph", "dwarf,16384"]
KINDS = {
    "frame pointer": [*CLOCK, "-g"],
    "dwarf": DWARF,
    "compressed": [*DWARF, "-z"],
    "build IDs in mappings": [*DWARF, "--buildid-mmap"],
    "two events": ["-e", "cpu-clock/period=1000000/,page-faults/period=1/", "-g"],
    "group": ["-e", "{cpu-clock,page-faults}:S", "-c", "1000000"],
    "tracepoints": ["-e", "sched:sched_process_exec,kmem:kmem_cache_alloc", "-g"],
    "many fields": [*CLOCK, "-d", "-W", "-I", "--phys-data", "--data-page-size", "--transaction",
                    "--code-page-size", "--all-cgroups", "--namespaces", "--switch-events", "-s",
                    "--sample-cpu", "-k", "monotonic"],
}


@pytest.fixture
def home(tmp_path, monkeypatch, tool):
    tool("perf")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path


@pytest.fixture(scope="module")
def program(build_program):
    return build_program("acmeledger", SOURCE, "-O0", "-fno-omit-frame-pointer")


def record(home, options, *command, piped=False):
    path = home / "perf.data"
    output = pd.perf(home, "record", "-q", "--no-bpf-event", *options, "-o", "-" if piped else path,
                     "--", *command, text=False).stdout
    if piped:
        path.write_bytes(output)
    return path


def perf_totals(home, path):
    found = {}
    script = pd.perf(home, "script", "-i", path, "-F", "period,event").stdout
    for period, event in re.findall(r"^ *(\d+) +(\S+): *$", script, re.MULTILINE):
        samples, weight = found.get(event, (0, 0))
        found[event] = (samples + 1, weight + int(period))
    return found


def folded(path, *args):
    return parse_folded(perfctl("report", path, "--format", "folded", *args).stdout)


def in_inner(stack):
    return has_chain(stack, "main", "outer", "inner")


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("kind", KINDS)
def test_import_and_round_trip_agree_with_perf(home, program, kind, piped):
    path = record(home, KINDS[kind], program, 0.15, piped=piped)
    expected = perf_totals(home, path)
    found = pd.totals(path)
    found.pop("kmem", None)  # worked out from the slab tracepoints, beside them
    assert expected and found == expected
    packed = pd.pack(pd.dump(path), home / "packed.data")
    assert perf_totals(home, packed) == expected
    if kind != "compressed":
        assert ([r.data for r in pd.parse(packed.read_bytes()).records]
                == [r.data for r in pd.parse(path.read_bytes()).records])
    if kind in ("frame pointer", "dwarf", "compressed", "build IDs in mappings"):
        stacks = folded(path)
        assert share(stacks, in_inner) > 0.8
        if kind != "frame pointer":
            assert all(s.mark is None and s.frames[0] == "_start" for s in stacks if in_inner(s))


@pytest.mark.parametrize("options", [[], ["-N"], ["-B"]], ids=["cache", "running", "no ID"])
def test_kernel_frames_have_perfs_names(home, options):
    path = record(home, [*CLOCK, *options], "dd", "if=/dev/urandom", "of=/dev/null", "count=60000")
    lines = pd.perf(home, "script", "-i", path, "-F", "ip,sym,dso").stdout.splitlines()
    theirs = Counter(line.split()[1] for line in lines if "kernel" in line)
    [(name, count)] = theirs.most_common(1)
    assert total(folded(path), lambda stack: stack.frames[-1:] == [f"{name}_[k]"]) == count


def test_another_kernel_gives_no_names(home):
    path = record(home, CLOCK, "dd", "if=/dev/urandom", "of=/dev/null", "count=60000")
    objects = pd.dump(path)
    for item in objects:
        for entry in item.get("build_ids", []):
            entry["file"]["build_id"] = "ab" * 20
    frames = [frame for stack in folded(pd.pack(objects, path)) for frame in stack.frames]
    assert any(frame.endswith("_[k]") for frame in frames)
    assert [frame for frame in frames if "+0x" not in frame and frame != "[unknown]"] == []


@pytest.mark.parametrize("options", [["-N"], ["-B"]], ids=["build ID", "inode"])
def test_a_binary_that_does_not_match_names_nothing(home, build_program, options):
    program = build_program("changing", SOURCE)
    path = record(home, [*DWARF, *options], program, 0.15)
    assert share(folded(path), in_inner) > 0.8

    root = home / "root"
    (root / program.parent.relative_to("/")).mkdir(parents=True)
    shutil.copy(program, root / program.relative_to("/"))
    program.write_bytes(build_program("other", SOURCE, "-Dinner=impostor").read_bytes())
    result = perfctl("report", path, "--format", "folded")
    assert "impostor" not in result.stdout and "changing+0x" in result.stdout
    assert f"No names from {program}" in result.stderr
    assert share(folded(path, "--symfs", root), in_inner) > 0.8


def test_a_program_replaced_during_the_recording_keeps_its_own_names(home, build_program):
    program = build_program("rebuilt", SOURCE)
    second = build_program("second", SOURCE, "-Dinner=impostor")
    path = record(home, CLOCK, "sh", "-c", 'set -e; "$0" 1; cp "$1" "$0.new"; mv "$0.new" "$0"; '
                  '"$0" 0.1', program, second)
    assert 0 < share(folded(path), lambda stack: "impostor" in stack.frames) < 0.3


def test_a_recording_in_several_files_is_refused(home, program):
    path = record(home, [*CLOCK, "--threads"], program, 0.05)
    assert "--threads" in perfctl("dump", path / "data", check=False).stderr


def test_a_deleted_binary_comes_from_perfs_cache(home, build_program):
    program = build_program("gone", SOURCE)
    path = record(home, DWARF, program, 0.15)
    program.unlink()
    assert share(folded(path), in_inner) > 0.8


def test_import_needs_no_root(home, program, public_directory):
    directory = public_directory / "importer"
    directory.mkdir()
    shutil.chown(directory, "nobody")
    for path in (record(home, DWARF, program, 0.15), *BUILD.glob("perf[cd]*")):
        shutil.copy(path, directory)
    (directory / "perf.data").chmod(0o644)
    run(directory / "perfctl", "import", "perf.data", "-o", "out.perfd.zst", cwd=directory,
        user="nobody", group="nogroup", extra_groups=[])
    assert share(folded(directory / "out.perfd.zst"), in_inner) > 0.8


def test_a_killed_perf_record_leaves_its_whole_records(home, program):
    path = home / "perf.data"
    recorder = subprocess.Popen(["perf", "record", "-q", *DWARF, "-o", path, "--", program],
                                start_new_session=True)
    try:
        wait_for(lambda: path.exists() and path.stat().st_size > 2**21, "samples")
    finally:
        os.killpg(recorder.pid, signal.SIGKILL)
        recorder.wait()
    result = perfctl("report", path, "--format", "folded")
    assert "unfinished" in result.stderr
    assert total(parse_folded(result.stdout), in_inner) > 80


def test_perf_reads_an_exported_capture(home, perfd, cgroup, spinner):
    cgroup.run(spinner, 0.5)
    cgroup.run("dd", "if=/dev/urandom", "of=/dev/null", "count=100000")
    snapshot, path = home / "history.perfd.zst", home / "export.data"
    perfd.ctl("report", "-o", snapshot)
    perfctl("report", snapshot, "--format", "perf", "-o", path)
    stacks = folded(snapshot)

    assert perf_totals(home, path) == pd.totals(snapshot) == pd.totals(path)
    script = pd.perf(home, "script", "-i", path, "-F", "comm,ip,sym").stdout
    chains = re.findall(r"spinner\s+\w+ inner\s+\w+ outer\s+\w+ main\n", script)
    assert len(chains) == total(stacks, lambda s: s.frames[-3:] == ["main", "outer", "inner"]) > 0
    report = pd.perf(home, "report", "-i", path, "--stdio", "--no-children", "-g", "none", "-n",
                     "--comms", "dd", "--sort", "sym").stdout
    count, name = re.search(r"(\d+)\s+\[k\] (\w+)", report).groups()
    assert int(count) == total(stacks, lambda s: s.comm == "dd" and s.frames[-1] == f"{name}_[k]")
    assert share([s for s in folded(path) if s.comm == "spinner"], in_inner) > 0.8


def test_no_output_has_an_original_name(home, program):
    path = record(home, [*DWARF, "--all-cgroups", "-I"], program, 0.15)
    names = [b"acmeledger", program.parent.name.encode(), b"libc.so", b"x86_64-linux-gnu"]
    formats = re.search("there are (.*)", perfctl("report", "-f", "?", check=False).stderr)[1]
    for name in formats.split(", "):
        output = perfctl("report", path, "--comm", "acmeledger", "--anonymize", "--format", name,
                         text=False).stdout
        if name == "pprof":
            output = gzip.decompress(output)
        elif name == "snapshot":
            output = perfctl("report", "-", "--json", input=output, text=False).stdout
        assert output and [found for found in names if found in output] == [], name
    assert share(folded(path, "--anonymize"), in_inner) > 0.8

    objects = pd.dump(path, "--anonymize")
    clean = pd.pack(objects, home / "clean.data")
    assert [found for found in names if found in clean.read_bytes()] == []
    assert socket.gethostname() not in [item.get("hostname") for item in objects]
    for sample in (item for item in objects if item["type"] == "SAMPLE"):
        assert sample["regs_user"] == sample["regs_intr"] == {"abi": 0}
        assert sample["stack_user"] == {"data": ""}
    assert perf_totals(home, clean) == perf_totals(home, path)


def test_history_loses_its_cgroups_and_labels(start_perfd, cgroup, spinner):
    perfd = start_perfd("Labels.site=acmeville")
    cgroup.child("acmeledger.service").run(spinner, 0.2)
    names = ["acmeledger", "acmeville", cgroup.path.name, f'"{socket.gethostname()}"']
    plain, clean = (perfd.ctl("report", "--json", *flags).stdout for flags in ([], ["--anonymize"]))
    assert [name for name in names if name in plain] == names
    assert [name for name in names if name in clean] == []
