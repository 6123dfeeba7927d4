""".NET's frames, against calls that are known from the program's source. Debian has no .NET."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import conda
import portable_pdb
from backtraces import json_stacks
from harness import NOBODY, ROOT, run, wait_for
from stacks import count, names, run_and_report, without_repeats

pytestmark = pytest.mark.all_versions

PROGRAM = ROOT / "tests/e2e/programs/KnownCalls.cs"
RUNTIMES = {"8": "dotnet-runtime=8.0.15", "9": "dotnet-runtime=9.0.4", "10": "dotnet-sdk=10.0.401"}
ENV = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
PDB_BYTES_MAX = 16 << 20
CALLS = {name: callees.split() for name, callees in
         re.findall(r"(?:static|public) \w+ (\w+)\(.*// calls (.*)", PROGRAM.read_text())}
CHAINS = [
    "Main Repeat Plain Recurse",
    "Main Repeat Generics Compare Leaf",
    "Main Repeat ThroughC Order Leaf",
    "Main Repeat Exceptions Throw Exceptions Leaf",
    "Main Repeat Dynamic Leaf",
    "InThread Repeat Plain Recurse",
]
LINES = ["", *PROGRAM.read_text().splitlines()]
# What a line says that calls a method without naming it.
INDIRECT = {"Repeat": "work()", "Generics": ".Sort(", "ThroughC": "qsort(", "Dynamic": "compiled",
            "Throw": "throw"}
HOT_LINES = {"Leaf": ["sum += i"], "Plain": ["Recurse(12)"], "Recurse": ["n < 2"],
             "Compare": ["Leaf(300)"], "Generics": ["List<string>", "List<long>"],
             "Exceptions": ["catch"], "InThread": ["Repeat(Plain"]}


def home(version):
    return conda.fetch(RUNTIMES[version]) / "lib/dotnet"


def compile_command(output, debug="portable", source=PROGRAM):
    """For the oldest runtime, and whichever later one runs it."""
    [compiler] = home("10").glob("sdk/*/Roslyn/bincore/csc.dll")
    [libraries] = home("8").glob("shared/Microsoft.NETCore.App/*")
    output.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"},
        "rollForward": "Major"}}))
    names = ["Private.CoreLib", "Runtime", "Console", "Linq.Expressions", "Collections"]
    return [home("10") / "dotnet", compiler, "-nologo", "-unsafe", "-optimize", f"-out:{output}",
            f"-debug:{debug}", *(f"-r:{libraries}/System.{name}.dll" for name in names), source]


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    output = tmp_path_factory.mktemp("dotnet") / "Known.dll"
    run(*compile_command(output), env=ENV)
    return output


def own_frames(stack):
    return [frame for frame in stack["frames"] if frame["function"].startswith("Known.")]


def own_names(stack):
    return [frame["function"].rpartition(".")[2] for frame in own_frames(stack)]


def method_at(line):
    declared = re.findall(r"(?:static|public) \w+ (\w+)\(", "\n".join(LINES[:line + 1]))
    return declared[-1]


def check_lines(stacks):
    """Each line is one of its method, and a caller's makes that call."""
    seen = set()
    for stack in stacks:
        chain = own_names(stack)
        for frame, name, callee in zip(own_frames(stack), chain, [*chain[1:], ""]):
            has_source = name in {*CALLS, "Leaf", "Stores"}
            assert frame["file"] == (str(PROGRAM) if has_source else "Known.dll")
            if "line" in frame:
                text = LINES[frame["line"]].partition("//")[0]
                assert method_at(frame["line"]) == name, frame
                assert (callee in text or INDIRECT.get(name, callee) in text
                        or callee == "ctor"), (frame, callee)
                seen.add((name, text))
    for name, parts in HOT_LINES.items():
        for part in parts:
            assert any(method == name and part in text for method, text in seen), part


def check_against_source(stacks):
    own = [stack for stack in stacks if own_names(stack)]
    for stack in own:
        chain = own_names(stack)
        assert stack["end"] != "complete" or chain[0] in ("Main", "InThread"), names(stack)
        for caller, callee in zip(chain, chain[1:]):
            assert callee in CALLS[caller] or callee == "ctor", names(stack)
    assert count(own, lambda s: s["end"] == "complete") >= 0.99 * count(own)
    for chain in CHAINS:
        assert count(own, lambda s: without_repeats(own_names(s)) == chain) > 3, chain


