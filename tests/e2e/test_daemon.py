"""The daemon's life: starting, settings, reloading, stopping, and being refused."""

import grp
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import (BUILD, NOBODY, Cgroup, Perfd, compile_program, has_chain, parse_folded,
                     perfctl, run, share, total, wait_for)
from loads import is_true_python_stack, start_python

COPY = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]


def is_spinning(stack):
    return stack.mark is None and has_chain(stack, "main", "outer", "inner")


def has_kernel_frame(stack):
    return any(frame.endswith("_[k]") for frame in stack.frames)


def stored(daemon):
    """The stacks that are on disk, without asking the daemon."""
    return parse_folded(perfctl("report", "--format", "folded", daemon.state).stdout)


def programs_seen(daemon):
    """Without those that start a program, and may be sampled just before they do."""
    return {stack.comm for stack in daemon.report()} - {"sh", "taskset", "[unknown]"}


def reload(daemon, config, logged):
    daemon.config.write_text(config)
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: logged in daemon.log(), f"'{logged}' in the log")


def assert_refused(result, *words, status=1):
    assert result.returncode == status, result.stderr
    assert all(str(word) in result.stderr for word in words), result.stderr
    assert len(result.stderr.splitlines()) <= 2 and not result.stdout


def test_stripped_python_has_true_named_stacks(perfd, cgroup):
    python = start_python(cgroup)
    cgroup.wait_for_cpu(0.3)
    stacks = perfd.capture("--pid", python.pid, "--secs", 2)
    assert share(stacks, is_true_python_stack) >= 0.98


def test_sigterm_stores_samples_that_match_the_cpu_time(start_perfd, cgroup, spinner):
    daemon = start_perfd(frequency=499)
    cgroup.run(spinner, 2)
    assert daemon.stop() == 0
    stacks = stored(daemon)
    cgroup.assert_used(total(stacks) / 499, 0.05)
    assert share(stacks, is_spinning) >= 0.97
    assert not daemon.socket.exists()
    run("zstd", "-t", *daemon.snapshots())


def test_nothing_outside_the_cgroup_is_sampled(perfd, cgroup, spinner):
    with Cgroup() as outside:
        outside.start(*COPY)
        cgroup.run(spinner, 0.5)
    assert programs_seen(perfd) == {"spinner"}


def test_a_process_that_ran_before_the_daemon(start_perfd, cgroup, spinner):
    cgroup.start(spinner)
    cgroup.wait_for_cpu(0.05)
    daemon = start_perfd()
    cgroup.wait_for_cpu(0.5)
    assert share(daemon.report(), is_spinning) >= 0.95


def test_a_killed_daemon_leaves_its_chunks_and_stops_no_successor(perfd, cgroup, spinner):
    cgroup.run(spinner, 0.3)
    first = total(perfd.report())
    perfd.stop(signal.SIGKILL)
    assert perfd.socket.exists()
    perfd.start()
    assert total(perfd.report()) == first > 0
    cgroup.run(spinner, 0.3)
    assert total(perfd.report()) > first


def test_chunks_reach_the_disk_unasked(perfd, cgroup, spinner):
    cgroup.run(spinner, 0.3)
    wait_for(lambda: "inner" in perfctl("report", perfd.state, check=False).stdout, "a chunk")


def test_files_rotate_and_expire_by_age(start_perfd, cgroup, spinner):
    daemon = start_perfd("Storage.RotateAfter=1s", "Storage.MaxAge=2s")
    cgroup.start(spinner)
    first = wait_for(daemon.snapshots, "a snapshot")[0]
    wait_for(lambda: daemon.call("io.perfd.Flush") and not first.exists(), "expiry")
    assert daemon.snapshots()
    began = int(os.getxattr(daemon.state, "user.perfd.began")) / 1e9
    told = daemon.ctl("report", "--since", f"@{began:.3f}", "--until", f"@{began + 0.1:.3f}").stdout
    assert "expired" in told and "not running" not in told
    told = daemon.ctl("report", "--since", "-2h", "--until", "-1h").stdout
    assert "not running" in told and "expired" not in told


def test_a_second_daemon_is_refused_and_harms_nothing(perfd, tmp_path):
    same_state = run(*perfd.argv, "--socket", tmp_path / "other.sock", check=False)
    assert_refused(same_state, perfd.state, "perfd")
    same_socket = run(*perfd.argv, "--state-dir", tmp_path / "other", check=False)
    assert_refused(same_socket, perfd.socket)
    assert_refused(run(*perfd.argv, check=False))
    assert perfd.status()["pid"] == perfd.process.pid


