"""`make install` and `make uninstall`, into directories of the test's own."""

import re

import pytest

from harness import BUILD, ROOT, has_chain, parse_folded, run, total


def make(*arguments):
    run("make", "-C", ROOT, "-o", "all", f"BUILD={BUILD}", *arguments, env={"MAKEFLAGS": ""})


def files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("prefix, config", [
    ("usr", "etc"), ("usr/local", "etc"), ("opt/perfd", "opt/perfd/etc")])
def test_uninstall_undoes_install(tmp_path, prefix, config):
    place = [f"DESTDIR={tmp_path}", f"PREFIX=/{prefix}"]
    make("install", *place)
    assert files(tmp_path) >= {f"{config}/perfd/perfd.conf"} | {f"{prefix}/{path}" for path in (
        "sbin/perfd", "bin/perfctl", "libexec/perfd/perfd-worker", "lib/sysusers.d/perfd.conf",
        "lib/systemd/system/perfd.socket", "share/man/man8/perfd.8", "share/man/man1/perfctl.1",
        "share/man/man5/perfd.conf.5")}
    units = "".join(unit.read_text() for unit in (tmp_path / prefix).glob("lib/systemd/system/*"))
    assert f"ExecStart=/{prefix}/sbin/perfd" in units
    assert not re.search("@[A-Z_]+@", units) and str(tmp_path) not in units
    make("uninstall", *place)
    assert files(tmp_path) == set()


def test_an_edited_config_is_neither_replaced_nor_removed(tmp_path):
    config = tmp_path / "etc/perfd/perfd.conf"
    config.parent.mkdir(parents=True)
    config.write_text("[Sampling]\nFrequency=19\n")
    for job in ("install", "uninstall"):
        make(job, f"DESTDIR={tmp_path}")
        assert config.read_text() == "[Sampling]\nFrequency=19\n"


def test_installed_programs_find_their_helpers(perfd, cgroup, spinner, public_directory):
    make("install", f"DESTDIR={public_directory}", "PREFIX=/opt")
    perfd.stop()
    perfd.argv[0] = public_directory / "opt/sbin/perfd"
    perfd.start()
    cgroup.run(spinner, 0.3)
    report = run(public_directory / "opt/bin/perfctl", "report", "--format", "folded",
                 "--socket", perfd.socket)
    assert total(parse_folded(report.stdout), lambda stack: has_chain(stack, "outer", "inner")) > 0


def test_the_package_has_the_builds_version_and_dependencies():
    version = run(BUILD / "perfd", "--version").stdout.split()[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"perfd ({version})")
    listed = set(re.findall(r"^[a-z]\S*", (ROOT / ".ci/packages-build").read_text(), re.MULTILINE))
    declared = set(re.findall(r"^ (\S+),$", (ROOT / "debian/control").read_text(), re.MULTILINE))
    assert listed - declared == {"gcc", "libc6-dev", "make"}  # Debian takes these for granted
