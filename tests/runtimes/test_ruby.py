"""Ruby frames, against the backtraces that Ruby itself gives."""

import re
import shutil
from pathlib import Path

import pytest

import backtraces
import conda
import servers
from backtraces import json_stacks, language_frames, names, others, share_with_frames, warmed
from harness import ROOT, run, share, total

PROGRAM = backtraces.PROGRAMS / "known_calls.rb"
WORKS = ["plain", "through_c", "objects", "exceptions", "long", "fibers", "threads",
         "evaluated_in_a_binding"]

CHURN = """
def even(name) = send(name)
def odd(name) = send(name)
number = 100000
while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 1
  number += 1
  source, path = "def f#{number}; i = 0; i += 1 while i < 9000; end", "#{ARGV[0]}/file#{number}"
  number % 4 < 2 ? eval(source, nil, path) : File.write(path, source) && load(path)
  number.odd? ? odd("f#{number}") : even("f#{number}")
  Object.remove_method("f#{number}")
  GC.compact if number % 200 == 0
end
"""


# Each frame takes the place of one that another method has called.
TURNS = """
def of_left(a = 3) = (a -= 1 while a > 0)
def of_right = 2
def left = of_left
def right = (3.hash; of_right)
200_000.times { left; right } while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 0.6
"""


def interpreter(version):
    return "/usr/bin/ruby" if version == "debian" else conda.fetch(f"ruby={version}") / "bin/ruby"


def profile(start_perfd, cgroup, ruby, *arguments, env=None):
    perfd = warmed(start_perfd, cgroup, ruby, "-v", env=env)
    return perfd, cgroup.run(ruby, "--disable-gems", *arguments, env=env).stdout


@pytest.mark.parametrize("version, jit", [
    ("debian", "--disable-yjit"), others("debian", "--yjit"), others("3.2", "-W0"),
    *(others(version, jit) for version in ("3.3", "3.4", "4.0")
      for jit in ("--disable-yjit", "--yjit"))])
def test_stacks_are_rubys_backtraces(start_perfd, cgroup, version, jit):
    perfd, output = profile(start_perfd, cgroup, interpreter(version), jit, PROGRAM, 1.2, *WORKS)
    backtraces.check(json_stacks(perfd), PROGRAM, output)
    assert share_with_frames(perfd, "rb_vm_exec") > 0.97

    in_leaf = [stack for stack in perfd.report() if re.search("leaf$", "".join(names(stack)))]
    assert share(in_leaf, lambda stack: stack.mark is None) > 0.99
    assert share(in_leaf, lambda stack: "vm_exec_core" in stack.frames) < 0.01
    for stack in in_leaf:
        if "block in" in names(stack)[-2] and names(stack)[-2].endswith("exceptions"):
            assert "rb_catch_obj" in backtraces.between(stack, "catch", "exceptions")


@pytest.mark.parametrize("version", ["debian", others("3.3"), others("4.0")])
def test_a_frame_that_yjit_is_still_writing_is_not_the_one_before(start_perfd, cgroup, version):
    perfd, _ = profile(start_perfd, cgroup, interpreter(version), "--yjit",
                       "--yjit-exec-mem-size=4", "-e", TURNS)
    calls = {tuple(name.rpartition("#")[2] for name in names(stack)[-2:])
             for stack in perfd.report() if "of_" in "".join(names(stack))}
    assert calls and calls <= {("left", "of_left"), ("right", "of_right")}


@pytest.mark.parametrize("version", [others("3.3"), others("4.0")])
def test_a_stripped_library(start_perfd, cgroup, tmp_path, version):
    ruby = interpreter(version)
    library = ruby.parents[1] / f"lib/libruby.so.{version}"
    run("strip", "-o", tmp_path / library.name, library)
    env = {"LD_PRELOAD": str(tmp_path / library.name), "LD_LIBRARY_PATH": str(library.parent)}
    perfd, output = profile(start_perfd, cgroup, ruby, "--yjit", PROGRAM, 1.2, *WORKS, env=env)
    backtraces.check(json_stacks(perfd), PROGRAM, output)
    assert perfd.runtimes()[0]["path"] == str(tmp_path / library.name)


@pytest.mark.parametrize("version", ["debian", others("4.0")])
def test_freed_and_moved_code_has_its_own_name(start_perfd, cgroup, tmp_path, version):
    perfd, _ = profile(start_perfd, cgroup, interpreter(version), "-e", CHURN, tmp_path)
    seen = set()
    for frames in map(language_frames, json_stacks(perfd)):
        if frames and (match := re.search(r"f(\d+)$", frames[-1]["function"])):
            assert frames[-1]["file"] == f"{tmp_path}/file{match[1]}"
            assert frames[1]["function"].endswith("odd" if int(match[1]) % 2 else "even")
            seen.add(match[1])
    assert len(seen) > 100


@pytest.mark.parametrize("levels, mark", [(100, None), (1000, "truncated")])
def test_recursion_is_whole_or_marked(start_perfd, cgroup, levels, mark):
    perfd, _ = profile(start_perfd, cgroup, interpreter("debian"), PROGRAM, 0.1, "recursion",
                       env={"LEVELS": str(levels)})
    stacks = [stack for stack in perfd.report() if names(stack)[-1:] == ["leaf"]]
    assert total(stacks) > 10
    for stack in stacks:
        assert stack.mark == mark
        assert names(stack).count("descend") > (600 if mark else levels)


def test_a_rack_application_under_puma(start_perfd, cgroup, tmp_path):
    perfd = warmed(start_perfd, cgroup, interpreter("debian"), "-v")
    servers.load(servers.start_puma(cgroup, tmp_path), cgroup, 0.7)
    stacks = [stack for stack in perfd.report() if "render" in names(stack)]
    assert total(stacks) > 100
    for stack in stacks:
        assert stack.mark is None
        assert names(stack)[0] == "block in spawn_thread" and "handle_request" in names(stack)


@pytest.mark.all_versions
def test_an_unknown_version_is_refused(start_perfd, cgroup):
    perfd, _ = profile(start_perfd, cgroup, interpreter("2.7"), "-e", "5_000_000.times {}")
    assert not any(map(names, perfd.report()))
    assert "3.1 to 4.0" in perfd.runtimes()[0]["problem"]


@pytest.mark.parametrize("version", ["debian", others("3.2")])
def test_the_offsets_are_those_of_the_headers(build_program, tmp_path, version):
    prefix = Path(interpreter(version)).parents[1]
    [header] = prefix.glob("include/**/rb_mjit_min_header-*.h")
    shutil.copy(header, tmp_path / "mjit.h")
    wanted = backtraces.probe(build_program, "ruby", f"-I{tmp_path}")
    row = re.search(rf'"{header.name[19:23]}", \{{([\d, ]*\d)',
                    (ROOT / "runtime/ruby/decoder.c").read_text())[1]
    backtraces.check_offsets("ruby", row, wanted)
