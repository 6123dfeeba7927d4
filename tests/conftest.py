"""Fixtures. A test that uses `cgroup`, directly or not, is privileged without saying so."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from browser import Browser
from harness import ROOT, SHARED, Cgroup, Perfd, compile_program
from history import report


def need_root():
    if os.geteuid() == 0:
        return
    if os.environ.get("CI") == "true":
        pytest.fail("needs root, and CI may not skip it")
    pytest.skip("needs root")


def pytest_itemcollected(item):
    if "cgroup" in item.fixturenames:
        item.add_marker("privileged")


def pytest_runtest_setup(item):
    if item.get_closest_marker("privileged"):
        need_root()


@pytest.fixture
def cgroup():
    with Cgroup() as fresh:
        yield fresh


@pytest.fixture
def start_perfd(cgroup):
    """start_perfd("Sampling.Kernel=no", frequency=999, ...) gives a Perfd on `cgroup`."""
    with contextlib.ExitStack() as cleanup:
        def start(*settings, **options):
            daemon = cleanup.enter_context(Perfd(cgroup, *settings, **options))
            cleanup.callback(lambda: print(f"perfd's log:\n{daemon.log()}"))
            return daemon
        yield start


@pytest.fixture
def perfd(start_perfd):
    """A daemon with the default settings, which must not crash."""
    daemon = start_perfd()
    yield daemon
    assert daemon.process.poll() in (None, 0, -9), daemon.log()


@pytest.fixture(scope="session")
def public_directory():
    """A directory that every user can enter, unlike tmp_path."""
    with tempfile.TemporaryDirectory(prefix="perfd-test-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="session")
def build_program(public_directory):
    """build_program("name", SOURCE, *flags, compiler="gcc") gives the program's path."""
    def build(name, source, *flags, **options):
        directory = Path(tempfile.mkdtemp(dir=public_directory))
        directory.chmod(0o755)
        return compile_program(source, directory / name, *flags, **options)
    return build


@pytest.fixture(scope="session")
def spinner(build_program):
    """`spinner [SECONDS]` uses that much CPU time in main > outer > inner; by default, for ever."""
    return build_program("spinner", ROOT / "tests/e2e/programs/spinner.c")


@pytest.fixture(scope="session")
def frames(build_program):
    """`frames recursion` spins 1,000 frames deep. The truth suite has its other modes."""
    return build_program("frames", ROOT / "tests/truth/programs/frames.c", "-D_GNU_SOURCE")


@pytest.fixture(scope="session")
def shared():
    """shared("perfdata") gives that path under ../shared, or skips the test."""
    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"the public test files are not in {SHARED / name}")
        return SHARED / name
    return find


@pytest.fixture(scope="session")
def tool():
    """tool("go") gives a program's path. One that is missing skips the test, but fails in CI."""
    def find(name):
        if path := shutil.which(name):
            return path
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
    return find


@pytest.fixture(scope="module")
def chromium(tool):
    with Browser(tool("chromium")) as browser:
        yield browser


@pytest.fixture
def show(chromium, tmp_path):
    """show(scene, *flags) opens its page, with nothing chosen. An error, a dialog or a request
    fails the test."""
    def open_page(source, *flags, name="x.html", verb="report", fragment="#all", **options):
        path = source(tmp_path / "in.perfd.zst") if callable(source) else source
        report(path, *flags, "-o", tmp_path / name, verb=verb)
        assert chromium.take_problems() == []
        chromium.open(tmp_path / name, fragment, **options)
        return chromium
    yield open_page
    assert chromium.take_problems() == []
