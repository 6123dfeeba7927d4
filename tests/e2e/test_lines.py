"""report --lines, on snapshots that were taken when there was no debug file."""

import json
import re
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
    def __init__(self, directory, compiler, *flags, header=HEADER):
        self.directory = directory
        self.program, self.debug = directory / "program", directory / "kept" / "program.debug"
        self.snapshot = directory / "recording.perfd.zst"
        self.debug.parent.mkdir()
        (directory / "program.c").write_text(SOURCE)
        (directory / "mix.h").write_text(header)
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


def test_what_cannot_be_read_is_not_called_absent(recording, tmp_path):
    debug = recording.install(tmp_path)
    whole = debug.read_bytes()
    debug.write_bytes(whole[:-2000])
    assert "program (its debug file is cut short)" in recording.report("--debug-dir",
                                                                       tmp_path).stderr
    sections = run("readelf", "-SW", recording.debug).stdout
    section = re.search(r"\.debug_info +\w+ +\w+ (\w+)", sections)
    for place, reason in (0, "is compressed in an unknown way"), (24, "is damaged"):
        at = int(section[1], 16) + place
        debug.write_bytes(whole[:at] + b"\x77" + whole[at + 1:])
        assert f"program (its .debug_info {reason})" in recording.report("--debug-dir",
                                                                         tmp_path).stderr


@pytest.mark.parametrize("form", ["zstd", "zlib-gnu"])
def test_other_compressions(recording, tmp_path, form):
    debug = recording.install(tmp_path)
    run("objcopy", "--decompress-debug-sections", debug)
    if run("objcopy", f"--compress-debug-sections={form}", debug, check=False).returncode:
        pytest.skip(f"this objcopy lacks {form}")
    check_against_addr2line(recording, recording.report("--debug-dir", tmp_path, "--json"))


def calls_by_offset(recording, *args):
    result = recording.report("--json", *args)
    return {tuple((frame["offset"], frame["function"], frame["line"]) for frame in stack["frames"]
                  if frame.get("build_id") == recording.build_id and "line" in frame)
            for stack in json.loads(result.stdout)["stacks"]}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf(tmp_path, compiler, version):
    """With a unit before it, so that none of its parts starts at 0."""
    (tmp_path / "first.c").write_text(SOURCE.replace("main", "first"))
    flags = f"-gdwarf-{version}", "first.c"
    recording = Recording(tmp_path, compiler, "-gsplit-dwarf", *flags)
    shutil.copy(recording.debug, tmp_path)
    split = calls_by_offset(recording)
    assert has_inlined_calls(recording.report("--format", "folded"))

    pieces = sorted(tmp_path.glob("*.dwo"))
    packer = "dwp" if version == 4 else shutil.which("llvm-dwp")
    if packer:
        run(packer, "-o", tmp_path / "program.dwp", *pieces, timeout=10)
    for piece in pieces:
        piece.unlink()
    if (tmp_path / "program.dwp").exists():
        assert calls_by_offset(recording) == split
        (tmp_path / "program.dwp").unlink()
    result = recording.report()
    assert re.search(r"No inlined calls for program \(.*program.dwo is missing", result.stderr)
    assert "mix.h:" in result.stdout

    recording.build(compiler, *flags, f"-Wl,--build-id=0x{recording.build_id}")
    shutil.copy(recording.debug, tmp_path)
    assert calls_by_offset(recording) == split


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_lines_of_dropped_code_name_nothing(tmp_path, linker):
    header = HEADER + "volatile int sink;\nvoid dropped(int x) {" + "sink += x;\n" * 2000 + "}\n"
    recording = Recording(tmp_path, "gcc", "-ffunction-sections", "-Wl,--gc-sections",
                          f"-fuse-ld={linker}", header=header)
    shutil.copy(recording.debug, tmp_path)
    lines = {line for calls in calls_by_offset(recording) for _, _, line in calls}
    assert lines and not lines & set(range(SOURCE.count("\n") + 1, 2100))
    assert has_inlined_calls(recording.report("--format", "folded"))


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
        "$3" report "$4" --fetch-names --format folded >&2
"$3" report "$4" --lines --format json
    """
    result = run("unshare", "--net", "sh", "-c", script, tool("debuginfod"),
                 recording.debug.parent, recording.build_id, BUILD / "perfctl", recording.snapshot,
                 env={"DEBUGINFOD_URLS": "http://127.0.0.1:8002", "no_proxy": "127.0.0.1",
                      "DEBUGINFOD_CACHE_PATH": str(tmp_path)})
    check_against_addr2line(recording, result)
    assert ";main;work " in result.stderr
    later = perfctl("report", recording.snapshot, "--format", "folded",
                    env={"DEBUGINFOD_URLS": "", "DEBUGINFOD_CACHE_PATH": str(tmp_path)})
    assert ";main;work " in later.stdout
