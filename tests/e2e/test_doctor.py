"""Why a stack was cut, what doctor says about it, and keeping such samples raw."""

import json
import platform
import re
import shutil
import signal
import stat

import pytest

from harness import (BUILD, NOBODY, PYTHON, ROOT, Perfd, compile_program, parse_folded,
                     perfctl, run, total)

# Answers a request with the start of an index whose version is 0.
OLD_WORKER = """
#include <sys/socket.h>
#include <unistd.h>
int main(void) {
    static char request[64], index[4096] = "perfdidx", reply[128];
    struct { struct cmsghdr header; int fds[4]; } control;
    struct msghdr message = {.msg_iov = &(struct iovec){request, sizeof request}, .msg_iovlen = 1,
                             .msg_control = &control, .msg_controllen = sizeof control};
    return recvmsg(0, &message, 0) < 0 || write(control.fds[0], index, sizeof index) < 0 ||
           write(0, reply, sizeof reply) < 0;
}
"""


def findings(result):
    return json.loads(result.stdout)["findings"]


def about(found, subject):
    return [finding for finding in found if finding["subject"].endswith(subject)]


def test_doctor_checks_the_machine_without_a_daemon():
    found = findings(perfctl("doctor", "--json"))
    assert about(found, "kernel")[0]["severity"] == "ok"
    assert "perf_event_paranoid" in about(found, "perf events")[0]["finding"]
    assert about(found, "perfd")[0]["severity"] == "problem"
    assert "systemctl" in perfctl("doctor").stdout


@pytest.mark.privileged
def test_doctor_names_the_capability_that_a_user_lacks(public_directory):
    program = shutil.copy(BUILD / "perfctl", public_directory / "perfctl-for-doctor")
    found = findings(run(program, "doctor", "--json", "--socket", "/nonexistent", user=NOBODY))
    assert about(found, "rights")[0]["severity"] == "problem"
    assert "lacks CAP_" in about(found, "rights")[0]["finding"]


def test_cut_and_nameless_binaries_get_a_remedy(start_perfd, cgroup, frames, spinner, tmp_path):
    perfd = start_perfd("Sampling.MaxFrames=100", frequency=499)
    stripped = tmp_path / "stripped\x1b[2J"
    run("strip", "-o", stripped, spinner)
    cgroup.start(frames, "recursion")
    cgroup.start(stripped)
    cgroup.wait_for_cpu(0.6)
    assert "too-deep" in perfd.ctl("report").stdout
    assert perfd.status()["stacks"]["reasons"]["too-deep"] > 20

    found = findings(perfd.ctl("doctor", "--json"))
    assert "Sampling.MaxFrames" in about(found, "/frames")[0]["remedy"]
    assert "debug package" in about(found, "/stripped\\x1b[2J")[0]["remedy"]
    assert about(found, "rights")[0]["severity"] == "ok"
    assert "\x1b" not in perfd.ctl("doctor").stdout


@pytest.mark.privileged
def test_a_worker_of_another_version_is_not_the_binarys_fault(cgroup, spinner, tmp_path):
    compile_program(OLD_WORKER, tmp_path / "perfd-worker")
    perfd = Perfd(cgroup, frequency=499)
    perfd.argv[0] = shutil.copy(BUILD / "perfd", tmp_path)
    with perfd:
        cgroup.start(spinner)
        cgroup.wait_for_cpu(0.3)
        perfd.call("io.perfd.Flush")
        found = findings(perfd.ctl("doctor", "--json"))
    assert "Restart perfd" in about(found, "perfd-worker")[0]["remedy"]
    assert about(found, str(spinner)) == []


@pytest.mark.parametrize("drivers", ["yes", "no"])
def test_a_stock_jvm_needs_flags_only_without_its_driver(start_perfd, cgroup, tool, tmp_path,
                                                         drivers):
    perfd = start_perfd(f"Sampling.Interpreters={drivers}")
    run(tool("javac"), "-d", tmp_path, ROOT / "tests/truth/programs/Chain.java")
    cgroup.start(tool("java"), "-cp", tmp_path, "Chain")
    cgroup.wait_for_cpu(1.5)
    perfd.report()
    remedies = [f["remedy"] for f in about(findings(perfd.ctl("doctor", "--json")), "/java")]
    has_driver = drivers == "yes" and platform.machine() == "x86_64"
    assert any("-XX:+PreserveFramePointer" in remedy for remedy in remedies) != has_driver


def test_runtimes_are_listed_also_after_a_restart(start_perfd, cgroup, tool, tmp_path):
    perfd = start_perfd(frequency=499)
    copy = shutil.copy(tool("luajit"), tmp_path / "embedded\x1b[2J")
    cgroup.run(PYTHON, "-c", "pass")
    perfd.report()
    cgroup.run(PYTHON, "-c", "import time\nwhile time.process_time() < 0.4: sum(range(999))")
    for program in (tool("luajit"), copy):
        cgroup.run(program, "-joff", "-e", "while os.clock() < 0.2 do end")
    perfd.report()

    def listed():
        found = findings(perfd.ctl("doctor", "--json"))
        remedies = [finding["remedy"] for finding in found if "remedy" in finding]
        assert all(text.startswith("As above") or remedies.count(text) == 1 for text in remedies)
        return [finding for finding in found if "got its frames" in finding["finding"]]

    python, first, second = listed()
    assert python["severity"] == "ok" and python["finding"].startswith("Python 3.")
    assert float(re.search(r"([\d.]+)%", python["finding"])[1]) > 75
    assert "LuaJIT: 0" in first["finding"] and "cannot read it" in first["finding"]
    assert "perf-PID.map" in first["remedy"]
    assert second["remedy"] == f"As above, for {first['subject']}"
    assert "\x1b" not in perfd.ctl("doctor").stdout

    perfd.stop(signal.SIGKILL)
    perfd.start()
    assert listed() == [python, first, second] and perfd.status()["interpreters"] == []
    perfd.stop()
    (perfd.state / ".runtimes").write_text('[{"name": "Pyt')
    perfd.start()
    assert listed() == []


def test_failed_samples_replay_to_whole_stacks(start_perfd, cgroup, frames, spinner, tmp_path):
    perfd = start_perfd("Sampling.MaxFrames=100")
    cgroup.start(frames, "recursion")
    cgroup.start(spinner)
    cgroup.wait_for_cpu(0.1)
    raw, replayed = tmp_path / "failed.data", tmp_path / "failed.perfd.zst"
    live = perfd.capture("--secs", 1, "--keep-failed", raw)
    assert stat.S_IMODE(raw.stat().st_mode) == 0o600

    run(BUILD / "perfd", "--replay", raw, "-o", replayed)
    stacks = parse_folded(perfctl("report", replayed, "--format", "folded").stdout)
    assert total(stacks) == total(live, lambda stack: stack.mark == "truncated") > 0
    assert all(s.frames[0] == "_start" and s.frames.count("recurse") == 1000 for s in stacks)


def test_only_root_keeps_failed_samples(start_perfd, public_directory):
    perfd = start_perfd("Access.Group=nogroup", "Access.EventsGroup=nogroup")
    program = shutil.copy(BUILD / "perfctl", public_directory / "perfctl-for-raw")
    result = run(program, "capture", "--socket", perfd.socket, "--keep-failed", "/dev/null",
                 user=NOBODY, group=NOBODY, check=False)
    assert result.returncode == 1 and "only root" in result.stderr
