"""A load with known calls. For each line of input it does so many rounds, and prints a line."""

import json
import re
import sys


def render():
    mails = []
    for i in range(200):
        mails.append(f"user{i * 7919 % 1000}@example.com")
    return json.loads(json.dumps(mails))


def compare(mail):
    return mail.partition("@")


def rank(mails):
    mails.sort(key=compare)


def check(mails):
    for mail in mails:
        re.fullmatch(r"([\w.]+)@(\w+\.)+\w+", mail)


def serve():
    mails = render()
    rank(mails)
    check(mails)


def main():
    for line in sys.stdin:
        for _ in range(int(line)):
            serve()
        print("ready", flush=True)


main()
