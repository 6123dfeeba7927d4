"""Replays of simulated machines. tests/bench/bench_scale.py has the large ones."""

from dataclasses import replace

import pytest

from harness import parse_folded, perfctl, share, total
from simulation import Machine, Simulation

SMALL = Machine(cpus=16, threads=500, binaries=20, births_per_second=200, seconds=4)


@pytest.fixture
def simulation(tmp_path):
    return Simulation(tmp_path)


def stacks_of(simulation, *args):
    return parse_folded(perfctl("report", simulation.snapshot, "--format", "folded", *args).stdout)


def is_true(stack):
    return (stack.mark is None and stack.frames[0] == "_start" and "main" in stack.frames
            and stack.frames[-2].startswith("step_") and stack.frames[-1] == "copy_stack")


@pytest.mark.parametrize("table", ["64M", "64K"])
def test_samples_taken_are_those_stored_plus_those_counted_as_lost(simulation, table):
    replay = simulation.replay(replace(SMALL, lose_one_in=50), f"Limits.StackTable={table}")
    stacks = stacks_of(simulation)
    assert replay.lost > 0
    assert simulation.counts() == (replay.generated - replay.lost, 0, replay.lost)
    assert share(stacks, is_true) == 1


def test_there_can_be_more_binaries_than_descriptors(simulation):
    simulation.replay(replace(SMALL, binaries=150), wrapper=["prlimit", "--nofile=64"])
    stacks = stacks_of(simulation)
    assert len({stack.comm for stack in stacks}) == 150
    assert share(stacks, is_true) == 1


def test_the_last_of_8192_cpus_can_be_selected(simulation):
    simulation.replay(replace(SMALL, cpus=8192, hz=1, seconds=3))
    assert total(stacks_of(simulation, "--cpu", 8191)) == 3


def test_busy_cgroups_keep_their_names_among_a_flood_of_others(simulation):
    simulation.replay(replace(SMALL, cpus=1, hz=1, births_per_second=0, seconds=70_000,
                              churn_seconds=1, binaries=1))
    by_unit = stacks_of(simulation, "--cgroup", "/system.slice")
    assert total(by_unit) == 70_000
