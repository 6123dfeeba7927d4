"""The examples of the README and the man pages, read from those pages and typed on a fresh guest.

The guest is staged to fit them: it is the night that they ask about, and their units run.
"""

import re

import pytest

from harness import ROOT, total
from test_timer import STORE

NIGHT = "2030-01-15"
# The guest has no sudo, and its commands are root's already.
SHELL = 'sudo() { "$@"; }; export TERM=xterm\n'
UNITS = ("api", "nginx", "postgresql")
LOAD = """
import time
while True:
    [b"x" * size for size in range(2000, 4000)]
    time.sleep(0.1)
"""
# What each example must show. One that is missing here fails, and so does a line that is left over.
SHOWS = {
    "perfctl capture --pid 1234 --secs 10": "PyEval_EvalCode",
    "perfctl report --since 03:10 --until 03:15": "api.service",
    "perfctl report --since 03:10 --until 03:15 -o incident.html": "<!doctype html>",
    "perfctl report --since yesterday --peak 1min -o incident.html": "<!doctype html>",
    "perfctl report --focus '^malloc$' --user --tree=callers --depth 4": "< PyObject_Malloc",
    "perfctl diff --unit api --since -20m --until -10m --vs --since -10m": "with callees",
    "perfctl report --off-cpu --since 03:10 --until 03:15": "python3",
    "perfctl stacks": "python3 (PID",
    "perfctl changes --since yesterday": NIGHT,
    "perfctl report --memory --since -1h": "growth",
    "perfctl top": "nginx.service",
}


def section(page, heading):
    return (ROOT / page).read_text().split(f"\n# {heading}\n")[1].split("\n# ")[0]


def fenced(text):
    return [block.replace("\\\\", "\\") for block in text.split("```\n")[1::2]]


FIRST_SCREEN = (ROOT / "README.md").read_text().split("\n## ")[0]
STEPS = re.findall(r"^    (.*?)(?: +#.*)?$", FIRST_SCREEN, re.MULTILINE)
QUESTIONS = sorted(
    set(re.findall(r"`(perfctl .*?)`", FIRST_SCREEN))
    | set(re.findall(r"^\t(.*)$", section("man/perfctl.1.scd", "EXAMPLES"), re.MULTILINE)))


@pytest.fixture(scope="module")
def fresh(booted):
    if not booted.image.is_full:
        pytest.skip("make needs a guest of the host's architecture")
    booted.reset()
    yield booted
    booted.reset()


@pytest.fixture(scope="module")
def night(fresh):
    """Installed as the README says, with samples from 03:11. It is now 03:26."""
    fresh.run(f"date -s '{NIGHT} 03:00'")
    for command in STEPS:
        if command not in ("make demo", "make test"):
            fresh.run(SHELL + command)
    fresh.configure("")
    fresh.write("/run/load.py", LOAD)
    for unit in UNITS:
        fresh.run(f"systemd-run -q --unit {unit} python3 /run/load.py")
    fresh.wait_until(lambda: total(fresh.folded("capture -u api --secs 1"),
                                   lambda stack: "malloc" in stack.frames), "the load")
    fresh.run(f"date -s '{NIGHT} 03:11'; sleep 8; date -s '{NIGHT} 03:26'; sleep 8")
    return fresh


def test_make_demo(fresh):
    assert "make demo" in STEPS
    assert "Hottest functions" in fresh.output("make demo")


def test_every_example_is_known():
    assert QUESTIONS == sorted(SHOWS)


@pytest.mark.parametrize("example", QUESTIONS)
def test_a_question(night, example):
    command = example.replace("1234", night.show("api", "MainPID"))
    if example == "perfctl top":
        command = f"(sleep 8; echo q) | script -qec 'stty rows 40 cols 120; {example}' /dev/null"
    elif " -o " in example:
        command += f"; cat {example.split()[-1]}; rm {example.split()[-1]}"
    result = night.run(SHELL + command)
    assert SHOWS[example].lower() in result.stdout.lower()
    assert "no samples" not in result.stderr.lower()


def test_the_examples_of_perfd(night):
    enable, private = fenced(section("man/perfd.8.scd", "EXAMPLES"))
    night.run(f"useradd alice\n{enable}")
    assert night.output("systemctl is-enabled perfd") == "enabled"
    assert "PyEval_EvalCode" in night.output("runuser -u alice -- perfctl report -f folded")

    report = night.output(f"{private}kill $!; wait")
    assert "nginx.service" in report and "api.service" not in report


def test_the_example_of_perfd_conf(night):
    example, = fenced(section("man/perfd.conf.5.scd", "EXAMPLE"))
    night.write("/etc/perfd/perfd.conf", example)
    night.run("systemctl reload perfd")
    night.wait_until(lambda: night.status()["sampling"]["configured_hz"] == 49, "the new rate")
    history = night.status()["history"]
    assert (history["max_age_ns"], history["max_bytes"]) == (30 * 86400 * 10**9, 20 << 30)
    assert night.folded("report --label region=eu-west")


def test_the_steps_of_perfd_push(night):
    step, = re.findall(r"then run \*(.*?)\*", section("man/perfd-push.8.scd", "DESCRIPTION"))
    night.write("/run/store.py", STORE)
    night.run("systemd-run -q --unit store python3 /run/store.py $PWD/tests/e2e api")
    night.wait_for("grep ^PUSH_OPTIONS /etc/perfd/push.conf")
    night.run(step)
    night.wait_for("test -e /run/pushed", timeout=240)
