"""Erlang and Elixir frames, against calls that are known from the programs' source."""

import platform
import re
from pathlib import Path

import pytest

import conda
from backtraces import json_stacks
from harness import ROOT, run
from stacks import count, names, run_and_report, without_repeats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="BEAM is read on x86-64")

PROGRAM = ROOT / "tests/e2e/programs/known_calls.erl"
VERSIONS = ["debian", *(pytest.param(version, marks=pytest.mark.all_versions)
                        for version in ("26", "27", "28", "29"))]
CHAINS = ["plain recurse", "through_library compare leaf", "short_c_call same", "bif",
          "exceptions choose leaf", "exceptions leaf", "garbage"]

ELIXIR = """
defmodule Known do
  def leaf(0, sum), do: sum
  def leaf(n, sum), do: leaf(n - 1, rem(sum * 3 + n, 1000))
  def work(items), do: [Enum.map(items, &(leaf(200, &1) + 1))]
end
Enum.each(1..2000, fn _ -> Known.work(Enum.to_list(1..100)) end)
IO.puts("done")
IO.gets("")
"""

# Modules of one size take each other's place. The caller tells which one it must be.
RELOADS = """
-module(reloads).
-export([main/0, spin/1]).
spin(0) -> 0;
spin(N) -> spin(N - 1).
even() -> [mod_even:run()].
odd() -> [mod_odd:run()].
run(Module, Caller, Count) ->
    {module, _} = code:load_file(Module),
    [Caller() || _ <- lists:seq(1, Count)],
    code:delete(Module), code:purge(Module).
main() ->
    [{run(mod_even, fun even/0, N), run(mod_odd, fun odd/0, N)}
     || N <- [99, 99 | lists:seq(1, 12)]],
    io:format("done~n"), io:get_line(""), halt().
"""


def tool(version, name):
    return Path("/usr/bin", name) if version == "debian" else conda.fetch(
        f"erlang={version}") / "bin" / name


def run_known_calls(perfd, cgroup, directory, version, *flags):
    run(tool(version, "erlc"), "-o", directory, PROGRAM)
    return run_and_report(perfd, cgroup, tool(version, "erl"), *flags, "-noshell", "-pa", directory,
                          "-run", "known_calls", "main", 1200)


def own_frames(stack):
    """Names and lines, without main's funs."""
    return [(match[1], frame.get("line")) for frame in stack["frames"]
            if (match := re.fullmatch(r"known_calls:(\w+)/\d", frame["function"]))]


def own_chain(stack):
    return without_repeats([name for name, _ in own_frames(stack)])


def check_against_source(stacks):
    """Every frame is at a line of its function, and every call is one that its line makes."""
    lines = PROGRAM.read_text().splitlines()
    own = [stack for stack in stacks if own_frames(stack)]
    for stack in own:
        frames = own_frames(stack)
        assert stack["end"] != "complete" or frames[0][0] in ("main", "work"), names(stack)
        for name, line in frames:
            heads = [text for text in lines[:line] if re.match(r"\w+\(", text)]
            assert heads[-1].startswith(name + "("), frames
        for (_, line), (callee, _) in zip(frames, frames[1:]):
            assert callee in lines[line - 1].partition("% calls ")[2].split(), frames
    assert count(own, lambda s: s["end"] == "complete") >= 0.98 * count(own)
    assert all(frame["file"].endswith(PROGRAM.name) for stack in own for frame in stack["frames"]
               if frame["function"].startswith("known_calls:work"))
    return own


@pytest.mark.parametrize("version", VERSIONS)
def test_calls_and_lines_are_the_programs(start_perfd, cgroup, tmp_path, version):
    perfd = start_perfd(frequency=999)
    own = check_against_source(run_known_calls(perfd, cgroup, tmp_path, version))
    assert {"work repeat " + chain for chain in CHAINS} <= {own_chain(stack) for stack in own}
    assert count(own, lambda s: "known_calls:bif/1" in names(s) and "phash2_1" in names(s))
    [build] = perfd.runtimes()
    assert "problem" not in build and version in ("debian", build["version"])


@pytest.mark.all_versions
@pytest.mark.parametrize("version", VERSIONS)
def test_a_process_with_a_perf_map(start_perfd, cgroup, tmp_path, version):
    perfd = start_perfd(frequency=999)
    stacks = run_known_calls(perfd, cgroup, tmp_path, version, "+JPperf", "true")
    for pid in cgroup.pids():
        for leftover in (f"perf-{pid}.map", f"jit-{pid}.dump"):
            Path("/tmp", leftover).unlink(missing_ok=True)
    assert count(check_against_source(stacks)) > 20


@pytest.mark.all_versions
@pytest.mark.parametrize("version", VERSIONS)
def test_a_module_in_the_place_of_another(start_perfd, cgroup, tmp_path, version):
    (tmp_path / "reloads.erl").write_text(RELOADS)
    for name in ("mod_even", "mod_odd"):
        (tmp_path / f"{name}.erl").write_text(
            f"-module({name}). -export([run/0]). run() -> [reloads:spin(500000)].")
    run(tool(version, "erlc"), "-o", tmp_path, *tmp_path.glob("*.erl"))
    stacks = run_and_report(start_perfd(frequency=999), cgroup, tool(version, "erl"), "-noshell",
                            "-pa", tmp_path, "-run", "reloads", "main")
    pairs = {pair for stack in stacks for pair in zip(names(stack), names(stack)[1:])
             if pair[1].endswith(":run/0")}
    assert pairs and pairs <= {(f"reloads:{x}/0", f"mod_{x}:run/0") for x in ("even", "odd")}


def test_elixir(start_perfd, cgroup, tmp_path):
    (tmp_path / "script.exs").write_text(ELIXIR)
    stacks = run_and_report(start_perfd(frequency=999), cgroup, "/usr/bin/elixir",
                            tmp_path / "script.exs")
    leaves = [stack for stack in stacks if names(stack)[-1].endswith("Known':leaf/2")]
    assert count(leaves) > 20
    for stack in leaves:
        if stack["end"] == "complete":
            [work] = [frame for frame in stack["frames"] if frame["function"].endswith(":work/1")]
            assert work["file"].endswith("script.exs") and work["line"] == 5
    assert count(leaves, lambda s: s["end"] == "complete") > 0.9 * count(leaves)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_compiler(start_perfd, cgroup, tmp_path, version):
    source = tmp_path / "large.erl"
    source.write_text("-module(large). -compile([export_all, nowarn_export_all]).\n" + "".join(
        f"f{n}(#{{a := A}}, [B | C]) when A > {n} -> [X + B || X <- C]; f{n}(_, <<D:{n}>>) -> D.\n"
        for n in range(200)))
    perfd = start_perfd(frequency=999)
    cgroup.run(tool(version, "erlc"), "-o", tmp_path, source)
    compiling = [stack for stack in json_stacks(perfd)
                 if any(name.startswith(("beam_", "v3_")) and "/" in name for name in names(stack))]
    assert count(compiling, lambda s: s["end"] == "complete" and
                 "compile:fold_comp/4" in names(s)) > max(100, 0.9 * count(compiling))


@pytest.mark.all_versions
def test_an_unknown_release_is_refused(start_perfd, cgroup, tmp_path):
    stacks = run_known_calls(perfd := start_perfd(frequency=999), cgroup, tmp_path, "24")
    assert stacks and not any(own_frames(stack) for stack in stacks)
    assert "only OTP 25 to 29" in perfd.runtimes()[0]["problem"]
