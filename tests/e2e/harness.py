"""Runs the real programs. Shared by the end-to-end tests, the benchmarks and the guest's tests."""

import collections
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("PERFD_BUILD", "build")
SHARED = ROOT.parent / "shared"
PYTHON = "/usr/bin/python3"  # the distribution's: stripped, without frame pointers
NOBODY = 65534
# An emulated machine can't keep up with the full rate, and takes longer to warm a program up.
SLOWDOWN = int(os.environ.get("PERFD_SLOWDOWN", 1))

Stack = collections.namedtuple("Stack", "comm mark frames count")
Stack.__doc__ = 'A folded line. `mark` is None, "truncated" or "joined"; outermost frame first.'


def run(*argv, check=True, timeout=120, env=None, text=True, **options):
    """Runs a command to its end and keeps its output. `env` adds to the environment."""
    argv = [arg if isinstance(arg, bytes) else str(arg) for arg in argv]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(argv, capture_output=True, text=text, timeout=timeout,
                            env={**os.environ, **(env or {})}, **options)
    if check and result.returncode != 0:
        raise AssertionError(f"{argv} exited with {result.returncode}:\n{result.stderr}")
    return result


def perfctl(*args, **options):
    """perfctl with no daemon to ask. Takes the options of run()."""
    options["env"] = {"PERFD_SOCKET": "/nonexistent/perfd.sock", **options.get("env", {})}
    return run(BUILD / "perfctl", *args, **options)


def wait_for(condition, what, timeout=60):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what} after {timeout} s")
        time.sleep(0.02)
    return value


def parse_folded(text):
    stacks = []
    for line in text.splitlines():
        path, count = line.rsplit(" ", 1)
        comm, *frames = path.split(";")
        mark = frames.pop(0)[1:-1] if frames[:1] in (["[truncated]"], ["[joined]"]) else None
        stacks.append(Stack(comm, mark, frames, int(count)))
    return stacks


def total(stacks, matches=lambda stack: True):
    return sum(stack.count for stack in stacks if matches(stack))


def share(stacks, matches):
    """The fraction of the samples whose stack matches."""
    assert stacks, "there are no samples"
    return total(stacks, matches) / total(stacks)


def assert_little_kernel_memory(status, linux):
    """Before Linux 6.1 the table of processes has all its memory, and until 6.4 is said to have."""
    table_bytes = 2_400_000 / status["sampling"]["cpus"] if linux < (6, 4) else 0
    assert 1 << 20 < status["usage"]["kernel_bytes_per_cpu"] <= 2_000_000 + table_bytes


def has_chain(stack, *names):
    """Whether these frames are in the stack, next to each other and in this order."""
    return any(tuple(stack.frames[i:i + len(names)]) == names for i in range(len(stack.frames)))


def compile_program(source, output, *flags, compiler="gcc"):
    """Builds as distributions do. `source` is a Path, or the program's text."""
    language = "c++" if "++" in compiler else "c"
    is_file = isinstance(source, Path)
    inputs = [source] if is_file else ["-x", language, "-", "-x", "none"]
    run(compiler, "-O2", "-fomit-frame-pointer", "-pthread", "-o", output, *inputs, *flags,
        input="" if is_file else source)
    return Path(output)


def cpu_seconds(pid):
    """The CPU time of a process's living threads."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def stolen_seconds():
    """The CPU time that a hypervisor has taken from this machine."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def cgroup2_root():
    for line in Path("/proc/mounts").read_text().splitlines():
        _, directory, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(directory)
    raise AssertionError("cgroup2 is not mounted")


