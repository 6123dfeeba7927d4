"""The ways to roll perfd out: the Debian package, and a clone under a prefix of its own."""

from harness import run, share, total
from loads import is_true_python_stack

DEB = "/var/tmp/perfd.deb"
NEWER_DEB = "/var/tmp/perfd-newer.deb"


def test_lintian_passes(package, tool):
    result = run(tool("lintian"), "--fail-on", "error,warning", package, check=False)
    assert result.returncode == 0, result.stdout


def test_install_capture_upgrade_and_purge(packaged):
    guest = packaged
    assert guest.output("systemctl is-active perfd; systemctl is-enabled perfd").split() == [
        "active", "enabled"]
    pid = guest.start_python()
    assert share(guest.folded(f"capture --pid {pid} --secs 3"), is_true_python_stack) >= 0.99
    guest.run("systemctl stop load-python; man -w perfd perfctl perfd.conf")
    history = total(guest.folded(f"report --pid {pid}"))

    guest.write("/etc/perfd/perfd.conf", "[Sampling]\nFrequency=49\n")
    guest.run(f"""dpkg-deb -R {DEB} /var/tmp/newer
                  sed -i '/^Version/s/$/+1/' /var/tmp/newer/DEBIAN/control
                  dpkg-deb -Znone -b /var/tmp/newer {NEWER_DEB}; dpkg -i {NEWER_DEB}""")
    assert guest.status()["sampling"]["configured_hz"] == 49
    assert total(guest.folded(f"report --pid {pid}")) == history > 0

    guest.run("dpkg --remove perfd; ls /var/lib/perfd/*.perfd.zst; ! pgrep -x perfd")
    guest.run("dpkg --purge perfd")
    assert guest.output("find /etc /usr /var/lib /run/perfd -name '*perfd*' ! -path /run/perfd",
                        check=False) == ""


def test_a_clone_under_another_prefix_runs_without_its_checkout(native, guest, afterwards):
    # The clone borrows what was built at the host's speed.
    guest.run("""export GIT_DIR=/var/tmp/origin.git; git init -q --bare
                 git --work-tree=. add -A
                 git --work-tree=. -c user.name=test -c user.email=test@localhost commit -qm All
                 unset GIT_DIR; git clone -q file:///var/tmp/origin.git /var/tmp/clone
                 mkdir /var/tmp/clone/build
                 cp -r build/{gen,obj,*.a,perf*} /var/tmp/clone/build
                 cd /var/tmp/clone; find build -type f -exec touch -r build {} +
                 make install PREFIX=/opt/perfd; rm -r /var/tmp/clone /var/tmp/origin.git""")
    afterwards("make uninstall PREFIX=/opt/perfd; rm -r /opt/perfd /var/lib/perfd /bin/perfctl")
    guest.run("ln -s /opt/perfd/bin/perfctl /usr/bin; systemctl start perfd")
    assert guest.output("readlink /proc/$(pgrep -x perfd)/exe") == "/opt/perfd/sbin/perfd"
    pid = guest.start_python()
    assert share(guest.folded(f"capture --pid {pid} --secs 3"), is_true_python_stack) >= 0.99
