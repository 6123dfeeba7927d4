"""PHP frames, against the stack traces that PHP itself gives."""

import re
from pathlib import Path

import pytest

import backtraces
import conda
import servers
from backtraces import json_stacks, names, others, share_with_frames, warmed
from harness import ROOT, run, share, total

PROGRAM = backtraces.PROGRAMS / "known_calls.php"
WORKS = ["plain", "through_c", "objects", "generators", "exceptions", "fibers"]
VERSIONS = ["7.4", "8.0", "8.1", "8.5"]

SWITCHERS = ["zend_fiber_switch_context", "zend_generator_resume"]

REGULAR_EXPRESSION = """
function search($text) { return preg_match('/(a|b)*c\\d/', $text); }
$text = str_repeat("ab", 200) . "c";
for ($i = 0; $i < 300; $i++) eval('search($text);');
"""

DESTRUCTORS = """
class Temporary { function __destruct() { for ($i = 0; $i < 100000; $i++); } }
function late($n) { $kept = new Temporary; }
function early($n) { new Temporary; }
for ($i = 0; $i < 200; $i++) { array_map('late', [1]); array_map('early', [1]); }
"""


def interpreter(version):
    return "/usr/bin/php" if version == "debian" else conda.fetch(f"php={version}") / "bin/php"


def jit_options(version, jit):
    settings = ["opcache.enable_cli=1", f"opcache.jit={jit}", "opcache.jit_buffer_size=16M",
                "opcache.file_update_protection=0"]
    if version in ("8.0", "8.1"):
        settings.append("zend_extension=opcache")
    return [f"-d{setting}" for setting in settings] if jit else []


def profile(start_perfd, cgroup, version, *arguments, env=None):
    perfd = warmed(start_perfd, cgroup, interpreter(version), "-v")
    return perfd, cgroup.run(interpreter(version), *arguments, env=env).stdout


@pytest.mark.parametrize("version, jit", [
    ("debian", None), ("debian", "tracing"), others("debian", "function"), others("7.4", None),
    *(others(version, jit) for version in VERSIONS[1:] for jit in (None, "tracing", "function"))])
def test_stacks_are_phps_traces(start_perfd, cgroup, version, jit):
    works = WORKS[:-1] if version < "8.1" else WORKS
    perfd, output = profile(start_perfd, cgroup, version, *jit_options(version, jit), PROGRAM, 1,
                            *works)
    backtraces.check(json_stacks(perfd), PROGRAM, output)
    assert share_with_frames(perfd, "execute_ex", SWITCHERS) > 0.97

    in_leaf = [stack for stack in perfd.report() if names(stack)[-1:] == ["leaf"]]
    assert share(in_leaf, lambda stack: stack.mark is None) > 0.99
    for stack in in_leaf:
        if names(stack)[-2].endswith("__get"):
            assert "zend_std_read_property" in backtraces.between(stack, "objects", "__get")


def test_a_regular_expressions_code_is_not_taken_for_the_jits(start_perfd, cgroup):
    perfd, _ = profile(start_perfd, cgroup, "debian", *jit_options("debian", "tracing"), "-r",
                       REGULAR_EXPRESSION)
    stacks = [stack for stack in perfd.report() if "[unknown]" in names(stack)]
    assert total(stacks) > 30
    for stack in stacks:
        assert stack.mark or names(stack)[:4] == ["{main}", "eval", "search", "preg_match"]


def test_a_destructor_is_below_its_native_callers_or_marked(start_perfd, cgroup):
    perfd, _ = profile(start_perfd, cgroup, "debian", "-r", DESTRUCTORS)
    stacks = [stack for stack in perfd.report() if "Temporary->__destruct" in names(stack)]
    assert 0.2 < share(stacks, lambda stack: stack.mark is None) < 0.8
    for stack in stacks:
        assert names(stack)[:2] == ["{main}", "array_map"]
        assert stack.mark or "zend_objects_destroy_object" in backtraces.between(
            stack, "array_map", "__destruct")


@pytest.mark.parametrize("levels, mark", [others(1000, None), (3000, "truncated")])
def test_recursion_is_whole_or_marked(start_perfd, cgroup, levels, mark):
    perfd, _ = profile(start_perfd, cgroup, "debian", PROGRAM, 0.1, "recursion",
                       env={"LEVELS": str(levels)})
    stacks = [stack for stack in perfd.report() if names(stack)[-1:] == ["leaf"]]
    assert total(stacks) > 10
    for stack in stacks:
        assert stack.mark == mark
        assert names(stack).count("descend") > (2000 if mark else levels)


def test_php_fpm_behind_nginx(start_perfd, cgroup, public_directory):
    perfd = warmed(start_perfd, cgroup, servers.php_fpm(), "-v")
    servers.load(servers.start_php_fpm(cgroup, Path(public_directory)), cgroup, 0.7)
    stacks = [stack for stack in perfd.report() if "Page->render" in names(stack)]
    assert total(stacks) > 100
    for stack in stacks:
        assert stack.mark is None and "php_execute_script" in stack.frames
        assert names(stack)[:3] == ["{main}", "require_once", "Page->render"]


@pytest.mark.all_versions
def test_an_unknown_version_is_refused(start_perfd, cgroup):
    perfd, _ = profile(start_perfd, cgroup, "7.3", "-r", "for ($i = 0; $i < 3e7; $i++);")
    assert not any(map(names, perfd.report()))
    assert "7.4 to 8.5" in perfd.runtimes()[0]["problem"]


@pytest.mark.parametrize("version", ["debian", *map(others, VERSIONS)])
def test_the_offsets_are_those_of_the_headers(build_program, version):
    php = interpreter(version)
    wanted = backtraces.probe(build_program, "php", "-D_GNU_SOURCE",
                              *run(f"{php}-config", "--includes").stdout.split())
    number = run(php, "-r", "echo PHP_VERSION;").stdout[:3]
    row = re.search(rf'"{number}", "\S+", \{{([\d, ]*)',
                    (ROOT / "runtime/php/decoder.c").read_text())[1]
    backtraces.check_offsets("php", row, wanted)
