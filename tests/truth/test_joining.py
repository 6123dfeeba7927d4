"""Stacks that the kernel's copy cuts are completed from earlier ones, unless there is doubt."""

import pytest

import judge
import trial
from cases import CASES, Workshop
from harness import share, total


@pytest.fixture
def stacks_of(start_perfd, cgroup, tool, tmp_path):
    def sample(name, *settings):
        perfd = start_perfd("Sampling.LiveStack=no", *settings, frequency=trial.FREQUENCY)
        case_run = CASES[name](Workshop(tmp_path, tool))
        with trial.running(case_run, cgroup, tmp_path):
            cgroup.wait_for_cpu(0.1)
            stacks, = trial.sample(case_run, cgroup, [perfd])
        return stacks, judge.score(stacks, case_run.chains)
    return sample


def test_a_deep_stack_is_joined_and_true(stacks_of):
    stacks, score = stacks_of("c-descent")
    assert share(stacks, lambda stack: stack.mark == "joined") > 0.99
    assert score.true > 0.99 * total(stacks)


def test_joining_can_be_turned_off(stacks_of):
    stacks, _ = stacks_of("c-descent", "Sampling.Join=no")
    assert share(stacks, lambda stack: stack.mark == "truncated") == 1


def test_a_frame_with_two_callers_is_not_joined(stacks_of):
    stacks, score = stacks_of("c-two-callers")
    assert total(stacks, lambda stack: stack.mark == "truncated") > 0.2 * total(stacks)
    assert total(stacks, lambda stack: stack.mark == "joined") == 0
    assert score.false == 0
