"""Java with default flags: javac on the JDK's own sources, and Tomcat under wrk.

BENCH_JAVA_SOURCES names a JDK's src.zip, and BENCH_JAVA_HOME that JDK. BENCH_ASYNC_PROFILER names
libasyncProfiler.so, which then runs in a second run of each program. Tomcat needs Debian's
libtomcat10-embed-java, libtomcat10-java and wrk. What is missing is left out.
"""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import meter
from harness import Cgroup, Perfd, parse_folded, run
from table import Row

HOME = Path(os.environ.get("BENCH_JAVA_HOME") or "/usr/lib/jvm/default-java")
SOURCES = Path(os.environ.get("BENCH_JAVA_SOURCES") or HOME / "lib/src.zip")
PEER = os.environ.get("BENCH_ASYNC_PROFILER")
PROGRAMS = Path(__file__).parent / "programs"
TOMCAT = sorted(Path("/usr/share/java").glob("tomcat10-embed-core.jar"))
TOMCAT += Path("/usr/share/java").glob("tomcat10-annotations-api.jar")
SECONDS = 60 * meter.SCALE  # of CPU time, to warm up and again to measure


@contextlib.contextmanager
def javac(cgroup, directory, flags):
    with zipfile.ZipFile(SOURCES) as archive:
        archive.extractall(directory, [name for name in archive.namelist()
                                       if name.startswith("jdk.compiler/")])
    run(HOME / "bin/javac", "-d", directory, PROGRAMS / "CompileForever.java")
    yield cgroup.start(HOME / "bin/java", *flags, "-cp", directory, "CompileForever", directory)


@contextlib.contextmanager
def tomcat(cgroup, directory, flags):
    path = ":".join(map(str, [directory, *TOMCAT]))
    run(HOME / "bin/javac", "-cp", path, "-d", directory, PROGRAMS / "Shop.java")
    server = cgroup.start(HOME / "bin/java", *flags, "-cp", path, "Shop", cwd=directory,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    port = next(int(line) for line in server.stdout if line.strip().isdigit())
    with Cgroup() as clients:
        url = f"http://127.0.0.1:{port}/items?count=20"
        clients.start("wrk", "--threads", 1, "--connections", 8, "--duration", "1h", url)
        yield server


def stacks_between(perfd, since, until):
    return json.loads(perfd.ctl("report", "--format", "json", "--since", f"@{since:.3f}",
                                "--until", f"@{until:.3f}").stdout)["stacks"]


def whole_share(stacks):
    whole = sum(stack["samples"] for stack in stacks if stack["end"] == "complete" and not any(
        frame["function"] == "Interpreter" for frame in stack["frames"][:-1]))
    return 100 * whole / sum(stack["samples"] for stack in stacks)


def shares(samples):
    """Of each Java method, as the innermost one."""
    counts = Counter()
    for methods, count in samples:
        if methods:
            counts[re.sub(r"(\$\$Lambda|LambdaForm\$\w+).*\.", r"\1.", methods[-1])] += count
    return {name: count / counts.total() for name, count in counts.items()}


def own_samples(stacks):
    for stack in stacks:
        methods = [frame["function"] for frame in stack["frames"]
                   if frame.get("file", "").endswith(".java") or "$$Lambda" in frame["function"]]
        yield from [(methods, 1)] * stack["samples"]


def peer_samples(path):
    for stack in parse_folded("".join(f"java;{line}" for line in path.open())):
        yield [name[:-4] for name in stack.frames if re.search(r"_\[[01ij]\]$", name)], stack.count


def agreement(samples, others):
    theirs = shares(others)
    return 100 * sum(min(share, theirs.get(name, 0)) for name, share in shares(samples).items())


def compare(name, program):
    """Both watch the same run. The peer would have the JVM record more than it does by default."""
    with Cgroup() as cgroup, Perfd(cgroup, frequency=997) as perfd, \
            tempfile.TemporaryDirectory() as path:
        output, since = Path(path, "peer.txt"), time.time()
        flags = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-DebugNonSafepoints",
                 f"-agentpath:{PEER}=start,event=cpu,interval=1ms,collapsed,dot,ann,file={output}"]
        with program(cgroup, Path(path), flags) as process:
            cgroup.wait_for_cpu(SECONDS)
            stacks = stacks_between(perfd, since, time.time())
            process.terminate()
            process.wait()
        ours = list(own_samples(stacks))
        yield Row(f"{name}: agreement with async-profiler, by innermost method",
                  agreement(ours, peer_samples(output)), unit="%", at_least=90)
    random.Random(0).shuffle(ours)
    yield Row(f"{name}: agreement of two random halves of perfd's samples",
              agreement(ours[::2], ours[1::2]), unit="%")


def anonymous_bytes(perfd):
    """With the users' workers, but not those that index, which come and go."""
    own = meter.kilobytes(Path(f"/proc/{perfd.process.pid}/status").read_text(), "RssAnon")
    return 1024 * own + perfd.status()["usage"]["worker_resident_bytes"]


def observe(name, program):
    with Cgroup() as cgroup, Perfd(cgroup) as perfd, tempfile.TemporaryDirectory() as path:
        cgroup.run(HOME / "bin/java", "-version")
        perfd.report()
        idle_bytes = anonymous_bytes(perfd)
        with program(cgroup, Path(path), []):
            started = time.time()
            cgroup.wait_for_cpu(SECONDS)
            before, warm = meter.read(perfd), time.time()
            cgroup.wait_for_cpu(SECONDS)
            used, grown = meter.read(perfd) - before, anonymous_bytes(perfd) - idle_bytes
            first = stacks_between(perfd, started, started + 5)
            later = stacks_between(perfd, warm, time.time())
            cgroup.kill()
    yield Row(f"{name}: whole stacks in the first 5 s", whole_share(first), unit="%", at_least=95)
    yield Row(f"{name}: whole stacks once warm", whole_share(later), unit="%", at_least=99)
    yield Row(f"{name}: perfd's CPU time, of the program's",
              100 * used.cpu_seconds / used.load_seconds, unit="%", at_most=0.3)
    yield Row(f"{name}: extra memory, with the profile", grown / meter.MB, unit="MB", at_most=16)


def measure():
    for name, program, is_there in [("javac", javac, SOURCES.exists()),
                                    ("Tomcat", tomcat, len(TOMCAT) == 2 and shutil.which("wrk"))]:
        if is_there:
            yield from observe(name, program)
        if is_there and PEER:
            yield from compare(name, program)
