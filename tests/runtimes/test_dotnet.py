""".NET's frames, against calls that are known from the program's source. Debian has no .NET."""

import json
import re
import shutil
from pathlib import Path

import pytest

import conda
from backtraces import json_stacks
from harness import ROOT, run, wait_for
from stacks import count, names, run_and_report, without_repeats

pytestmark = pytest.mark.all_versions

PROGRAM = ROOT / "tests/e2e/programs/KnownCalls.cs"
RUNTIMES = {"8": "dotnet-runtime=8.0.15", "9": "dotnet-runtime=9.0.4", "10": "dotnet-sdk=10.0.401"}
ENV = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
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


def home(version):
    return conda.fetch(RUNTIMES[version]) / "lib/dotnet"


def compile_command(output):
    """For the oldest runtime, and whichever later one runs it."""
    [compiler] = home("10").glob("sdk/*/Roslyn/bincore/csc.dll")
    [libraries] = home("8").glob("shared/Microsoft.NETCore.App/*")
    output.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"},
        "rollForward": "Major"}}))
    names = ["Private.CoreLib", "Runtime", "Console", "Linq.Expressions", "Collections"]
    return [home("10") / "dotnet", compiler, "-nologo", "-unsafe", "-optimize", f"-out:{output}",
            *(f"-r:{libraries}/System.{name}.dll" for name in names), PROGRAM]


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    output = tmp_path_factory.mktemp("dotnet") / "Known.dll"
    run(*compile_command(output), env=ENV)
    return output


def own_names(stack):
    return [frame["function"].rpartition(".")[2] for frame in stack["frames"]
            if frame.get("file") == "Known.dll"]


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
    seen = {name for stack in stacks for name in names(stack)}
    assert {"Known.Calls.Main", "Known.Calls+Größe`1.Compare", "lambda_method1",
            "System.Collections.Generic.List`1.Sort",
            "System.Collections.Generic.ArraySortHelper`1.IntroSort"} <= seen
    for stack in stacks:
        if own_names(stack)[-2:] == ["Order", "Leaf"] and "ThroughC" in own_names(stack):
            assert any("qsort" in name for name in names(stack))
    [build] = perfd.runtimes()
    assert build["version"] == version and "problem" not in build
    assert {stack["task"]["script"] for stack in stacks if own_names(stack)} == {str(assembly)}


@pytest.mark.parametrize("setting", ["PerfMapEnabled=1", "ReadyToRun=0", "TieredCompilation=0",
                                     "EnableWriteXorExecute=0"])
def test_other_settings(start_perfd, cgroup, assembly, setting):
    perfd = start_perfd(frequency=999)
    name, value = setting.split("=")
    check_against_source(run_and_report(perfd, cgroup, home("10") / "dotnet", assembly, 300,
                                        env={**ENV, f"DOTNET_{name}": value}))
    for pid in cgroup.pids():
        for leftover in (f"perf-{pid}.map", f"perfinfo-{pid}.map", f"jit-{pid}.dump"):
            Path("/tmp", leftover).unlink(missing_ok=True)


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
