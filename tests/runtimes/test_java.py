"""Java frames, against calls that are known from the programs' source."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import conda
from harness import SLOWDOWN, compile_program, run

PROGRAMS = Path(__file__).parent / "programs"
SOURCE = (PROGRAMS / "KnownCalls.java").read_text().splitlines()
VERSIONS = ["8", "11", "21", "25"]
WORKS = ["plain", "dispatch", "lambdas", "exceptions", "stubs", "strings", "jni", "arguments"]
CHAINS = [
    "main repeat once plain größe leaf",
    "main repeat once dispatch area leaf",
    "main repeat once lambdas lambda$lambdas$0 leaf",
    "main repeat once exceptions thrower",
    "main repeat once stubs",
    "main repeat once strings",
    "main repeat once jni inC upcall leaf",
    "main repeat once " + "manyArguments " * 6 + "leaf",
]


def case(version, *rest, always=True):
    is_quick = version == "debian" and always
    return pytest.param(version, *rest, marks=[] if is_quick else [pytest.mark.all_versions])


def java(version):
    home = Path("/usr") if version == "debian" else conda.fetch(f"openjdk={version}")
    return home / "bin/java"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("java")
    run("/usr/bin/javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "--release", 8,
        "-d", directory, *PROGRAMS.glob("*.java"))
    compile_program(PROGRAMS / "known_calls_jni.c", directory / "jni.so", "-O2", "-shared", "-fPIC")
    return directory


@pytest.fixture
def profile(start_perfd, cgroup, built):
    """Runs a program until it says that it is done, and gives the stacks that have its code."""
    def start(version, *arguments):
        perfd = start_perfd("Limits.CPU=200%", frequency=999 // SLOWDOWN)
        cgroup.run(java(version), "-version")
        perfd.report()
        with cgroup.start(java(version), "-cp", built, *arguments, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
            assert b"done\n" in process.stdout
            report = perfd.ctl("report", "--format", "json", "--pid", process.pid)
        [build] = perfd.runtimes()
        assert build["name"] == "HotSpot" and "problem" not in build
        return json.loads(report.stdout)["stacks"]
    return start


def names(stack):
    return [frame["function"] for frame in stack["frames"]]


def count(stacks, matches=lambda stack: True):
    return sum(stack["samples"] for stack in stacks if matches(stack))


def is_whole(stack):
    return stack["end"] == "complete"


def own_frames(stack):
    return [frame for frame in stack["frames"] if frame.get("file") == "KnownCalls.java"]


def method(frame):
    return frame["function"].rpartition(".")[2]


def check_against_source(stacks):
    """Every call is one that its line makes. Returns how often each chain was seen."""
    chains = Counter()
    for stack in stacks:
        frames = own_frames(stack)
        if frames and is_whole(stack):
            assert method(frames[0]) in ("main", "<clinit>", "inVirtualThread"), names(stack)
        for caller, callee in zip(frames, frames[1:]):
            # Lines are missing only where the compiler records none.
            assert caller.get("line") or caller["kind"] != "interpreted" or method(caller) == "inC"
            if caller.get("line") and method(callee) != "<init>":
                called = SOURCE[caller["line"] - 1].partition("// calls ")[2]
                assert method(callee) == called, frames
        chains[" ".join(map(method, frames))] += stack["samples"]
    return chains


@pytest.mark.parametrize("version, flags", [
    *(case(version, "") for version in ["debian", *VERSIONS]),
    *(case(version, "-Xint") for version in ["debian", "8", "25"]),
    case("debian", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"),
    case("debian", "-XX:+UseZGC -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions "
                   "-XX:+DebugNonSafepoints", always=False),
    case("debian", "-XX:+UseShenandoahGC -XX:-UseCompressedOops", always=False),
    case("debian", "-XX:+UseParallelGC -XX:-TieredCompilation", always=False),
    case("8", "-XX:+UseConcMarkSweepGC"),
    case("25", "-XX:+UseZGC"),
    case("25", "-XX:+UseShenandoahGC -XX:+UseCompactObjectHeaders"),
])
def test_calls_and_lines_are_the_programs(profile, built, version, flags):
    stacks = profile(version, *flags.split(), "KnownCalls", 2 * SLOWDOWN, built / "jni.so", *WORKS)
    chains = check_against_source(stacks)
    assert all(chains[chain] for chain in CHAINS), chains
    assert count(stacks, is_whole) > 0.95 * count(stacks)
    # Intrinsics move the stack pointer in ways of their own.
    assert count(stacks, lambda stack: not is_whole(stack) and re.search(
        "StubRoutines|KnownCalls", "".join(names(stack)[:1]))) < 0.005 * count(stacks)

    seen = {name for stack in stacks for name in names(stack)}
    assert {"KnownCalls$$Lambda.applyAsLong", "KnownCalls$Star.area"} <= seen
    assert not [name for name in seen if re.search("0x[0-9a-f]{8}", name)]
    files = {frame.get("file") for stack in stacks for frame in stack["frames"]}
    assert "java/lang/Throwable.java" in files
    for stack in stacks:
        if "KnownCalls.upcall" in names(stack) and is_whole(stack):
            assert names(stack)[names(stack).index("KnownCalls.inC") + 1] == "Java_KnownCalls_inC"


@pytest.mark.parametrize("version, flags", [
    *(case(version, "") for version in ["debian", *VERSIONS]),
    case("debian", "-XX:+UseZGC", always=False),
    case("25", "-XX:+UseZGC"),
    case("25", "-XX:+UseCompactObjectHeaders"),
])
def test_tasks_have_their_main_class_and_whole_thread_names(profile, built, version, flags):
    options = ["-server", "-ea", "-verbose:gc", *flags.split()]
    if version != "8":
        options += ["--add-opens", "java.base/java.lang=ALL-UNNAMED"]
    stacks = profile(version, *options, "KnownCalls", 0.1 * SLOWDOWN, built / "jni.so", "thread")
    tasks = [stack["task"] for stack in stacks
             if is_whole(stack) and "KnownCalls$Worker.run" in names(stack)]
    assert {task["script"] for task in tasks} == {"KnownCalls"}
    assert {task["thread"] for task in tasks} == {"connection-pool-größe-0", "connection-pool-函数-1"}


@pytest.mark.parametrize("version", [case("21"), case("25")])
def test_a_virtual_thread_is_on_top_of_its_carrier(profile, built, version):
    stacks = profile(version, "KnownCalls", 1, built / "jni.so", "virtual")
    assert check_against_source(stacks)["inVirtualThread repeat once plain größe leaf"]
    whole = [names(stack) for stack in stacks
             if is_whole(stack) and "KnownCalls.repeat" in names(stack)]
    assert whole
    for frames in whole:
        assert {"java.util.concurrent.ForkJoinWorkerThread.run",
                "jdk.internal.vm.Continuation.enter", "KnownCalls.inVirtualThread"} <= set(frames)


CHURNS = {
    "unload": "-Xbatch -XX:+UseSerialGC -Xmx32m",
    "flush": "-Xbatch -XX:ReservedCodeCacheSize=2500k -XX:-TieredCompilation "
             "-XX:CompileThreshold=500",
    "deoptimize": "-Xbatch",
}


@pytest.mark.parametrize("version, how", [
    case(version, how) for version in ["debian", "8", "25"] for how in CHURNS])
def test_freed_code_never_gets_another_name(profile, built, version, how):
    stacks = profile(version, *CHURNS[how].split(), "Churn", 2.5 * SLOWDOWN,
                     built / "Job100000.class", how)
    for stack in stacks:
        # The outermost frame of a cut stack has no name.
        text = " ".join(names(stack)[not is_whole(stack):])
        for caller, number in re.findall(r"(\S+) Job(\d+)\.run", text):
            assert caller in ("Churn.odd" if int(number) % 2 else "Churn.even", "Interpreter"), text
        for caller in re.findall(r"(\S+) Churn\.shared", text):
            assert re.fullmatch(r"Job\d+\.run|Interpreter", caller), text
    assert count(stacks, lambda stack: re.search(r"Churn\.|\[unknown\]", str(names(stack)))) > 50
    if how == "deoptimize":
        assert count(stacks, is_whole) > 0.5 * count(stacks)
