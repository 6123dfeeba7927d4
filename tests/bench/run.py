"""Runs each tests/bench/bench_NAME.py, or those named, and prints one table for each.

A module has a docstring, whose first line is its title, and a generator measure() of table.Row.
"""

import importlib
import os
import sys
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "e2e"))


def main(names):
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(known)}.")
    if os.geteuid() != 0:
        sys.exit("The benchmarks open perf events: run them as root.")

    table = importlib.import_module("table")
    rows, broken = [], []
    for name in names or known:
        try:
            module = importlib.import_module(f"bench_{name}")
            print(f"\n{name}: {module.__doc__.splitlines()[0]}\n", flush=True)
            measured = list(module.measure())
        except Exception:
            traceback.print_exc()
            broken.append(name)
            continue
        print(table.render(measured), flush=True)
        rows += measured

    verdicts = [row.met() for row in rows]
    print(f"\n{verdicts.count(True)} targets met, {verdicts.count(False)} missed")
    if broken:
        sys.exit(f"Could not measure: {', '.join(broken)}")


if __name__ == "__main__":
    main(sys.argv[1:])
