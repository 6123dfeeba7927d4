"""JavaScript frames, against calls that are known from the program's source."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import conda
from harness import SLOWDOWN, has_chain, run, share, wait_for

PROGRAMS = Path(__file__).parent / "programs"
PROGRAM = PROGRAMS / "known_calls.cjs"
VERSIONS = ["debian", *(pytest.param(version, marks=pytest.mark.all_versions)
                        for version in ("18", "20", "22", "24", "26"))]
CHAINS = {
    "plain": "main plain small leaf",
    "throughBuiltin": "main throughBuiltin compare leaf",
    "generators": "main generators produce leaf",
    "objects": "main objects Shape größe_函数 leaf",
    "exceptions": "main exceptions fail leaf",
    "recursion": "main recursion recurse recurse recurse",
    "patterns": "main patterns [regexp]",
    "assembly": "main assembly [wasm]",
    "native": "main native work_in_addon",
    "garbage": "main garbage",
    "afterAwait": "afterAwait leaf",
}
OUTERMOST = ("main", "afterAwait", "<anonymous>")


def node_of(version):
    if version == "debian":
        return Path("/usr/bin/node")
    return conda.fetch(f"nodejs={version}") / "bin/node"


def read_source():
    """Each function's lines, and what each line calls."""
    text = PROGRAM.read_text()
    extents = {match[1]: range(text.count("\n", 0, match.start()) + 1,
                               text.count("\n", 0, match.end()) + 2)
               for match in re.finditer(r"^(?:async )?function\*? (\w+).*?^}", text, re.M | re.S)}
    calls = [line.partition("// calls ")[2].replace("*", " ".join(CHAINS)).split()
             for line in ["", *text.splitlines()]]
    return extents, calls


def own_frames(stack):
    return [frame for frame in stack["frames"] if frame.get("file") == str(PROGRAM)]


def weight(stacks, matches=lambda stack: True):
    return sum(stack["samples"] for stack in stacks if matches(stack))


def is_named(stack):
    """The interpreter keeps its own name while it has no function, and for one that is unknown."""
    names = [frame["function"] for frame in stack["frames"]]
    return "[unknown]" not in names and "Builtins_InterpreterEntryTrampoline" not in names[:-1]


def check_share_of_whole(stacks, least):
    stacks = [stack for stack in stacks if stack["end"] != "no-user-stack"]  # in exit
    others = [stack for stack in stacks if stack["end"] != "complete" or not is_named(stack)]
    largest = [(s["samples"], s["end"], [frame["function"][:30] for frame in s["frames"][-8:]])
               for s in sorted(others, key=lambda s: -s["samples"])[:8]]
    assert 1 - weight(others) / weight(stacks) > least, "\n".join(map(str, largest))


def check_against_source(stacks, version):
    """Every frame is at a line of its function, and every call is one that its caller makes."""
    extents, calls = read_source()
    pairs = exact = 0
    for stack in filter(is_named, stacks):
        frames = own_frames(stack)
        if frames and stack["end"] == "complete":
            assert frames[0]["function"] in OUTERMOST, stack
        frames = [frame for frame in frames if frame["function"] != "<anonymous>"]
        for frame in frames:
            assert not frame.get("line") or frame["line"] in extents[frame["function"]], frames
        for caller, callee in zip(frames, frames[1:]):
            name = callee["function"]
            assert any(name in calls[line] for line in extents[caller["function"]]), frames
            if version in ("24", "26") and callee["kind"] == "inlined":
                continue  # its Maglev may record the line of the loop around the call
            pairs += stack["samples"]
            exact += stack["samples"] * (name in calls[caller.get("line", 0)])
    assert exact > 0.8 * pairs
    check_share_of_whole(stacks, 0.97)


def count_chain(stacks, chain):
    def has(stack):
        names = [frame["function"] for frame in stack["frames"]
                 if frame.get("file") == str(PROGRAM) or frame["function"] in chain.split()]
        return f" {chain} " in f" {' '.join(names)} "
    return weight(stacks, has)