@pytest.mark.parametrize("version", RUNTIMES)
def test_calls_are_the_programs(start_perfd, cgroup, assembly, version):
    perfd = start_perfd(frequency=999)
    stacks = run_and_report(perfd, cgroup, home(version) / "dotnet", "exec", assembly, 300,
                            env=ENV)
    check_against_source(stacks)
    check_lines(stacks)
    seen = {name for stack in stacks for name in names(stack)}
    assert {"Known.Calls.Main", "Known.Calls+Größe`1.Compare", "lambda_method1",
            "System.Collections.Generic.List`1.Sort",
            "System.Collections.Generic.ArraySortHelper`1.IntroSort"} <= seen
    for stack in stacks:
        if own_names(stack)[-2:] == ["Order", "Leaf"] and "ThroughC" in own_names(stack):
            assert any("qsort" in name for name in names(stack))
    storing = [stack for stack in stacks if own_names(stack)[-1:] == ["Stores"]]
    assert count(storing, lambda s: names(s)[-2:] == ["Known.Calls.Stores", "JIT_WriteBarrier"]) > 9
    assert not any("JIT_WriteBarrier" in names(stack) for stack in stacks
                   if own_names(stack)[-1:] in (["Leaf"], ["Recurse"]))
    [build] = perfd.runtimes()
    assert build["version"] == version and "problem" not in build
    assert {stack["task"]["script"] for stack in stacks if own_names(stack)} == {str(assembly)}


@pytest.mark.parametrize("setting", ["PerfMapEnabled=1", "ReadyToRun=0", "TieredCompilation=0",
                                     "EnableWriteXorExecute=0"])
def test_other_settings(start_perfd, cgroup, assembly, setting):
    perfd = start_perfd(frequency=999)
    name, value = setting.split("=")
    stacks = run_and_report(perfd, cgroup, home("10") / "dotnet", assembly, 300,
                            env={**ENV, f"DOTNET_{name}": value})
    check_against_source(stacks)
    check_lines(stacks)
    for pid in cgroup.pids():
        for leftover in (f"perf-{pid}.map", f"perfinfo-{pid}.map", f"jit-{pid}.dump"):
            Path("/tmp", leftover).unlink(missing_ok=True)


def test_lines_of_an_embedded_pdb(start_perfd, cgroup, tmp_path):
    run(*compile_command(tmp_path / "Known.dll", "embedded"), env=ENV)
    assert not (tmp_path / "Known.pdb").exists()
    perfd = start_perfd(frequency=999)
    check_lines(run_and_report(perfd, cgroup, home("10") / "dotnet", tmp_path / "Known.dll", 300,
                               env=ENV))


def test_the_largest_pdb_takes_no_more_than_its_size(start_perfd, cgroup, assembly, tmp_path):
    copy = shutil.copytree(assembly.parent, tmp_path / "copy") / assembly.name
    os.truncate(copy.with_suffix(".pdb"), PDB_BYTES_MAX)
    perfd = start_perfd(frequency=999)
    stacks = run_and_report(perfd, cgroup, home("10") / "dotnet", copy, 50, env=ENV)
    assert any("line" in frame for stack in stacks for frame in own_frames(stack))
    [worker] = wait_for(lambda: len(pids := set(perfd.home.pids()) - {perfd.process.pid}) < 2
                        and pids, "indexing to end")
    data_kb = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{worker}/status").read_text())[1])
    assert data_kb << 10 < 2 * PDB_BYTES_MAX


@pytest.mark.parametrize("fault", ["missing", "another build's", "cut short", "too large",
                                   "private", "closed to the group", "another user's", "link"])
