"""Checks which folders include which. Run it at the top of the tree.

A module is a folder directly below common/, runtime/ or a program's folder, or a loose NAME.c and
NAME.h there.
"""

import collections
import graphlib
import re
import sys
from pathlib import Path

PARTS = ("common", "runtime", "daemon", "worker", "client", "fleet")


def module(path):
    return f"{path.parts[0]}/{path.parts[1].split('.')[0]}"


def is_driver(path):
    return path.parts[0] == "runtime" and len(path.parts) > 2


def includes():
    for part in PARTS:
        for source in sorted(Path(part).rglob("*.[ch]")):
            for name in re.findall(r'^\s*#\s*include\s*"([^"]+)"', source.read_text(), re.M):
                if name.split("/")[0] in (*PARTS, "tests", ".."):
                    yield source, Path(name)


def broken_rule(source, header):
    ours, theirs = source.parts[0], header.parts[0]
    if is_driver(source) and is_driver(header) and module(source) != module(header):
        return "a driver includes no other driver"
    if theirs in (ours, "common"):
        return None
    if ours == "common":
        return "common/ includes only itself"
    if ours == "runtime":
        return "runtime/ includes only itself and common/"
    if theirs != "runtime" or is_driver(header):
        return "a program includes only itself, common/ and the headers at the top of runtime/"
    return None


def circles(graph):
    """Yields each circle as its edges. Dropping one edge of each lets the next circle show."""
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            modules = error.args[1][::-1]
            yield [graph[user][used] for user, used in zip(modules, modules[1:])]
            del graph[modules[0]][modules[1]]


def faults():
    graph = collections.defaultdict(dict)  # [user][used] is one include that joins the two modules
    for source, header in includes():
        include = f"{source} includes {header}"
        if rule := broken_rule(source, header):
            yield f"{include}, but {rule}"
        elif module(source) != module(header):
            graph[module(source)].setdefault(module(header), include)
    for circle in circles(graph):
        yield "\n    ".join(["These includes make a circle:", *circle])


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