class Cgroup:
    """A fresh cgroup. Closing it kills and removes all that is in it."""

    def __init__(self, path=None):
        if path:
            path.mkdir()
        self.path = path or Path(tempfile.mkdtemp(prefix="perfd-test-", dir=cgroup2_root()))
        self.path.chmod(0o755)
        self.name = f"/{self.path.relative_to(cgroup2_root())}"
        self._children = []
        self._processes = []
        self._stolen_before = stolen_seconds()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def child(self, name):
        self._children.append(Cgroup(self.path / name))
        return self._children[-1]

    def enter(self):
        """Moves the caller here: a preexec_fn."""
        (self.path / "cgroup.procs").write_text("0")

    def start(self, *argv, env=None, **options):
        """Starts a program here, and returns its Popen once it has been executed."""
        options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("stdout", subprocess.DEVNULL)
        process = subprocess.Popen([str(arg) for arg in argv], preexec_fn=self.enter,
                                   env={**os.environ, **(env or {})}, **options)
        self._processes.append(process)
        return process

    def command(self, *argv):
        """A command that moves itself here, and then becomes that program."""
        return ["sh", "-c", 'echo 0 >"$0" && exec "$@"', self.path / "cgroup.procs", *argv]

    def run(self, *argv, **options):
        """A shell moves it here. A fork of this large process would use much CPU time in exec."""
        return run(*self.command(*argv), **options)

    def cpu_seconds(self):
        """All CPU time ever used here and below."""
        return int((self.path / "cpu.stat").read_text().split()[1]) / 1e6

    def assert_used(self, seconds, tolerance, before=0):
        """Holds what samples stand for against the CPU time used here, less `before`. The sampling
        clock also runs while a hypervisor has taken the CPU away."""
        used, stolen = self.cpu_seconds() - before, stolen_seconds() - self._stolen_before
        assert used * (1 - tolerance) <= seconds <= used * (1 + tolerance) + stolen, (
            f"{seconds} s were sampled, {used} s used, and {stolen} s stolen")

    def wait_for_cpu(self, seconds):
        """Waits until that much more CPU time has been used here."""
        goal = self.cpu_seconds() + seconds
        wait_for(lambda: self.cpu_seconds() >= goal, "the load to run", 60 + 20 * seconds)

    def pids(self):
        return [int(pid) for pid in (self.path / "cgroup.procs").read_text().split()]

    def kill(self):
        """Ends every process here and below."""
        (self.path / "cgroup.kill").write_text("1")
        for process in self._processes:  # Linux 6.1 misses one whose main thread has exited
            process.kill()
        wait_for(lambda: "populated 0" in (self.path / "cgroup.events").read_text(),
                 f"{self.path} to empty")
        for process in self._processes:
            process.wait()

    def close(self):
        if self.path.exists():
            self.kill()
        for child in self._children:
            child.close()
        for directory, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(directory)


class Perfd:
    """A private daemon that samples one cgroup, with a directory of its own.

    `settings` are "Section.Key=value". `config` is the text of its config file. It runs in the
    cgroup `home`, whose CPU time is therefore that of the daemon and all its workers.
    """

    def __init__(self, cgroup, *settings, frequency=None, config="", args=(), env=None,
                 build=BUILD):
        self.cgroup = cgroup
        self.home = Cgroup()
        self.directory = Path(tempfile.mkdtemp(prefix="perfd-test-"))
        self.directory.chmod(0o755)
        self.socket = self.directory / "perfd.sock"
        self.state = self.directory / "state"
        self.config = self.directory / "perfd.conf"
        self.config.write_text(config)
        self.env = env
        self.process = None
        self.argv = [build / "perfd", "--config", self.config, "--socket", self.socket,
                     "--state-dir", self.state, "--cgroup", cgroup.path, *args]
        if frequency:
            self.argv += ["--frequency", frequency]
        for setting in (["Limits.CPU=200%"] if SLOWDOWN > 1 else []) + list(settings):
            self.argv += ["--set", setting]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Starts it, or starts it again, and waits until it answers."""
        with open(self.directory / "log", "ab") as log:
            self.process = self.home.start(*self.argv, env=self.env, stdout=log, stderr=log)
        wait_for(self._answers, "perfd to answer")
        return self

    def _answers(self):
        assert self.process.poll() is None, f"perfd exited:\n{self.log()}"
        try:
            return self.call("org.varlink.service.GetInfo")
        except OSError:
            return False

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(timeout=60)

    def close(self):
        self.home.close()
        shutil.rmtree(self.directory)

    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        try:
            connection.connect(str(self.socket))
        except OSError:
            connection.close()
            raise
        return connection

    def call(self, method, **parameters):
        """One Varlink call. Returns the whole reply."""
        with self.connect() as connection:
            connection.sendall(json.dumps({"method": method, "parameters": parameters}).encode()
                               + b"\0")
            reply = b""
            while not reply.endswith(b"\0"):
                if not (part := connection.recv(65536)):
                    raise ConnectionResetError("perfd closed the connection")
                reply += part
        return json.loads(reply[:-1])

    def ctl(self, *args, **options):
        """perfctl, asking this daemon. Takes the options of run()."""
        options["env"] = {"PERFD_SOCKET": str(self.socket), **options.get("env", {})}
        return perfctl(*args, **options)

    def status(self):
        return json.loads(self.ctl("status", "--json").stdout)

    def runtimes(self):
        """Those in status. The tests' own Python, whose forks may be sampled before they execute
        a program, counts only where there is no other."""
        found = self.status()["interpreters"]
        return [each for each in found if each["path"] != os.path.realpath(sys.executable)] or found

    def capture(self, *args):
        """The stacks of `perfctl capture ARGS`, run in the watched cgroup if it has a command."""
        enter = self.cgroup.enter if "--" in args else None
        return parse_folded(
            self.ctl("capture", "--format", "folded", *args, preexec_fn=enter).stdout)

    def report(self, *args):
        """The stacks of `perfctl report ARGS`: by default, all that it has sampled."""
        return parse_folded(self.ctl("report", "--format", "folded", *args).stdout)

    def snapshots(self):
        return sorted(self.state.rglob("*.perfd.zst"))
