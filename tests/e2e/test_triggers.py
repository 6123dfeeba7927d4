"""Triggers: what fires them, what they keep, and for how long."""

import json
import os
import re
import signal
from pathlib import Path

from harness import parse_folded, perfctl, total, wait_for

QUICK = "Before=1min\nAfter=500ms\n"


def incidents(perfd):
    return sorted(perfd.state.glob("incidents/*.perfd.zst"))


def triggers(perfd):
    return {trigger["name"]: trigger for trigger in perfd.status()["triggers"]}


def seconds_of(path, comm):
    stacks = parse_folded(perfctl("report", path, "--format", "folded", "--weight").stdout)
    return total(stacks, lambda stack: stack.comm == comm) / 1e9


def test_incident_has_the_time_before_and_after_once_each(start_perfd, spinner, tmp_path):
    perfd = start_perfd(config="[Trigger page]\nAfter=10min\n")
    for name in ("earlier", "later"):
        (tmp_path / name).symlink_to(spinner)
    perfd.cgroup.run(tmp_path / "earlier", 0.5)
    path = perfd.ctl("trigger", "page", "--no-wait").stdout.strip()
    perfd.cgroup.run(tmp_path / "later", 0.5)
    assert perfd.stop() == 0

    assert 0.35 < seconds_of(path, "earlier") < 0.8
    assert 0.4 < seconds_of(path, "later") < 0.8
    assert 0.35 < seconds_of(perfd.state, "later") < 0.8
    later = json.loads(perfctl("report", path, "--comm", "later", "--json").stdout)
    assert later["events"][0]["samples"] > 300
    assert "counts twice" in perfctl("report", path, perfd.state).stderr
    assert "counts twice" not in perfctl("report", path, path).stderr
    perfctl("verify", path)
    assert [line for line in perfd.log().splitlines() if "Trigger" in line] == [
        f"perfd: Trigger page fired: UID 0 asked. Open it with: perfctl report {path}"]


def test_cool_down_outlasts_a_reload(start_perfd):
    perfd = start_perfd(config=f"[Trigger page]\n{QUICK}")
    path = perfd.ctl("trigger", "page").stdout.strip()
    assert incidents(perfd) == [Path(path)]
    assert re.search(f"incident +{re.escape(path)}", perfd.ctl("list").stdout)
    perfd.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Reloaded" in perfd.log(), "the reload")
    again = perfd.ctl("trigger", "page", check=False)
    assert again.returncode == 1 and "cool-down" in again.stderr
    assert "Did you mean page?" in perfd.ctl("trigger", "pgae", check=False).stderr


def test_cpu_use_of_a_unit_that_starts_later(start_perfd, cgroup, spinner):
    unit = f"{cgroup.path.name}.service"
    calm = cgroup.child("calm")
    perfd = start_perfd(config=f"""
        [Trigger busy]
        When=cpu-use
        Unit={unit}
        Above=5%
        For=1s
        {QUICK}
        [Trigger calm]
        When=cpu-use
        Cgroup={calm.path}
        Above=5%
        For=1s
        """)
    assert "waiting" in triggers(perfd)["busy"]["problem"]
    cgroup.child(unit).start(spinner)
    path, = wait_for(lambda: incidents(perfd), "the trigger to fire")
    assert seconds_of(path, "spinner") > 0.02
    wait_for(lambda: f"cpu-use of {unit} was" in perfd.log(), "the log entry")
    assert {name: t["fired"] for name, t in triggers(perfd).items()} == {"busy": 1, "calm": 0}


def test_cpu_pressure(start_perfd, cgroup, spinner):
    perfd = start_perfd(config=f"[Trigger stall]\nWhen=cpu-pressure\nCgroup={cgroup.name}\n"
                        f"Above=30\nFor=1\n{QUICK}")
    wait_for(lambda: triggers(perfd)["stall"].get("percent") == 0, "a calm reading")
    for _ in range(2):
        cgroup.start("taskset", "-c", min(os.sched_getaffinity(0)), spinner)
    wait_for(lambda: incidents(perfd), "the trigger to fire")


def test_incidents_outlive_history_under_their_own_cap(start_perfd, spinner):
    perfd = start_perfd("Storage.MaxAge=1s", "Storage.IncidentsSize=1M",
                        config="[Trigger page]\nAfter=0\nCooldown=0\n")
    first = Path(perfd.ctl("trigger", "page").stdout.strip())
    os.utime(first, (1, 1))
    perfd.cgroup.run(spinner, 0.1)
    closed = Path(perfd.ctl("rotate").stdout.strip())
    wait_for(lambda: perfd.call("io.perfd.Flush") and not closed.exists(), "history to expire")
    second = Path(perfd.ctl("trigger", "page").stdout.strip())
    assert incidents(perfd) == [first, second]
    os.truncate(first, 2 << 20)
    os.utime(first, (1, 1))
    third = Path(perfd.ctl("trigger", "page").stdout.strip())
    assert incidents(perfd) == [second, third]


def test_bad_trigger_is_refused_with_its_line_and_the_others_work(start_perfd):
    perfd = start_perfd(config="[Trigger bad]\nWhen=cpu-use\nAbove=lots\n[Trigger good]\nAfter=0\n")
    assert f"Trigger bad is refused: {perfd.config}:3: bad value 'lots'" in perfd.log()
    assert f"{perfd.config}:3" in perfd.ctl("trigger", "bad", check=False).stderr
    assert re.search(r"bad .*refused.*\n *good .*ready", perfd.ctl("trigger").stdout)
    assert Path(perfd.ctl("trigger", "good").stdout.strip()).exists()


def test_every_condition_of_the_machine_has_a_value(start_perfd):
    conditions = ("cpu-pressure", "memory-pressure", "io-pressure", "cpu-use")
    perfd = start_perfd(config="".join(
        f"[Trigger {when}]\nWhen={when}\nAbove=99\nFor=1\n" for when in conditions))
    wait_for(lambda: all("percent" in t for t in triggers(perfd).values()), "two readings")
    for when, trigger in triggers(perfd).items():
        assert 0 <= trigger["percent"] <= 110 * (os.cpu_count() if when == "cpu-use" else 1)
