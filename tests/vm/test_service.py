"""The main job, from `make install`, under the hardened unit."""

import re

from harness import BUILD, ROOT, parse_folded, run, share, total
from loads import is_true_python_stack

NOBODY = "setpriv --reuid nobody --regid nogroup"


def test_capture_of_stripped_python_gives_true_named_stacks(service):
    assert ".symtab" not in service.output("readelf -SW /usr/bin/python3")
    pid = service.start_python()
    stacks = service.folded(f"capture --pid {pid} --secs 10")
    assert total(stacks) > 200
    assert share(stacks, is_true_python_stack) >= 0.99
    assert "PyEval_EvalCode" in service.output(f"perfctl capture --pid {pid} --secs 1 --tree")
    assert service.status()["stack_copy"]["live_samples"] > 0
    assert service.show("perfd", "NRestarts") == "0"


def test_kernel_frames_and_threads_have_names(service):
    service.start("dd", "dd if=/dev/zero of=/dev/null bs=1M")
    stacks = service.folded("capture --unit load-dd.service --secs 2")
    assert share(stacks, lambda stack: "vfs_read_[k]" in stack.frames) > 0.5
    assert share(stacks, lambda stack: stack.mark is None) >= 0.99


def test_a_module_loaded_after_the_start_has_names(service):
    service.run("perfctl capture --secs 1; modprobe brd rd_nr=1 rd_size=16384")
    read = "dd if=/dev/ram0 of=/dev/null bs=1M iflag=direct"
    service.start("ram", f"sh -c 'while {read}; do :; done'")
    text = service.output("perfctl capture --unit load-ram.service --secs 3 --samples")
    assert any("brd_submit_bio" in line and "[brd]" in line for line in text.splitlines())


def test_binaries_in_homes_and_private_tmp_have_names(service):
    service.run("install -D -m 700 -o nobody /usr/bin/python3 /home/nobody/python3")
    service.start_python("home", "-p User=nobody", "/home/nobody/python3")
    service.start_python("tmp", "-p PrivateTmp=yes -p 'ExecStartPre=cp /usr/bin/python3 /tmp/py'",
                         "env /tmp/py")
    for unit in ("home", "tmp"):
        stacks = service.folded(f"capture --unit load-{unit}.service --secs 3")
        assert share(stacks, is_true_python_stack) >= 0.98


def test_a_snapshot_rotates_and_reads_back(service):
    pid = service.start_python()
    service.run(f"perfctl capture --pid {pid} --secs 2; perfctl rotate; sleep 1; perfctl rotate")
    first, *later = service.output("ls -tr /var/lib/perfd/*.perfd.zst").split()
    assert later
    service.run(f"zstd -qt {first}; perfctl verify {first}; systemctl stop perfd.socket perfd")
    stacks = service.folded(f"report {first} --pid {pid}")
    assert total(stacks, is_true_python_stack) > 50


def test_a_user_outside_the_group_is_refused(service):
    service.run("perfctl rotate")
    for command in ("perfctl status", "perfctl capture --secs 1", "perfctl report",
                    "perfctl report /var/lib/perfd"):
        result = service.run(f"{NOBODY} --clear-groups {command}", check=False)
        assert (result.returncode, result.stdout) == (1, ""), command
        assert "group" in result.stderr, command
    assert service.run(f"{NOBODY} --clear-groups ls /var/lib/perfd", check=False).returncode != 0


def test_a_member_may_read_and_tap_but_not_open_events(service):
    member = f"{NOBODY} --groups perfd perfctl"
    pid = service.start_python()
    assert "PyEval_EvalCode" in service.output(
        f"{member} capture --pid {pid} --secs 2 --format folded")
    assert "PyEval_EvalCode" in service.output(f"{member} report --pid {pid} --format folded")
    refused = service.run(f"{member} capture --pid {pid} --secs 1 --frequency 500", check=False)
    assert refused.returncode == 1 and "EventsGroup" in refused.stderr
    assert "65534" in service.journal()


def test_a_call_starts_the_daemon_and_a_restart_keeps_the_history(service):
    pid = service.start_python()
    service.run(f"perfctl capture --pid {pid} --secs 2; systemctl stop load-python perfd")
    assert service.show("perfd", "Result") == "success"
    assert total(service.folded(f"report --pid {pid}"), is_true_python_stack) > 50
    # A report reads the files when perfd is slow to answer, so it may end before perfd is up.
    service.wait_for("systemctl is-active perfd")


def test_systemctl_reload_applies_the_config(service):
    service.write("/etc/perfd/perfd.conf", "[Sampling]\nFrequency=49\n")
    service.run("systemctl reload perfd")
    service.wait_until(lambda: service.status()["sampling"]["configured_hz"] == 49, "the new rate")


def test_systemd_accepts_the_units_and_rates_the_service(service):
    remarks = service.run("systemd-analyze verify --man=no perfd.service perfd.socket").stderr
    # Debian 11's systemd is one release too old for that setting, and goes without it.
    assert all(service.image.is_old and "'PrivateIPC'" in line for line in remarks.splitlines())
    rating = re.search(r"Overall exposure level.*: ([\d.]+)",
                       service.output("systemd-analyze security perfd"))
    assert float(rating[1]) <= 3.6


def test_waits_are_found_or_status_says_what_they_need(service):
    pid = service.start("sleep", "sleep 600")
    if service.image.linux < (5, 18):
        assert "Linux 5.18" in service.output("perfctl status")
        refused = service.run(f"perfctl stacks --pid {pid}", check=False)
        assert refused.returncode == 1 and "Linux 5.18" in refused.stderr
    else:
        service.wait_for(f"perfctl stacks --pid {pid} | grep __libc_start_main")
        assert not service.status()["waits"].get("problem")


def test_a_stock_varlink_client_makes_the_same_capture(service, tool, tmp_path):
    run(tool("go"), "build", "-o", tmp_path / "client",
        ROOT / "tests/e2e/programs/varlink_capture.go",
        env={"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0",
             "GOARCH": service.image.arch, "GOCACHE": str(BUILD / "go-cache")}, timeout=600)
    service.write("/var/tmp/client", (tmp_path / "client").read_bytes())
    pid = service.start_python()
    service.run("chmod +x /var/tmp/client")
    folded = service.output(f"/var/tmp/client /run/perfd/perfd.sock {pid}")
    assert share(parse_folded(folded), is_true_python_stack) >= 0.98
