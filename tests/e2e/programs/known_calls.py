"""known_calls.py SECONDS WORK...: does these kinds of work in turn, for that much CPU time.

A line from which another function of this file is reached says which, after "calls".
"""

import asyncio
import os
import sys
import threading
import time
import zlib

NOISE = os.urandom(1 << 15)


def leaf(_=None):
    total = 0
    for number in range(2000):
        total += number * number
    return total


def nothing():
    pass


def plain():
    leaf()  # calls leaf
    for _ in range(500):
        nothing()  # calls nothing


def through_c():
    sorted([1], key=leaf)  # calls leaf


def produce():
    for _ in range(20):
        yield leaf()  # calls leaf


def relay():
    yield from produce()  # calls produce


def generators():
    sum(relay())  # calls relay


class Größe:
    def __init__(self):
        self.größe_函数()  # calls größe_函数

    def größe_函数(self):
        leaf()  # calls leaf


def objects():
    Größe()  # calls __init__


def fail():
    raise KeyError


def exceptions():
    for _ in range(200):
        try:
            fail()  # calls fail
        except KeyError:
            pass


async def step():
    leaf()  # calls leaf
    await asyncio.sleep(0)


async def handler():
    for _ in range(20):
        await step()  # calls step


def coroutines():
    asyncio.run(handler())  # calls handler


def without_the_lock():
    zlib.compress(NOISE)


def in_thread(work):
    for _ in range(10):
        work()  # calls plain without_the_lock


def threads():
    pool = [threading.Thread(target=in_thread, args=(plain,)),
            threading.Thread(target=in_thread, args=(without_the_lock,))]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()


def forked():
    if os.fork() == 0:
        start = time.process_time()
        while time.process_time() < start + float(sys.argv[1]) / 2:
            leaf()  # calls leaf
        os._exit(0)
    os.wait()
    sys.exit()


def descend(levels):
    if levels > 1:
        return descend(levels - 1)  # calls descend
    for _ in range(500):
        leaf()  # calls leaf


def recursion():
    descend(int(os.environ["LEVELS"]))  # calls descend


def main():
    sys.setrecursionlimit(10000)
    works = sys.argv[2:]
    for number, name in enumerate(works, 1):
        while time.process_time() < float(sys.argv[1]) * number / len(works):
            globals()[name]()  # calls *


main()  # calls main
