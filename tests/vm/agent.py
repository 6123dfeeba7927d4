"""Runs in the guest: for each line of JSON on the virtio port, runs a command and answers."""

import base64
import json
import os
import subprocess


def memory_file():
    return open(os.memfd_create("output"), errors="replace")


def answer(request):
    # Not pipes, which a command's background children would hold open.
    with memory_file() as stdout, memory_file() as stderr:
        result = subprocess.run(
            ["timeout", "-k", "5", str(request["timeout"]), "bash", "-e", "-c", request["command"]],
            input=base64.b64decode(request["input"]), stdout=stdout, stderr=stderr)
        stdout.seek(0)
        stderr.seek(0)
        return {"returncode": result.returncode, "stdout": stdout.read(), "stderr": stderr.read()}


def main():
    with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port, \
            open(port.fileno(), "rb", closefd=False) as requests, \
            open(port.fileno(), "w", closefd=False) as answers:
        print("{}", file=answers, flush=True)
        for line in requests:
            print(json.dumps(answer(json.loads(line))), file=answers, flush=True)


main()
