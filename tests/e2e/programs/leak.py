"""leak.py ROUNDS: like leak.c's mode churn, with small objects kept."""

import mmap
import sys
import time

kept = []


def keep():
    kept.append([bytes(223) for _ in range(4096)])  # each takes 256 bytes


def churn():
    with mmap.mmap(-1, 10 << 20, mmap.MAP_PRIVATE) as buffer:
        for offset in range(0, len(buffer), 4096):
            buffer[offset] = 1
        time.sleep(0.09)


print("ready", flush=True)
sys.stdin.readline()
for _ in range(int(sys.argv[1])):
    keep()
    churn()
print("done", flush=True)
while True:
    churn()