def test_the_socket_and_the_history_are_closed_to_others(start_perfd, cgroup, spinner):
    daemon = start_perfd(f"Access.Group={grp.getgrgid(NOBODY).gr_name}")
    cgroup.run(spinner, 0.1)
    daemon.ctl("rotate")
    for path in (daemon.socket, daemon.state, *daemon.snapshots()):
        assert (path.stat().st_gid, path.stat().st_mode & stat.S_IRWXO) == (NOBODY, 0), path


def test_a_reload_changes_the_rate_and_weights_stay_true(perfd, cgroup, spinner):
    cgroup.run(spinner, 0.5)
    perfd.call("io.perfd.Flush")
    recorded, used = perfd.status()["samples"]["recorded"], cgroup.cpu_seconds()
    reload(perfd, "[Sampling]\nFrequency=499\n", "eload")
    assert perfd.status()["sampling"]["configured_hz"] == 499
    cgroup.run(spinner, 1.5)
    weight_ns = total(perfd.report("--weight"))
    cgroup.assert_used(weight_ns / 1e9, 0.1)
    cgroup.assert_used((perfd.status()["samples"]["recorded"] - recorded) / 499, 0.1, before=used)


def test_a_bad_reload_keeps_all_the_old_settings(start_perfd, cgroup, spinner):
    daemon = start_perfd(config="[Sampling]\nFrequency=199\n")
    reload(daemon, "[Sampling]\nFrequency=49\nKernel=perhaps\n", f"{daemon.config}:3")
    assert daemon.status()["sampling"]["configured_hz"] == 199
    cgroup.run(spinner, 0.2)
    assert total(daemon.report(), is_spinning) > 0


def test_the_command_line_outlasts_a_reload(start_perfd):
    daemon = start_perfd(frequency=199)
    reload(daemon, "[Sampling]\nFrequency=49\n", "eload")
    assert daemon.status()["sampling"]["configured_hz"] == 199


@pytest.mark.parametrize("kernel", ["yes", "no"])
def test_kernel_frames_sit_on_the_users_or_are_left_out(start_perfd, cgroup, kernel):
    daemon = start_perfd(f"Sampling.Kernel={kernel}")
    cgroup.start(*COPY)
    cgroup.wait_for_cpu(1)
    cgroup.kill()
    stacks = daemon.report()
    if kernel == "no":
        assert not total(stacks, has_kernel_frame)
    else:
        assert share(stacks, lambda stack: "vfs_read_[k]" in stack.frames) > 0.5
    cgroup.assert_used(total(stacks) / 99, 0.2)
    assert share(stacks, lambda stack: "__libc_start_main" in stack.frames[:2]) > 0.9


def test_an_excluded_cgroup_is_left_out_with_all_below_it(start_perfd, cgroup, spinner):
    secret, neighbour = cgroup.child("secret"), cgroup.child("secretary")
    daemon = start_perfd(f"Sampling.ExcludeCgroups={secret.name}")
    secret.start(*COPY)
    secret.child("below").start(*COPY)
    neighbour.run(spinner, 0.3)
    secret.wait_for_cpu(0.2)
    assert programs_seen(daemon) == {"spinner"}


def test_an_excluded_cpu_is_left_out(start_perfd, cgroup, spinner):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    daemon = start_perfd(f"Sampling.ExcludeCPUs={cpus[0]}")
    cgroup.run("taskset", "-c", cpus[0], *COPY, "count=5000")
    cgroup.run("taskset", "-c", cpus[1], spinner, 0.3)
    assert programs_seen(daemon) == {"spinner"}


def test_a_watched_cgroup_is_followed_when_it_is_made_again(perfd, cgroup, spinner):
    reload(perfd, "", "eload")
    cgroup.path.rmdir()
    cgroup.path.mkdir()
    wait_for(lambda: "made again" in perfd.log(), "perfd to notice")
    cgroup.run(spinner, 0.3)
    assert total(perfd.report("--cgroup", cgroup.path), is_spinning) > 0


@pytest.mark.parametrize("config, words", [
    ("[Sampling]\n\nFrequency=often\n", [":3", "Frequency", "often"]),
    ("[Sampling]\nFrequncy=99\n", [":2", "Frequncy"]),
    ("[Storage]\nMaxAge\n", [":2"]),
])
def test_a_bad_config_is_named(tmp_path, config, words):
    path = tmp_path / "perfd.conf"
    path.write_text(config)
    result = run(BUILD / "perfd", "--config", path, "--cgroup", tmp_path / "none", check=False)
    assert_refused(result, path, *words)


