"""A busy service. Its first argument is a file that says what share of its time to give to
check_address."""

import json
import re
import sys
import time
from pathlib import Path

ORDERS = [{"id": n, "mail": f"user{n}@example.com", "items": list(range(n % 9))} for n in range(80)]


def render():
    return json.dumps(ORDERS)


def parse(text):
    return json.loads(text)


def rank(orders):
    return sorted(orders, key=lambda order: (sum(order["items"]), order["mail"]))


def check_address(orders):
    return [re.fullmatch(r"([\w.]+)@(\w+\.)+\w+", order["mail"]) for order in orders]


def main():
    while True:
        share = float(Path(sys.argv[1]).read_text())
        start = time.thread_time()
        while time.thread_time() < start + 0.037 * (1 - share):
            rank(parse(render()))
        while share and time.thread_time() < start + 0.037:
            check_address(ORDERS)


main()
