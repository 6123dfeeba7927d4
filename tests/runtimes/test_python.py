"""Python frames, against calls that are known from the program's source."""

import ast
import json
import re
import signal
from pathlib import Path

import pytest

import conda
from harness import PYTHON, ROOT, SLOWDOWN, has_chain, parse_folded, run, share, total, wait_for

PROGRAM = ROOT / "tests/e2e/programs/known_calls.py"
HZ = 999 // SLOWDOWN
VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
ALWAYS_TESTED = ["debian", "3.14t", "3.15"]
WORKS = ["plain", "through_c", "generators", "objects", "exceptions", "coroutines", "threads"]
CHAINS = [
    "<module> main plain leaf",
    "<module> main through_c leaf",
    "<module> main generators relay produce leaf",
    "<module> main objects __init__ größe_函数 leaf",
    "<module> main exceptions",
    "<module> main coroutines handler step leaf",
    "in_thread plain leaf",
    "in_thread without_the_lock",
]

REUSED_ADDRESSES = f"""
import time
def run(number):
    space = dict()
    source = f"def f{{number}}():\\n    for i in range(3000): pass\\n"
    exec(compile(source, f"<file{{number}}>", "exec"), space)
    space.pop(f"f{{number}}")()
def even(number): run(number)
def odd(number): run(number)
number = 100000
while time.process_time() < {SLOWDOWN}:
    number += 1
    (odd if number % 2 else even)(number)
"""

MANY_THREADS = f"""
import sys, threading, time, zlib
threading.stack_size(1 << 17)
def spin(end):
    while time.process_time() < end:
        sum(range(9999))
def without_the_lock(end):
    while time.process_time() < end:
        zlib.crc32(bytes(1 << 20))
def oldest():
    go.wait()
    spin(time.process_time() + {0.2 * SLOWDOWN})
    without_the_lock(time.process_time() + {0.2 * SLOWDOWN})
go = threading.Event()
threading.Thread(target=oldest).start()
for _ in range(2200):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
go.set()
if sys.argv[1:]:  # a thread that has no state
    import ctypes
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pthread_spin_lock,
                        ctypes.byref(held := ctypes.c_int(-1)))
"""

SUBINTERPRETER = f"""
import threading, time
try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters
WORK = '''
import time
def leaf():
    for _ in range(20000): pass
def work():
    end = time.process_time() + {0.2 * SLOWDOWN}
    while time.process_time() < end: leaf()
work()
'''
def host():
    interpreters.run_string(guest, WORK)
def borrower():
    host()
exec(WORK)
guest = interpreters.create()
host()
thread = threading.Thread(target=borrower)
thread.start()
thread.join()
"""

GREENLETS = f"""
import greenlet, time
def leaf():
    for _ in range(5000): pass
def work():
    while time.process_time() < {0.4 * SLOWDOWN}:
        leaf()
        main.switch()
def resume(levels, other):
    sorted([1], key=lambda _: resume(levels - 1, other)) if levels else other.switch()
main, first, second = greenlet.getcurrent(), greenlet.greenlet(work), greenlet.greenlet(work)
resume(3, first)
while not (first.dead or second.dead):
    second.switch()
    resume(1, first)
"""

# Using the type gives the program a copy of it, in place of the library's.
EMBEDDER = """
int Py_BytesMain(int argc, char **argv);
extern volatile char PyCode_Type[];
int main(int argc, char **argv) { return (void)PyCode_Type[0], Py_BytesMain(argc, argv); }
"""


def interpreter(version):
    return PYTHON if version == "debian" else conda.python(version)


def case(version, *rest):
    marks = () if version in ALWAYS_TESTED else pytest.mark.all_versions
    return pytest.param(version, *rest, marks=marks)


def versions(*names):
    return pytest.mark.parametrize("version", map(case, names))


def json_stacks(perfd):
    return json.loads(perfd.ctl("report", "--format", "json").stdout)["stacks"]


def own_frames(stack):
    return [frame for frame in stack["frames"] if frame.get("file") == str(PROGRAM)]


