"""The HTML page for an hour of 8 busy CPUs: its cost, and how long each step takes."""

import shutil
import statistics
import tempfile
from pathlib import Path

from bench_history import CPUS, SINCE, cost_of, record_seed
from browser import Browser
from harness import BUILD, run
from meter import MB
from table import Row

OPEN_MS = 2000
STALL_MS = 200  # where the Web's "interaction to next paint" stops being good

# Gives the time from the last input to the frame that shows its result.
STOPWATCH = """
for (const type of ['pointerup', 'keydown']) addEventListener(type, () => {
  const start = performance.now();
  window.painted = new Promise((resolve) =>
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start))));
}, true)
"""


def measure_page(browser, page):
    browser.open(page)
    yield Row("open", browser.evaluate("performance.now()"), unit="ms", at_most=OPEN_MS)
    yield Row("  CPU time of the page", browser.cpu_ms(), unit="ms")
    browser.press("0")
    browser.evaluate(STOPWATCH)

    steps = {
        "zoom": lambda: browser.click_at(*browser.frame_point(3, 0.9)),
        "select a window": lambda: browser.drag_timeline(0.1, 0.9),
        "choose a process": lambda: browser.press("p", "ArrowDown"),
        "search": lambda: browser.press("/", "a"),
        "invert": lambda: browser.press("i"),
        "callers and callees": lambda: browser.press("c"),
        "go to a match": lambda: browser.press("/", "e", "Enter"),
        "compare with the rest": lambda: (browser.drag_timeline(0.4, 0.6), browser.press("r")),
    }
    for name, step in steps.items():
        times, cpu_times = [], []
        for _ in range(3):
            start = browser.cpu_ms()
            step()
            times.append(browser.evaluate("window.painted"))
            cpu_times.append(browser.cpu_ms() - start)
            browser.element("#flame", "it.focus()")
            browser.press("0")
            browser.evaluate("window.painted")
        yield Row(name, statistics.median(times), unit="ms", at_most=STALL_MS)
        yield Row("  CPU time of the page", statistics.median(cpu_times), unit="ms")
    assert browser.take_problems() == []


def measure():
    with tempfile.TemporaryDirectory() as name:
        seed, history, page = (Path(name) / each for each in ("seed.perfd.zst", "hour", "x.html"))
        record_seed(seed)
        run(BUILD / "tools/stretch_history", seed, history, SINCE, 3600, CPUS)
        text = cost_of(BUILD / "perfctl", "report", history)
        html = cost_of(BUILD / "perfctl", "report", history, "-o", page)
        yield Row("write it, beside the text report", html.seconds, text.seconds, "s")
        yield Row("its peak memory", html.peak_bytes / MB, text.peak_bytes / MB, "MB")
        yield Row("its size", page.stat().st_size / MB, unit="MB")
        with Browser(shutil.which("chromium")) as browser:
            yield from measure_page(browser, page)