def test_without_its_pdb_a_frame_has_its_assembly(start_perfd, cgroup, assembly, tmp_path, fault):
    copy = shutil.copytree(assembly.parent, tmp_path / "copy") / assembly.name
    copy.chmod(0o644)
    pdb = copy.with_suffix(".pdb")
    if fault == "another build's":
        run(*compile_command(tmp_path / "Known.dll"), "-optimize-", env=ENV)
        shutil.copy(tmp_path / "Known.pdb", pdb)
    elif fault == "cut short":
        pdb.write_bytes(pdb.read_bytes()[:300])
    elif fault == "too large":
        os.truncate(pdb, PDB_BYTES_MAX + 1)
    elif fault in ("private", "closed to the group"):
        pdb.chmod(0o600 if fault == "private" else 0o604)
    elif fault == "another user's":
        os.chown(pdb, NOBODY, -1)
    else:
        pdb.unlink()
        if fault == "link":
            pdb.symlink_to(assembly.with_suffix(".pdb"))
    perfd = start_perfd(frequency=999)
    stacks = run_and_report(perfd, cgroup, home("10") / "dotnet", copy, 50, env=ENV)
    assert {(frame["file"], frame.get("line")) for stack in stacks
            for frame in own_frames(stack)} == {("Known.dll", None)}


@pytest.mark.parametrize("version", RUNTIMES)
def test_lines_of_ready_to_run_code(start_perfd, cgroup, tmp_path, version):
    """The standard library gets a PDB with lines only at the IL offsets that the runtime gives."""
    program = tmp_path / "CalledBack.dll"
    run(*compile_command(program, source=PROGRAM.with_name("CalledBack.cs")), env=ENV)
    copy = tmp_path / "dotnet"
    for part in ("host", "shared/Microsoft.NETCore.App"):
        shutil.copytree(home(version) / part, copy / part)
    dotnet = shutil.copy(home(version) / "dotnet", copy)
    [library] = copy.glob("shared/*/*/System.Private.CoreLib.dll")
    env = {**ENV, "DOTNET_TieredCompilation": "0"}  # so its code is never replaced
    said = run(dotnet, program, 0, env=env, input="\n").stdout
    callers = [(name, int(token) & 0xffffff, int(offset)) for name, token, offset
               in re.findall(rf"{library.name} (\S+) (\d+) (\d+)", said)][::-1]
    assert len(callers) > 5 and any(offset for _, _, offset in callers)
    portable_pdb.write(library, "Library.cs",
                       {row: (offset, 1 + offset) for _, row, offset in callers})

    perfd = start_perfd(frequency=999)
    stacks = run_and_report(perfd, cgroup, dotnet, program, 300, env=env)
    inside = [stack for stack in stacks
              if "CalledBack.Compare" in names(stack) and stack["end"] == "complete"]
    assert count(inside) > 100
    for stack in inside:
        frames = stack["frames"][:names(stack).index("CalledBack.Compare")]
        found = [(f["function"], f.get("line")) for f in frames if f.get("file") == "Library.cs"]
        assert found == [(name, 1 + offset) for name, _, offset in callers]


def test_the_compiler(start_perfd, cgroup, tmp_path):
    perfd = start_perfd(frequency=999)
    for _ in range(2):
        cgroup.run(*compile_command(tmp_path / "Known.dll"), env=ENV)
    managed = [stack for stack in json_stacks(perfd)
               if any(name.startswith("Microsoft.CodeAnalysis.") for name in names(stack))]
    whole = [stack for stack in managed if stack["end"] == "complete"]
    assert count(whole) > max(300, 0.95 * count(managed))
    assert count(whole, lambda s: any("CSharp.Binder.Bind" in name for name in names(s))) > 10


def test_an_unknown_version_is_refused(start_perfd, cgroup, assembly, tmp_path):
    copy = shutil.copytree(home("8"), tmp_path / "dotnet")
    [library] = copy.glob("shared/*/*/libcoreclr.so")
    library.write_bytes(library.read_bytes().replace(b"@(#)Version 8.", b"@(#)Version 7."))
    perfd = start_perfd(frequency=999)
    stacks = run_and_report(perfd, cgroup, copy / "dotnet", assembly, 50, env=ENV)
    assert stacks and not any(own_names(stack) for stack in stacks)
    wait_for(lambda: perfd.runtimes(), "the runtime")
    assert "only .NET 8 to 10" in perfd.runtimes()[0]["problem"]