@pytest.fixture
def profile(start_perfd, cgroup):
    """profile(node, ARGUMENT...) gives that run's stacks, from when perfd knows of the process."""
    perfd = start_perfd("Limits.CPU=200%", frequency=999 // SLOWDOWN)

    def run_node(node, *arguments, env=None):
        process = cgroup.start(node, "--require", PROGRAMS / "wait.cjs", *arguments, env=env,
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with process.stdout, process.stdin:
            assert process.stdout.readline() == b"ready\n"
            wait_for(lambda: perfd.status().get("interpreters"), "node's index")
            perfd.call("io.perfd.Flush")
            since = time.time()
        assert process.wait(timeout=120) == 0
        Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)
        report = perfd.ctl("report", "--pid", process.pid, "--since", f"@{since:.3f}",
                           "--format", "json")
        return json.loads(report.stdout)["stacks"]
    run_node.perfd = perfd
    return run_node


@pytest.mark.parametrize("version", VERSIONS)
def test_calls_and_lines_are_the_programs(profile, build_program, version):
    node = node_of(version)
    addon = build_program("addon.node", PROGRAMS / "addon.c", "-shared", "-fPIC",
                          "-fomit-frame-pointer")
    stacks = profile(node, PROGRAM, 1.3 * SLOWDOWN, *CHAINS, env={"ADDON": str(addon)})
    check_against_source(stacks, version)
    for chain in [*CHAINS.values(), "main native spin small"]:
        if version == "24":  # its Maglev records an inlined function only at calls
            chain = chain.replace("produce leaf", "produce")
        assert count_chain(stacks, chain) > 5, chain
    assert any(frame.get("kind") == "inlined" for stack in stacks for frame in own_frames(stack))
    sorting = [stack for stack in profile.perfd.report() if "compare_[j]" in stack.frames]
    assert share(sorting, lambda s: s.frames[0] == "_start" and
                 has_chain(s, "Builtins_ArrayPrototypeSort", "Builtins_ArrayTimSort")) > 0.99

    stacks = profile(node, PROGRAM, 0.3 * SLOWDOWN, "thread")
    check_against_source(stacks, version)
    assert count_chain(stacks, "inThread plain small leaf") > 5


@pytest.mark.parametrize("version", VERSIONS)
def test_the_interpreter_and_baseline_code(profile, version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for V8's log
    node = node_of(version)
    no_maglev = ["--no-maglev"] * ("--maglev " in run(node, "--v8-options").stdout)
    for flags in (["--no-sparkplug"], ["--always-sparkplug"],
                  ["--no-sparkplug", "--perf-basic-prof", "--interpreted-frames-native-stack"]):
        stacks = profile(node, "--no-opt", *no_maglev, *flags, PROGRAM, 0.4 * SLOWDOWN,
                         "plain", "objects")
        check_against_source(stacks, version)
        assert count_chain(stacks, CHAINS["plain"]) > 20, flags
        assert count_chain(stacks, CHAINS["objects"]) > 20, flags


@pytest.mark.parametrize("version", VERSIONS[-2:])
def test_maglevs_code_has_no_unknown_inlined_calls(profile, version):
    stacks = profile(node_of(version), "--no-turbofan", PROGRAM, 0.5 * SLOWDOWN, "plain")
    check_share_of_whole(stacks, 0.97)
    assert count_chain(stacks, "main plain") > 100


@pytest.mark.parametrize("version", VERSIONS)
def test_code_that_moves_and_goes_keeps_its_own_name(profile, version):
    stacks = profile(node_of(version), "--allow-natives-syntax", "--expose-gc",
                     "--stress-compaction", "--compact-on-every-full-gc", PROGRAMS / "churn.cjs",
                     2 * SLOWDOWN)
    rounds, whole = set(), []
    for stack in stacks:
        found = [(match, frame) for frame in stack["frames"]
                 if (match := re.fullmatch(r"(outer|middle|inner)(\d+)", frame["function"]))]
        if not found:
            continue
        [number] = {int(match[2]) for match, _ in found}
        for match, frame in found:
            assert frame["file"] == f"round{number}"
            line = number % 50 + 1 + ["inner", "middle", "outer"].index(match[1])
            assert frame.get("line", 0) in (0, line), frame
        if stack["end"] == "complete" and is_named(stack):
            assert [match[1] for match, _ in found] == ["outer", "middle", "inner"][:len(found)]
            whole.append(stack)
        rounds.add(number)
    assert len(rounds) > 5 and weight(whole) > 100
    check_share_of_whole(stacks, 0.8)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_function_with_no_name_has_the_one_that_v8_inferred(profile, version):
    stacks = profile(node_of(version), "-e", f"""
        const shop = {{}}, start = process.cpuUsage();
        shop.total = function () {{ while (process.cpuUsage(start).user < {300000 * SLOWDOWN}); }};
        shop.total();""")
    assert any(frame["function"] == "shop.total" for stack in stacks for frame in stack["frames"])


def test_an_unknown_build_keeps_native_frames_and_doctor_says_so(start_perfd, cgroup, tmp_path):
    node = shutil.copy(node_of("debian"), tmp_path)
    library = re.search(r"libnode\S* => (\S+)", run("ldd", node).stdout)
    binary = shutil.copy(library[1], tmp_path) if library else node
    address = int(re.search(r"\n(\w+) D v8dbg_TaggedSize\b",
                            run("nm", "-D", binary).stdout)[1], 16)
    start, offset = re.search(r" \.data +PROGBITS +(\w+) (\w+)",
                              run("readelf", "-SW", binary).stdout).groups()
    with open(binary, "r+b") as file:
        file.seek(address - int(start, 16) + int(offset, 16))
        file.write(bytes([4]))

    perfd = start_perfd(frequency=999 // SLOWDOWN)
    cgroup.run(node, PROGRAM, 0.5 * SLOWDOWN, "plain", env={"LD_LIBRARY_PATH": str(tmp_path)})
    stacks = perfd.report()
    assert not any("leaf_[j]" in stack.frames for stack in stacks)
    assert any(s.frames[0] == "_start" and "[unknown]_[j]" in s.frames for s in stacks)
    assert "compressed pointers" in perfd.ctl("doctor", check=False).stdout


def test_a_blocked_thread_has_its_functions(start_perfd, cgroup):
    perfd = start_perfd()
    process = cgroup.start(node_of("debian"), "-e", """
        function inner() { require("fs").readFileSync(0); }
        (function outer() { inner(); })();""", stdin=subprocess.PIPE)

    def has_functions():
        return re.search(r"\n +inner\b.*\n +outer\b", perfd.ctl("stacks").stdout)
    with process.stdin:
        wait_for(has_functions, "the blocked thread's functions")
