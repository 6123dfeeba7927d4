"""perfctl with a live daemon, as a user runs it."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

from harness import BUILD, ROOT, has_chain, parse_folded, perfctl, run, share, total, wait_for


def is_spinning(stack):
    return has_chain(stack, "main", "outer", "inner")


def start_capture(perfd, *args, **options):
    process = subprocess.Popen([BUILD / "perfctl", "--socket", perfd.socket, "capture", *args],
                               stdout=subprocess.PIPE, text=True, **options)
    wait_for(lambda: perfd.status()["captures"]["active"], "the capture to start")
    return process


def test_the_text_report_has_the_process_and_its_stack_from_the_start(perfd, cgroup, spinner):
    pid = cgroup.start(spinner).pid
    text = perfd.ctl("capture", "--pid", pid, "--secs", "1").stdout
    assert re.search(rf"100.0% +{pid} +spinner", text)
    assert re.search(r"_start > .*main\s+> outer\s+> inner", text, re.DOTALL)


def test_ctrl_c_ends_a_capture_that_shows_progress_and_keeps_the_result(perfd, cgroup, spinner):
    cgroup.start(spinner)
    terminal, theirs = pty.openpty()
    capture = start_capture(perfd, "--secs", "5min", "--format", "folded", stderr=theirs)
    shown = b""
    while not re.search(rb"of 5min, \d\d+ samples", shown):
        shown += os.read(terminal, 4096)
    capture.send_signal(signal.SIGINT)
    assert share(parse_folded(capture.communicate(timeout=30)[0]), is_spinning) > 0.9
    assert capture.returncode == 0
    os.close(terminal)
    os.close(theirs)


def test_a_command_is_captured_with_its_descendants_and_nothing_else(perfd, cgroup, spinner):
    cgroup.start("sha256sum", "/dev/zero")
    result = perfd.ctl("capture", "-f", "folded", "--", "sh", "-c",
                       f"echo chatter; ({spinner} 0.5; true); exit 3", preexec_fn=cgroup.enter)
    stacks = parse_folded(result.stdout)
    assert share(stacks, is_spinning) > 0.8 and "sha256sum" not in result.stdout
    assert "chatter" in result.stderr and "status 3" in result.stderr


def test_a_missing_command_fails_and_leaves_no_file(perfd, cgroup, tmp_path):
    result = perfd.ctl("capture", "-o", tmp_path / "out.json", "--", "/no/such/program",
                       preexec_fn=cgroup.enter, check=False)
    assert result.returncode == 1 and "/no/such/program" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_command_does_not_run_without_a_daemon(tmp_path):
    result = perfctl("capture", "--", "touch", tmp_path / "ran", check=False)
    assert result.returncode == 1 and "perfd.sock" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_before_joins_history_to_the_capture_without_counting_twice(perfd, cgroup, spinner):
    cgroup.run(spinner, "0.5")
    cgroup.start("sha256sum", "/dev/zero")
    document = json.loads(perfd.ctl("capture", "--before", "1min", "--secs", "1", "--json").stdout)
    assert sum(stack["samples"] for stack in document["stacks"]
               if stack["task"]["comm"] == "spinner") > 35
    window = document["window"]
    history = perfd.report("--since", window["since"], "--until", window["until"])
    assert document["events"][0]["samples"] == pytest.approx(total(history), abs=2)


def test_history_spans_a_rotation_and_a_restart(perfd, cgroup, spinner):
    cgroup.run(spinner, "0.2")
    closed = perfd.ctl("rotate").stdout.strip()
    cgroup.run(spinner, "0.2")
    recorded = total(perfd.report())
    perfd.stop()
    perfd.start()
    cgroup.run(spinner, "0.2")
    assert 0 < total(perfd.report(closed)) < recorded < total(perfd.report())
    files = json.loads(perfd.ctl("list", "--json").stdout)
    assert [file["open"] for file in files] == [False, False, True]
    verified = perfd.ctl("verify")
    assert (verified.stdout.count("PASS"), verified.stderr) == (3, "")


def test_status_names_the_binary_in_which_stacks_are_cut(perfd, cgroup, build_program):
    program = build_program("ruleless", """
        int main(int count, char **words) {
            volatile char *space = __builtin_alloca(count * 64);
            for (;;) *space = 1;
        }""", "-fno-asynchronous-unwind-tables", "-s")
    cgroup.start(program)
    wait_for(lambda: perfd.status()["stacks"]["truncated"] > 10, "cut stacks")
    for verb in ("status", "report"):
        assert re.search(rf"{program} +[a-z-]+", perfd.ctl(verb).stdout)


def test_top_leads_from_units_to_callers(perfd, cgroup, spinner, tool, tmp_path):
    pid = cgroup.child("spin.service").start(spinner).pid
    tmux = [tool("tmux"), "-u", "-f", "/dev/null", "-S", tmp_path / "tmux"]

    def press(*keys, until):
        run(*tmux, "send-keys", *keys)
        wait_for(lambda: re.search(until, run(*tmux, "capture-pane", "-p").stdout), until)

    run(*tmux, "new-session", "-d", "-x", "120", "-y", "20",
        f"{BUILD}/perfctl top --socket {perfd.socket} -d 0.5; echo status $?; read _")
    try:
        press("x", until=r"100.0% █+ spin.service")
        press("Down", "Enter", until=rf"{pid} +spinner")
        press("Down", "Enter", until=r"FUNCTION\n.* inner")
        press("Enter", until=r"CALLER\n.* outer")
        press("Enter", until=r"inner < outer\n(.*\n)+.* main")
        press("Left", "Left", "Left", until="Processes of spin.service")
        press("q", until="status 0")
    finally:
        run(*tmux, "kill-server")


def test_the_manual_has_every_verb_and_flag():
    manual = (ROOT / "man/perfctl.1.scd").read_text()
    verbs = re.findall(r"^  (\w+) ", perfctl("--help").stdout, re.MULTILINE)
    assert "capture" in verbs
    for verb in verbs:
        assert f"\n*{verb}*" in manual
        for flag in re.findall(r"^  (?:-\w,| {3}) (--[\w-]+)", perfctl(verb, "--help").stdout,
                               re.MULTILINE):
            assert f"*{flag}*" in manual