@pytest.mark.parametrize("arguments, status", [
    (["--bogus"], 2), (["stray"], 2), (["--config", "/nonexistent/perfd.conf"], 1),
    (["--cgroup", "/nonexistent/cgroup"], 1), (["--cgroup", "/usr"], 1),
])
def test_a_bad_argument_is_named(tmp_path, arguments, status):
    result = run(BUILD / "perfd", "--config", "/dev/null", "--socket", tmp_path / "socket",
                 "--state-dir", tmp_path / "state", "--cgroup", tmp_path / "none", *arguments,
                 check=False)
    assert_refused(result, arguments[-1], status=status)


def test_the_kernels_refusal_names_what_is_missing(cgroup, public_directory):
    if int(run("cat", "/proc/sys/kernel/perf_event_paranoid").stdout) <= 0:
        pytest.skip("this kernel lets every user open the events")
    home = public_directory / "unprivileged"
    home.mkdir()
    for program in ("perfd", "perfd-worker"):
        shutil.copy(BUILD / program, home)
    os.chown(home, NOBODY, NOBODY)
    result = run(home / "perfd", "--config", "/dev/null", "--socket", home / "socket",
                 "--state-dir", home / "state", "--cgroup", cgroup.path,
                 user=NOBODY, group=NOBODY, extra_groups=[], check=False)
    assert result.returncode == 1
    assert "CAP_PERFMON" in result.stderr or "perf_event_paranoid" in result.stderr


def test_children_are_waited_for_though_the_caller_ignores_theirs(cgroup, tmp_path):
    ignoring = ["env", "--ignore-signal=CHLD"]
    daemon = Perfd(cgroup)
    daemon.argv[:0] = ignoring
    with daemon:
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    ignored = int(status.split("SigIgn:")[1].split()[0], 16)
    assert not ignored & 1 << signal.SIGCHLD - 1

    (tmp_path / "perf.data").write_text("something else")
    command = [BUILD / "perfctl", "import", tmp_path / "perf.data", "-o", tmp_path / "x.perfd.zst"]
    assert run(*ignoring, *command, check=False).stderr == run(*command, check=False).stderr


def test_a_new_program_is_indexed_only_once_it_is_sampled(cgroup, spinner, public_directory):
    def indexes():
        return len(list((perfd.state / "indexes").iterdir()))
    with Perfd(cgroup, frequency=10) as perfd:
        cgroup.run(spinner, 0.3)
        before = indexes()
        for number in range(30):
            fresh = public_directory / f"fresh{number}"
            fresh.write_bytes(spinner.read_bytes() + bytes(65536 + number))  # worth caching
            fresh.chmod(0o755)
            cgroup.run(fresh, 0.0001)
        time.sleep(4.5)  # past the time for which they are held
        assert indexes() - before < 15
        cgroup.run(fresh, 1)
        assert any(map(is_spinning, perfd.report("--comm", fresh.name)))
        wait_for(lambda: perfd.home.pids() == [perfd.process.pid], "the shared worker to end")


def test_amid_a_storm_of_processes_short_programs_keep_their_frames(perfd, cgroup, spinner,
                                                                    tmp_path):
    python = (f"{sys.executable} -Sc 'import time\n"
              "def busy():\n    while time.process_time() < 0.25: pass\nbusy()'")
    cgroup.run("sh", "-c", f"{spinner} 0.1; {python.replace('0.25', '1.5')}")
    wait_for(lambda: total(perfd.report(), lambda stack: "busy_[j]" in stack.frames), "Python")
    use_up_alerts(cgroup)
    cgroup.run("sh", "-ec", f"for i in 1 2 3 4 5 6; do cp {spinner} new; echo $i >> new; "
               f"./new 0.1; rm new; done; {python}; {python}; {python}",
               cwd=tmp_path)
    assert share(perfd.report("--comm", "new"), is_spinning) > 0.7
    assert share(perfd.report("--comm", "python3"), lambda stack: "busy_[j]" in stack.frames) > 0.5


SCANNER = """
#include <stdlib.h>
#include <string.h>
#include <time.h>
char text[1 << 22];
__attribute__((noipa)) size_t scan_a(void) { return strlen(text) + 1; }
int main(int argc, char **argv) {
    memset(text, 'x', sizeof text - 1);
    while (clock() < atol(argv[1]) * 1000) scan_a();
}
"""


