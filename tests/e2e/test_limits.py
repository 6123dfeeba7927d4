"""Past its limits perfd lowers its rate and says so, and what it drops is counted."""

import json
import signal

import pytest

from harness import wait_for


def cpu_seconds_in_history(perfd):
    return json.loads(perfd.ctl("report", "--format", "json").stdout)["events"][0]["weight"] / 1e9


@pytest.mark.parametrize("limit", ["Limits.CPU=1%", "Limits.Memory=1M"])
def test_past_a_limit_the_rate_falls_and_weights_stay_true(start_perfd, cgroup, frames, limit):
    perfd = start_perfd(limit, frequency=2000)
    cgroup.start(frames, "recursion")
    wait_for(lambda: limit.partition("=")[0] in perfd.log(), "the warning")
    cgroup.wait_for_cpu(1)
    cgroup.kill()

    status = perfd.status()
    assert status["sampling"]["frequency_hz"] <= 1000 and status["counters"]["rate_lowered"] >= 1
    assert "lowered from 2,000 Hz" in perfd.ctl("status").stdout
    recorded, lost = status["samples"]["recorded"], status["samples"]["lost"]
    kept = recorded / (recorded + lost)
    cgroup.assert_used(cpu_seconds_in_history(perfd) / kept, 0.1)


@pytest.mark.parametrize("copy", ["Sampling.LiveStack=yes", "Sampling.LiveStack=no"])
def test_a_full_ring_s_losses_are_counted_with_no_later_sample(start_perfd, cgroup, frames, copy):
    perfd = start_perfd(copy, frequency=999)
    perfd.process.send_signal(signal.SIGSTOP)
    cgroup.start(frames, "recursion")
    cgroup.wait_for_cpu(2)
    cgroup.kill()
    perfd.process.send_signal(signal.SIGCONT)

    perfd.call("io.perfd.Flush")
    samples = perfd.status()["samples"]
    assert samples["lost"] > 0
    assert samples["written"] == samples["recorded"]
    taken = samples["recorded"] + samples["lost"]
    cgroup.assert_used(taken / 999, 0.05)
