"""Fixtures for tests that run on the host and drive one guest, and leave it as they found it."""

import os
import subprocess

import pytest

from image import Image
from machine import Guest


@pytest.fixture(scope="session")
def image(pytestconfig):
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    built = Image(os.environ.get("ARCH"), os.environ.get("RELEASE"))
    with capture.global_and_fixture_disabled():
        try:
            built.update_root()
            built.build_checkout()
        except subprocess.CalledProcessError:
            pytest.exit("could not build the guest", returncode=1)
    return built


@pytest.fixture(scope="session")
def booted(image):
    machine = Guest(image)
    try:
        machine.boot()
        yield machine
    finally:
        machine.cut_power()


@pytest.fixture
def guest(booted):
    """The guest, with the checkout built and no perfd running."""
    yield booted
    booted.run("systemctl stop 'load-*'")


@pytest.fixture(scope="module")
def installed(booted):
    # A cross build can't be checked for freshness: the host's paths are in its dependencies.
    booted.run("make install" if booted.image.native else "make -o all install")
    yield
    booted.run("make uninstall; rm -rf /etc/perfd")


@pytest.fixture
def service(guest, installed):
    """The guest, with perfd started under its unit on an empty history."""
    guest.configure("")
    yield guest
    print(guest.output("journalctl -q -o short-monotonic -u perfd --cursor-file /run/seen"))
    guest.run("""systemctl stop perfd.socket perfd; systemctl reset-failed
                 rm -f /var/lib/perfd/*.perfd.zst; cp conf/perfd.conf /etc/perfd
                 if rm -r /run/systemd/system/perfd.service.d; then systemctl daemon-reload; fi""")


@pytest.fixture
def afterwards(guest):
    """afterwards(COMMAND) runs it in the guest when the test has ended, the latest first."""
    commands = []
    yield commands.append
    for command in reversed(commands):
        guest.run(command, check=False)


@pytest.fixture
def native(image):
    """Skips a test that needs tests/vm/packages-native."""
    if not image.is_full:
        pytest.skip("needs the Debian 12 guest of the host's architecture")


@pytest.fixture(scope="session")
def package(image):
    if not image.is_full:
        pytest.skip("needs the Debian 12 guest of the host's architecture")
    image.chroot("make deb-package")
    return next((image.checkout / "build/deb").glob("perfd_*.deb"))


@pytest.fixture
def packaged(package, guest, afterwards):
    guest.write("/var/tmp/perfd.deb", package.read_bytes())
    afterwards("dpkg --purge perfd")
    guest.run("dpkg -i /var/tmp/perfd.deb")
    return guest


def pytest_runtest_logreport(report):
    """A run is long, so a failure is shown at once."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
