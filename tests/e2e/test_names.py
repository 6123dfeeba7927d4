"""Names from debug files that come after the samples, and how doctor says to get them."""

import json
import re
import shutil

import pytest

from harness import PYTHON, has_chain, perfctl, run, share, wait_for
from stripped import Stripped


def named(stacks):
    return share(stacks, lambda stack: has_chain(stack, "main", "outer", "inner"))


def remedies(perfd):
    """By the last part of their subject."""
    result = perfd.ctl("doctor", "--json", env={"DEBUGINFOD_URLS": ""})
    return {finding["subject"].rsplit("/")[-1]: finding.get("remedy")
            for finding in json.loads(result.stdout)["findings"]}


def test_old_history_gets_its_names_with_no_flag(perfd, tmp_path):
    spinner = Stripped(tmp_path)
    perfd.cgroup.run(spinner.path, 0.3)
    assert named(perfd.report()) == 0
    assert remedies(perfd)["spinner"].endswith(
        f"/.build-id/{spinner.build_id[:2]}/{spinner.build_id[2:]}.debug")

    shutil.copy(spinner.debug, tmp_path)
    assert named(perfd.report()) > 0.8
    assert named(perfd.report("--focus", "^inner$")) == 1
    assert named(perfd.report("--recorded-names")) == 0
    assert "spinner" not in remedies(perfd)

    (tmp_path / "symbols").write_bytes(spinner.debug.read_bytes()[:-100])
    assert "No names for spinner (its debug file is cut short)" in perfd.ctl("report").stderr
    spinner.path.unlink()
    spinner.install(tmp_path / "debug")
    assert named(perfd.report("--debug-dir", tmp_path / "debug")) > 0.8


def test_a_running_daemon_takes_up_a_debug_file(perfd, tmp_path):
    spinner = Stripped(tmp_path)
    perfd.cgroup.start(spinner.path)
    perfd.cgroup.wait_for_cpu(0.1)
    assert named(perfd.report()) == 0
    shutil.copy(spinner.debug, tmp_path)
    wait_for(lambda: named(perfd.capture("--secs", 0.5, "--recorded-names")) > 0.8, "names")
    assert share(perfd.report(), lambda stack: stack.mark is None) > 0.95


def test_doctor_has_the_command_for_a_packaged_binary(perfd, tool):
    version = run(tool("dpkg-query"), "--show", "--showformat", "${Version}", "gzip").stdout
    perfd.cgroup.run("sh", "-c", f"head -c 3000000 {PYTHON} | gzip -9 >/dev/null")
    perfd.report()
    found = remedies(perfd)
    assert re.search(rf"apt-get install gzip-dbgsym(:\w+)?={re.escape(version)}$", found["gzip"])
    assert re.fullmatch(r"DEBUGINFOD_URLS=https://\S+ perfctl report --fetch-names", found["names"])


@pytest.mark.parametrize("mangling", [[], ["-C", "symbol-mangling-version=v0"]])
def test_rust_names_read_as_in_their_source(perfd, tool, tmp_path, mangling):
    (tmp_path / "shop.rs").write_text("""
        #[inline(never)] fn größe<const N: i8>() {
            for i in 0..200_000_000u64 { unsafe { std::ptr::read_volatile(&i); } }
        }
        fn main() { größe::<-3>() }""")
    run(tool("rustc"), "-O", *mangling, "shop.rs", cwd=tmp_path)
    perfd.cgroup.run(tmp_path / "shop")
    assert {"shop::größe", "shop::größe::<-3>"} & {s.frames[-1] for s in perfd.report()}


def test_nothing_is_fetched_without_a_server():
    result = perfctl("report", "--fetch-names", env={"DEBUGINFOD_URLS": ""}, check=False)
    assert result.returncode == 2 and "DEBUGINFOD_URLS" in result.stderr
