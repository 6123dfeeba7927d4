"""Perl frames, against what Perl's own caller() gives."""

import os
import re

import pytest

import backtraces
import conda
import servers
from backtraces import json_stacks, names, others, share_with_frames, warmed
from harness import ROOT, run, share, total

PROGRAM = backtraces.PROGRAMS / "known_calls.pl"
WORKS = ["plain", "through_c", "objects", "closures", "exceptions"]
VERSIONS = ["debian", others("5.32"), others("5.44")]


def interpreter(version):
    return "/usr/bin/perl" if version == "debian" else conda.fetch(f"perl={version}") / "bin/perl"


def profile(start_perfd, cgroup, perl, *arguments, env=None):
    perfd = warmed(start_perfd, cgroup, perl, "-v")
    return perfd, cgroup.run(perl, *arguments, env=env).stdout


def check_known_calls(perfd, output):
    backtraces.check(json_stacks(perfd), PROGRAM, output)
    assert share_with_frames(perfd, "Perl_runops_standard", ["perl_clone", "perl_destruct"]) > 0.97
    in_leaf = [stack for stack in perfd.report() if names(stack)[-1:] == ["main::leaf"]]
    assert share(in_leaf, lambda stack: stack.mark is None) > 0.99
    for stack in in_leaf:
        assert "Perl_runops_standard" not in stack.frames
        if names(stack)[-2] == "Größe::FETCH":
            assert "Perl_mg_get" in backtraces.between(stack, "objects", "FETCH")


@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_what_caller_gives(start_perfd, cgroup, version):
    check_known_calls(*profile(start_perfd, cgroup, interpreter(version), "-Mthreads", PROGRAM, 1.2,
                               *WORKS, "threads"))


@pytest.mark.all_versions
def test_a_build_without_threads(start_perfd, cgroup):
    perl = os.environ.get("UNTHREADED_PERL") or pytest.skip("needs the path UNTHREADED_PERL")
    check_known_calls(*profile(start_perfd, cgroup, perl, PROGRAM, 1, *WORKS))
    assert "PL_curcop" in run("nm", perl).stdout + run("nm", "-D", perl).stdout


@pytest.mark.parametrize("levels, mark", [others(1000, None), (3000, "truncated")])
def test_recursion_is_whole_or_marked(start_perfd, cgroup, levels, mark):
    perfd, _ = profile(start_perfd, cgroup, interpreter("debian"), PROGRAM, 0.1, "recursion",
                       env={"LEVELS": str(levels)})
    stacks = [stack for stack in perfd.report() if names(stack)[-1:] == ["main::leaf"]]
    assert total(stacks) > 10
    for stack in stacks:
        assert stack.mark == mark
        assert names(stack).count("main::descend") > (2000 if mark else levels)


def test_pod2man_on_a_large_file(start_perfd, cgroup, tmp_path):
    perfd, _ = profile(start_perfd, cgroup, interpreter("debian"), "/usr/bin/pod2man",
                       servers.write_pod(tmp_path, 700), "/dev/null")
    stacks = [stack for stack in perfd.report() if "Pod::Simple::parse_file" in names(stack)]
    assert total(stacks) > 0.6 * total(perfd.report())
    for stack in stacks:
        assert stack.mark is None
        assert names(stack)[:2] == ["(main)", "Pod::Man::parse_from_file"]


@pytest.mark.all_versions
def test_an_unknown_version_is_refused(start_perfd, cgroup):
    perfd, _ = profile(start_perfd, cgroup, interpreter("5.30"), "-e", "1 for 1 .. 1e7")
    assert not any(map(names, perfd.report()))
    assert "5.32 to 5.44" in perfd.runtimes()[0]["problem"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_offsets_are_those_of_the_headers(build_program, tmp_path, version):
    minor, headers = run(interpreter(version), "-MConfig", "-e",
                         'print "$Config{PERL_VERSION} $Config{archlibexp}/CORE"').stdout.split()
    (tmp_path / "xlocale.h").touch()  # which glibc no longer has
    wanted = backtraces.probe(build_program, "perl", "-D_GNU_SOURCE", "-D_REENTRANT",
                              f"-I{headers}", f"-I{tmp_path}")
    row = re.search(rf"\[{minor}\] = \{{([\d, ]*)", (ROOT / "runtime/perl/decoder.c").read_text())
    backtraces.check_offsets("perl", row[1], wanted)