def check_against_source(stacks):
    """Every frame is at a line of its function, and every call is one that its line makes."""
    text = PROGRAM.read_text()
    lines = text.splitlines()
    extents = {node.name: range(node.lineno, node.end_lineno + 1)
               for node in ast.walk(ast.parse(text))
               if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))}
    for stack in stacks:
        frames = own_frames(stack)
        if frames and stack["end"] == "complete":
            assert frames[0]["function"] in ("<module>", "in_thread"), frames
        for frame in frames:
            if frame.get("line") and frame["function"] != "<module>":
                assert frame["line"] in extents[frame["function"]], frames
        for caller, callee in zip(frames, frames[1:]):
            named = lines[caller["line"] - 1].partition("# calls ")[2].split()
            assert callee["function"] in named + ["Größe"] or named == ["*"], frames


def chain_counts(stacks):
    counts = {}
    for stack in stacks:
        chain = " ".join(frame["function"] for frame in own_frames(stack))
        counts[chain] = counts.get(chain, 0) + stack["samples"]
    return counts


def share_with_frames(perfd):
    [build] = perfd.runtimes()
    assert "problem" not in build
    return build["with_frames"] / build["samples"]


def python_names(stack):
    return [frame.removesuffix("_[j]") for frame in stack.frames if frame.endswith("_[j]")]


@pytest.fixture
def warm_perfd(start_perfd, cgroup):
    """A daemon that has indexed the interpreter, so that it reads a new process at once."""
    def start(*argv, settings=(), env=None):
        perfd = start_perfd(*settings, frequency=HZ)
        cgroup.run(*argv, "-c", "pass", env=env)
        perfd.report()
        return perfd
    return start


@versions("debian", *VERSIONS)
def test_calls_and_lines_are_the_programs(warm_perfd, cgroup, version):
    python = interpreter(version)
    perfd = warm_perfd(python)
    cgroup.run(python, PROGRAM, 2 * SLOWDOWN, *WORKS)
    stacks = json_stacks(perfd)
    check_against_source(stacks)
    counts = chain_counts(stacks)
    assert all(counts.get(chain, 0) > 10 for chain in CHAINS), counts
    assert share_with_frames(perfd) > 0.85

    folded = perfd.report()
    direct = [stack for stack in folded if python_names(stack)[-3:] == ["main", "plain", "leaf"]]
    assert share(direct, lambda s: has_chain(s, "main_[j]", "plain_[j]", "leaf_[j]")) > 0.95
    for stack in folded:
        if python_names(stack)[-2:] == ["through_c", "leaf"]:
            assert stack.frames[0] == "_start" and "PyEval_EvalCode" in stack.frames
            between = stack.frames[stack.frames.index("through_c_[j]") + 1:
                                   stack.frames.index("leaf_[j]")]
            assert between and (version == "debian" or any("sort" in name for name in between))


@versions("3.9", "3.13", "3.14t")
def test_a_stripped_embedded_library(warm_perfd, cgroup, build_program, tmp_path, version):
    prefix = conda.python(version).parents[1]
    library = tmp_path / f"libpython{version}.so.1.0"
    run("strip", "-o", library, prefix / "lib" / library.name)
    program = build_program("embedder", EMBEDDER, "-no-pie", "-fno-pie", library,
                            f"-Wl,-rpath,{tmp_path}:{prefix}/lib")
    env = {"PYTHONHOME": str(prefix)}
    perfd = warm_perfd(program, env=env)
    cgroup.run(program, PROGRAM, 1, *WORKS[:5], env=env)
    stacks = json_stacks(perfd)
    check_against_source(stacks)
    assert all(chain_counts(stacks).get(chain, 0) > 10 for chain in CHAINS[:5])
    assert share_with_frames(perfd) > 0.8


def test_a_container_with_a_binary_of_its_own_under_another_name(start_perfd, cgroup, tmp_path):
    perfd = start_perfd(frequency=HZ)
    cgroup.start("unshare", "--mount", "--pid", "--fork", "sh", "-c",
                 'mount -t tmpfs none "$0" && cp "$1" "$0/app" && exec "$0/app" "$2" 1000 plain',
                 tmp_path, PYTHON, PROGRAM)
    wait_for(lambda: any(python_names(stack) == ["<module>", "main", "plain", "leaf"]
                         for stack in perfd.report()), "Python frames")
    check_against_source(json_stacks(perfd))


