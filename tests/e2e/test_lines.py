"""report --lines, on snapshots that were taken when there was no debug file."""

import json
import shutil
import socket

import pytest

from harness import BUILD, Cgroup, Perfd, has_chain, parse_folded, perfctl, run, share

pytestmark = pytest.mark.privileged

SOURCE = """
#include <stdlib.h>
#include <time.h>
#include "mix.h"
static inline __attribute__((always_inline)) unsigned churn(unsigned x) {
    for (int i = 0; i < 2000000; i++)
        x = mix(x) + i;
    return x;
}
static __attribute__((noinline)) unsigned work(unsigned x) {
    return churn(x) + 1;
}
int main(int argc, char **argv) {
    unsigned x = argc;
    while (clock() < CLOCKS_PER_SEC / 3)
        x = work(x);
    return x == 1;
}
"""

HEADER = """
static inline __attribute__((always_inline)) unsigned mix(unsigned x) {
    x ^= x >> 7;
    return x * 2654435761u;
}
"""


class Recording:
    def __init__(self, directory, compiler, *flags):
        self.directory = directory
        self.program, self.debug = directory / "program", directory / "kept" / "program.debug"
        self.snapshot = directory / "recording.perfd.zst"
        self.debug.parent.mkdir()
        (directory / "program.c").write_text(SOURCE)
        (directory / "mix.h").write_text(HEADER)
        self.build(compiler, *flags)
        self.build_id = run("readelf", "-n", self.program).stdout.split("Build ID:")[1].split()[0]
        with Cgroup() as cgroup, Perfd(cgroup, frequency=999) as perfd:
            perfd.ctl("capture", "-o", self.snapshot, "--", self.program, preexec_fn=cgroup.enter)

    def build(self, compiler, *flags):
        run(compiler, "-O2", "-g", "-Wl,--build-id", *flags, "-o", self.program, "program.c",
            cwd=self.directory)
        run("objcopy", "--only-keep-debug", "--compress-debug-sections", self.program, self.debug)
        run("objcopy", "-S", f"--add-gnu-debuglink={self.debug}", self.program)

    def report(self, *args, urls="", cache=""):
        return perfctl("report", self.snapshot, "--lines", *args,
                       env={"DEBUGINFOD_URLS": urls, "DEBUGINFOD_CACHE_PATH": str(cache)})

    def install(self, root):
        path = root / ".build-id" / self.build_id[:2] / f"{self.build_id[2:]}.debug"
        path.parent.mkdir(parents=True)
        shutil.copy(self.debug, path)
        return path


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return Recording(tmp_path_factory.mktemp("lines"), "gcc")


def has_inlined_calls(result):
    stacks = parse_folded(result.stdout)
    return share(stacks, lambda stack: has_chain(stack, "main", "work", "churn_[i]")) > 0.8


def check_against_addr2line(recording, result):
    """In these programs file offsets are addresses."""
    places = {}
    for stack in json.loads(result.stdout)["stacks"]:
        for frame in stack["frames"]:
            if frame.get("build_id") != recording.build_id or "line" not in frame:
                continue
            if frame["kind"] == "native":
                calls = places[frame["offset"]] = []
            calls.insert(0, f"{frame['function']} at {frame['file']}:{frame['line']}")
    assert max(map(len, places.values())) == 3
    for offset, calls in places.items():
        lines = run("addr2line", "-fip", "-e", recording.debug, offset).stdout.splitlines()
        assert calls == [line.removeprefix(" (inlined by) ").split(" (disc")[0] for line in lines]


def test_without_debug_files_stacks_stay_and_a_warning_names_the_binary(recording):
    result = recording.report("--format", "folded")
    assert "program (no debug file)" in result.stderr
    assert share(parse_folded(result.stdout),
                 lambda stack: stack.frames[-1].startswith("program+0x")) > 0.8


def test_lines_are_addr2lines(recording, tmp_path):
    recording.install(tmp_path)
    check_against_addr2line(recording,
                            recording.report("--debug-dir", tmp_path, "--format", "json"))
    assert has_inlined_calls(recording.report("--debug-dir", tmp_path, "--format", "folded"))
    assert "mix.h:" in recording.report("--debug-dir", tmp_path).stdout


def test_clang_and_a_debug_link(tmp_path):
    recording = Recording(tmp_path, "clang", "-gdwarf-4")
    shutil.copy(recording.debug, tmp_path)
    assert has_inlined_calls(recording.report("--format", "folded"))

    recording.build("gcc", "-O1")
    shutil.copy(recording.debug, tmp_path)
    result = recording.report("--format", "folded")
    assert "program (it is from another build)" in result.stderr and "churn" not in result.stdout


def test_what_dwz_has_moved_to_a_shared_file(recording, tmp_path, tool):
    debug = recording.install(tmp_path)
    shutil.copy(debug, tmp_path / "twin")
    for path in debug, tmp_path / "twin":
        run("objcopy", "--decompress-debug-sections", path)
    run(tool("dwz"), "-m", tmp_path / "shared", "-M", "/usr/lib/debug/.dwz/shared.debug", debug,
        tmp_path / "twin")
    assert "dwz file" in recording.report("--debug-dir", tmp_path).stderr
    (tmp_path / ".dwz").mkdir()
    (tmp_path / "shared").rename(tmp_path / ".dwz/shared.debug")
    assert has_inlined_calls(recording.report("--debug-dir", tmp_path, "--format", "folded"))


def test_a_cut_debug_file_costs_only_its_lines(recording, tmp_path):
    debug = recording.install(tmp_path)
    debug.write_bytes(debug.read_bytes()[:-2000])
    assert "No lines for" in recording.report("--debug-dir", tmp_path).stderr


def test_a_server_that_is_down_is_asked_once(recording, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        result = recording.report(urls=f"http://127.0.0.1:{unanswered.getsockname()[1]}",
                                  cache=tmp_path)
    assert result.stderr.count("Cannot get debug files") == 1 and "program+0x" in result.stdout


def test_debuginfod(recording, tmp_path, tool):
    """debuginfod listens on every address, so it gets a network with only loopback."""
    script = """
        ip link set lo up
        DEBUGINFOD_URLS= "$0" -p 8002 -d :memory: -F "$1" 2>/dev/null &
        trap "kill $!" EXIT
        for try in $(seq 600); do
            /usr/bin/python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' \\
                "$DEBUGINFOD_URLS/buildid/$2/debuginfo" 2>/dev/null && break
            sleep 0.1
        done
        "$3" report "$4" --lines --format json
    """
    result = run("unshare", "--net", "sh", "-c", script, tool("debuginfod"),
                 recording.debug.parent, recording.build_id, BUILD / "perfctl", recording.snapshot,
                 env={"DEBUGINFOD_URLS": "http://127.0.0.1:8002", "no_proxy": "127.0.0.1",
                      "DEBUGINFOD_CACHE_PATH": str(tmp_path)})
    check_against_addr2line(recording, result)