def use_up_alerts(cgroup):
    """From then on perfd hears of new processes only once a second."""
    cgroup.run("sh", "-c", "for i in $(seq 60); do sleep 0.005; done")


def test_a_short_process_has_its_own_user(perfd, cgroup, spinner):
    use_up_alerts(cgroup)
    cgroup.run("sh", "-ec", f"for i in $(seq 12); do setpriv --reuid {NOBODY} {spinner} 0.04; done")
    report = json.loads(perfd.ctl("report", "--format", "json", "--comm", "spinner").stdout)
    assert {row["task"]["uid"] for row in report["stacks"]
            if any(frame["function"] == "inner" for frame in row["frames"])} == {NOBODY}


@pytest.fixture
def twins(spinner, tmp_path):
    """A directory with two builds, a and b, and one more file that is both run_a and run_b."""
    for version in "ab":
        (tmp_path / version).write_bytes(
            spinner.read_bytes().replace(b"\0inner\0", f"\0inne{version}\0".encode()))
    run("sh", "-ec", "touch run_a; chmod +x run_a; ln run_a run_b", cwd=tmp_path)
    return tmp_path


def test_a_deleted_program_is_known_for_processes_of_any_age(perfd, cgroup, twins):
    (twins / "run_a").write_bytes((twins / "a").read_bytes())
    perfd.process.send_signal(signal.SIGSTOP)
    older = cgroup.start(twins / "run_a")
    older.send_signal(signal.SIGSTOP)
    cgroup.start(twins / "run_b")
    cgroup.wait_for_cpu(0.1)
    run("rm", "run_a", "run_b", cwd=twins)
    perfd.process.send_signal(signal.SIGCONT)
    wait_for(lambda: total(perfd.report("--comm", "run_b"), lambda s: "innea" in s.frames), "run_b")

    # Many of its samples arrive together, and all wait while the file is opened once more.
    perfd.process.send_signal(signal.SIGSTOP)
    older.send_signal(signal.SIGCONT)
    cgroup.wait_for_cpu(0.3)
    perfd.process.send_signal(signal.SIGCONT)
    wait_for(lambda: total(perfd.report("--comm", "run_a"), lambda s: "innea" in s.frames), "run_a")
    assert not [stack for stack in perfd.report("--comm", "run_a") if "run_a+0x" in stack.frames[0]]


def test_a_program_that_is_written_with_an_old_time_names_no_earlier_run(perfd, cgroup, twins):
    def copy(version):
        run("sh", "-ec", f"cat {version} >run_a; touch -d 2020-01-01 run_a", cwd=twins)

    # The first run's samples wait for the index of libc, while the second run's file is opened.
    (twins / "a").write_bytes(compile_program(SCANNER, twins / "scanner").read_bytes())
    (twins / "b").write_bytes((twins / "a").read_bytes().replace(b"\0scan_a\0", b"\0scan_b\0"))
    perfd.process.send_signal(signal.SIGSTOP)
    copy("a")
    cgroup.run(twins / "run_a", 300)
    copy("b")
    cgroup.start(twins / "run_b", 1000000)
    cgroup.wait_for_cpu(0.1)
    perfd.process.send_signal(signal.SIGCONT)
    wait_for(lambda: total(perfd.report("--comm", "run_b"), lambda s: "scan_b" in s.frames), "b")
    assert share(perfd.report("--comm", "run_a"), lambda stack: "scan_b" in stack.frames) == 0


PLUGIN_HOST = """
#include <dlfcn.h>
#include <stdio.h>
#include <sys/prctl.h>
int main(void) {
    char name[16], ms[16];
    for (void *plugin = NULL; scanf("%15s %15s", name, ms) == 2; fflush(stdout)) {
        if (plugin) dlclose(plugin);
        prctl(PR_SET_NAME, name);
        if (*ms != '-') {
            plugin = dlopen("./plugin.so", RTLD_NOW);
            ((int (*)(int, char **))dlsym(plugin, "main"))(2, (char *[]){name, ms});
        } else plugin = NULL;
        puts("done");
    }
}
"""