def test_a_process_that_was_running_before(start_perfd, cgroup):
    cgroup.start(PYTHON, PROGRAM, 1000, "plain")
    cgroup.wait_for_cpu(0.2 * SLOWDOWN)
    perfd = start_perfd()
    wait_for(lambda: any(map(python_names, perfd.report())), "Python frames")
    for frequency in ((), ("--frequency", 500 // SLOWDOWN)):
        stacks = perfd.capture("--secs", SLOWDOWN, *frequency)
        assert share(stacks, lambda stack: has_chain(stack, "<module>_[j]", "main_[j]")) > 0.95


@versions("debian", "3.10", "3.13t", "3.14", "3.15")
def test_the_oldest_of_many_threads(warm_perfd, cgroup, version):
    perfd = warm_perfd(interpreter(version))
    cgroup.run(interpreter(version), "-c", MANY_THREADS)
    stacks = perfd.report()
    for work in ("spin", "without_the_lock"):
        assert total(stacks, lambda stack: python_names(stack)[-2:] == ["oldest", work]) > 120


def test_status_says_when_a_search_was_given_up(warm_perfd, cgroup):
    perfd = warm_perfd(PYTHON)
    cgroup.run(PYTHON, "-c", MANY_THREADS, "with a native thread")
    perfd.report()
    assert perfd.runtimes()[0]["over_limit"] > 50
    assert "at a limit" in perfd.ctl("status").stdout


@versions("debian", *VERSIONS)
def test_a_subinterpreter_is_below_its_host(warm_perfd, cgroup, version):
    perfd = warm_perfd(interpreter(version))
    cgroup.run(interpreter(version), "-c", SUBINTERPRETER)
    stacks = [stack for stack in perfd.report() if "leaf_[j]" in stack.frames]
    chains = ["<module> <module> work leaf", "<module> host <module> work leaf",
              "_bootstrap _bootstrap_inner run borrower host <module> work leaf"]
    counts = [total(stacks, lambda s: python_names(s) == chain.split()) for chain in chains]
    assert sum(counts) == total(stacks), stacks
    assert min(counts[:2] if version in ("3.9", "3.10") else counts) > 120


def test_a_greenlet_starts_at_its_own_first_frame(warm_perfd, cgroup):
    perfd = warm_perfd(PYTHON)
    cgroup.run(PYTHON, "-c", GREENLETS)
    stacks = [stack for stack in perfd.report() if "leaf_[j]" in stack.frames]
    assert total(stacks) > 100
    for stack in stacks:
        assert not stack.mark and stack.frames[0] == "greenlet::UserGreenlet::inner_bootstrap"
        assert python_names(stack) == ["work", "leaf"]


def test_a_forked_child(warm_perfd, cgroup):
    perfd = warm_perfd(PYTHON)
    cgroup.run(PYTHON, PROGRAM, SLOWDOWN, "forked")
    assert chain_counts(json_stacks(perfd))["<module> main forked leaf"] > 350


@versions("3.9", "debian", "3.13", "3.14t")
def test_code_at_a_reused_address_has_its_own_name(warm_perfd, cgroup, version):
    perfd = warm_perfd(interpreter(version))
    cgroup.run(interpreter(version), "-c", REUSED_ADDRESSES)
    samples = {}
    for stack in json_stacks(perfd):
        frames = [frame for frame in stack["frames"] if frame["kind"] == "interpreted"]
        if frames and re.fullmatch(r"f\d+", frames[-1]["function"]):
            number = int(frames[-1]["function"][1:])
            assert frames[-1]["file"] == f"<file{number}>"
            assert frames[1]["function"] == ("odd" if number % 2 else "even")
            samples[number] = samples.get(number, 0) + stack["samples"]
    assert len(samples) > 0.9 * sum(samples.values()) > 100


@pytest.mark.parametrize("version, levels, mark", [
    case("3.10", 200, None), ("debian", 900, None), ("debian", 3000, "truncated"),
    case("3.13", 3000, "truncated")])
def test_recursion_is_whole_or_marked(warm_perfd, cgroup, version, levels, mark):
    perfd = warm_perfd(interpreter(version))
    cgroup.run(interpreter(version), PROGRAM, 0.5 * SLOWDOWN, "recursion",
               env={"LEVELS": str(levels)})
    stacks = [stack for stack in perfd.report() if python_names(stack)[-1:] == ["leaf"]]
    assert total(stacks) > 10
    for stack in stacks:
        assert stack.mark == mark
        depth = python_names(stack).count("descend")
        assert depth > 2000 if mark else depth == levels


def test_names_survive_lost_samples(warm_perfd, cgroup):
    perfd = warm_perfd(PYTHON, settings=["Sampling.StackCopy=512", "Sampling.LiveStackMax=32K"])
    process = cgroup.start(PYTHON, PROGRAM, 2.4 * SLOWDOWN, "plain", *["objects"] * 3)
    cgroup.wait_for_cpu(0.2 * SLOWDOWN)
    perfd.process.send_signal(signal.SIGSTOP)
    cgroup.wait_for_cpu(0.8 * SLOWDOWN)
    perfd.process.send_signal(signal.SIGCONT)
    process.wait()
    stacks = json_stacks(perfd)
    check_against_source(stacks)
    assert perfd.status()["samples"]["lost"] > 0
    assert chain_counts(stacks)[CHAINS[3]] > 100 and share_with_frames(perfd) > 0.85


@pytest.mark.parametrize("version, setting, problem", [
    case("3.8", "Sampling.Interpreters=yes", "3.9 to 3.15"),
    ("debian", "Sampling.LiveStack=no", "BPF"),
    ("debian", "Sampling.Interpreters=no", None)])
def test_an_unread_one_stays_native(start_perfd, cgroup, version, setting, problem):
    python = interpreter(version)
    perfd = start_perfd(setting, frequency=HZ)
    cgroup.run(python, PROGRAM, 0.4 * SLOWDOWN, "plain")
    stacks = perfd.report()
    assert not any(map(python_names, stacks))
    assert share(stacks, lambda s: s.mark is None and "_PyEval_EvalFrameDefault" in s.frames) > 0.5
    problems = [build["problem"] for build in perfd.runtimes()]
    assert problem in problems[0] if problem else not problems
    assert ("only native frames" in perfd.ctl("doctor", check=False).stdout) == bool(problem)


def test_it_agrees_with_py_spy(warm_perfd, cgroup, tmp_path):
    spy = conda.fetch("py-spy") / "bin/py-spy"
    perfd = warm_perfd(PYTHON)
    process = cgroup.start(PYTHON, PROGRAM, 1000, "generators")
    cgroup.wait_for_cpu(0.3)
    run(spy, "record", "--pid", process.pid, "--duration", 1, "--format", "raw", "--output",
        tmp_path / "spy")
    theirs = parse_folded("".join(f"python;{line}" for line in open(tmp_path / "spy")))
    hottest = max(theirs, key=lambda stack: stack.count).frames
    ours = [[f"{frame['function']} ({Path(frame['file']).name}:{frame.get('line')})"
             for frame in own_frames(stack)] for stack in json_stacks(perfd)]
    assert len(hottest) == 6 and hottest in ours


@versions(*VERSIONS)
def test_the_offsets_are_those_of_the_headers(build_program, version):
    headers = conda.python(version).parents[1] / f"include/python{version}"
    probe = build_program("layout", (PROGRAM.parent / "python_layout.c.in").read_text(),
                          f"-I{headers}")
    wanted = dict(map(str.split, run(probe).stdout.splitlines()))

    table = (ROOT / "runtime/python/decoder.c").read_text()
    row = re.search(rf"\[{version[2:].rstrip('t')}\] =\s*\{{(.*?)\}}", table, re.DOTALL)[1]
    ours = dict(re.findall(r"\.(\w+) = (\d+)", row))
    for name in ("read.c", "search.h"):
        ours |= re.findall(r"#define (PYTHON_\w+) (\d+)",
                           (ROOT / "runtime/python" / name).read_text())
    assert {name: ours.get(name, "0") for name in wanted} == wanted
