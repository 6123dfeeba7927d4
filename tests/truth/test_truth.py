"""Every case, on the kernel's stack copy and on the live-stack copy at once."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

import judge
import trial
from cases import CASES, Workshop
from harness import Cgroup, Perfd, Stack, total

PATHS = {"kernel copy": "Sampling.LiveStack=no", "live stack": "Sampling.LiveStack=yes"}


@contextlib.contextmanager
def both_daemons(cgroup):
    with contextlib.ExitStack() as cleanup:
        yield [cleanup.enter_context(Perfd(cgroup, setting, "Limits.CPU=200%",
                                           frequency=trial.FREQUENCY))
               for setting in PATHS.values()]


@pytest.fixture(scope="module")
def watched():
    """A cgroup and its daemons, which live through all the cases, as a real one would."""
    with Cgroup() as cgroup, both_daemons(cgroup) as daemons:
        yield cgroup, daemons


@pytest.fixture
def directory(public_directory):
    path = Path(tempfile.mkdtemp(dir=public_directory))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


def check(case_run, path, stacks):
    score = judge.score(stacks, case_run.chains)
    story = "\n".join([f"{path}: {score[:3]} true, marked, false", *score.examples])
    assert total(stacks) >= trial.SAMPLES_MIN, story
    assert score.false == 0, story
    if case_run.cut != "always" and not (case_run.cut and path == "kernel copy"):
        assert score.true >= case_run.least_true * total(stacks), story
    if path == "live stack":
        assert total(stacks, lambda stack: stack.mark == "joined") == 0, story
    for word in case_run.must_see:
        assert any(judge.fits(frame, word) for stack in stacks for frame in stack.frames), word


@pytest.mark.privileged
@pytest.mark.parametrize("name", CASES)
def test_stacks_are_true_or_marked(name, watched, directory, tool):
    case_run = CASES[name](Workshop(directory, tool))
    parent, daemons = watched
    with contextlib.ExitStack() as cleanup:
        cgroup = cleanup.enter_context(Cgroup() if case_run.before_perfd else parent.child(name))
        cleanup.enter_context(trial.running(case_run, cgroup, directory))
        if case_run.before_perfd:
            daemons = cleanup.enter_context(both_daemons(cgroup))
        results = trial.sample(case_run, cgroup, daemons)
    for path, stacks in zip(PATHS, results):
        if path == "live stack" or not case_run.needs_reader:
            check(case_run, path, stacks)


@pytest.mark.parametrize("mark, frames, expected", [
    (None, "a b c", "true"),
    (None, "a b", "true"),
    (None, "a c", "false"),
    (None, "b c", "false"),
    (None, "a b c x y", "false"),
    (None, "a b c x y d", "true"),
    ("truncated", "b c", "marked"),
    ("truncated", "", "marked"),
    ("joined", "a c", "marked"),
])
def test_the_judge_sees_a_missing_or_wrong_frame(mark, frames, expected):
    stack = Stack("program", mark, frames.split(), 1)
    assert judge.verdict(stack, ["a > b > c > ... > d"]) == expected