@pytest.mark.parametrize("holder", ["itself", "bystander"])
def test_a_library_that_is_written_with_an_old_time_names_no_earlier_run(perfd, cgroup, tmp_path,
                                                                         holder):
    """Either way a mapping from before the write seems to lead to the new contents."""
    def start():
        return cgroup.start(host, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                            text=True)

    def tell(process, line):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"

    def copy(version):
        (tmp_path / "plugin.so").write_bytes(library.replace(b"\0scan_a\0", version))
        os.utime(tmp_path / "plugin.so", (1000, 1000))

    host = compile_program(PLUGIN_HOST, tmp_path / "host")
    library = compile_program(SCANNER, tmp_path / "a.so", "-shared", "-fPIC",
                              "-Wl,-Bsymbolic").read_bytes()
    copy(b"\0scan_a\0")
    perfd.process.send_signal(signal.SIGSTOP)
    if holder == "bystander":
        tell(start(), "idle 0")
    first = start()
    tell(first, "run_a 300")
    tell(first, "unloaded -")
    copy(b"\0scan_b\0")
    second = first if holder == "itself" else start()
    tell(second, "run_b 400")
    perfd.process.send_signal(signal.SIGCONT)
    wait_for(lambda: total(perfd.report("--comm", "run_b"), lambda s: "scan_b" in s.frames), "b")
    assert share(perfd.report("--comm", "run_a"), lambda stack: "scan_b" in stack.frames) == 0


@pytest.mark.parametrize("layer", ["lower", "upper"])
def test_a_library_on_overlayfs_is_cut_only_if_it_was_copied_up(perfd, cgroup, tmp_path, layer):
    """Its process then goes on with the lower file, under the same inode number."""
    library = compile_program(SCANNER, tmp_path / "a.so", "-shared", "-fPIC", "-Wl,-Bsymbolic")
    host = compile_program(PLUGIN_HOST, tmp_path / "host")
    (tmp_path / "root").mkdir()
    perfd.process.send_signal(signal.SIGSTOP)
    process = cgroup.start("unshare", "--mount", "sh", "-ec", f"""
        mount -t tmpfs none root; cd root; mkdir lower upper work all; cp ../a.so {layer}/plugin.so
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none all
        cd all; echo run_a 60000 | {host}""", cwd=tmp_path)
    cgroup.wait_for_cpu(0.3)
    plugin = Path(f"/proc/{process.pid}/cwd/plugin.so")
    if layer == "lower":
        plugin.write_bytes(library.read_bytes().replace(b"\0scan_a\0", b"\0scan_b\0"))
        os.utime(plugin, (1000, 1000))
    plugin.chmod(0o700)
    perfd.process.send_signal(signal.SIGCONT)
    cgroup.wait_for_cpu(1.5)
    names = {name for stack in perfd.report("--comm", "run_a") for name in stack.frames}
    assert names & {"scan_a", "scan_b"} == ({"scan_a"} if layer == "upper" else set())


@pytest.mark.parametrize("change", ["mv run_a moved", "chmod 700 run_a"])
@pytest.mark.parametrize("is_held", [False, True], ids=["unopened", "held"])
def test_a_program_that_is_only_touched_is_cut_for_a_second_at_most(perfd, cgroup, twins, change,
                                                                    is_held):
    (twins / "run_a").write_bytes((twins / "a").read_bytes())
    perfd.process.send_signal(signal.SIGSTOP)
    program = cgroup.start(twins / "run_a")
    program.send_signal(signal.SIGSTOP)
    if is_held:
        perfd.process.send_signal(signal.SIGCONT)
        perfd.report()
    time.sleep(0.1)
    run("sh", "-c", change, cwd=twins)
    for process in perfd.process, program:
        process.send_signal(signal.SIGCONT)
    cgroup.wait_for_cpu(2)
    assert share(perfd.report("--comm", "run_a"), lambda stack: "innea" in stack.frames) > 0.4


@pytest.mark.parametrize("backdate", ["", "touch -d 2020-01-01 run_a;"], ids=["now", "backdated"])
def test_a_program_that_is_rewritten_in_place_is_new_again(perfd, cgroup, twins, backdate):
    use_up_alerts(cgroup)
    cgroup.run("sh", "-ec", f"for v in {'a b ' * 8}; do cat $v >run_a; {backdate} ./run_$v 0.05; "
               "done", cwd=twins)
    assert not [stack for stack in perfd.report() if "[unknown]_[j]" in stack.frames]
    for version, other in ("ab", "ba"):
        stacks = perfd.report("--comm", f"run_{version}")
        assert not total(stacks, lambda stack, other=other: f"inne{other}" in stack.frames)
        assert share(stacks, lambda stack, version=version: f"inne{version}" in stack.frames) > 0.6
