"""Runs in the guest: for each line of JSON on the virtio port, runs a command and answers."""

import base64
import json
import subprocess


def answer(request):
    try:
        result = subprocess.run(
            ["timeout", "-k", "5", str(request["timeout"]), "bash", "-e", "-c", request["command"]],
            input=base64.b64decode(request["input"]), capture_output=True)
    except OSError as error:
        return {"returncode": 126, "stdout": "", "stderr": str(error)}
    return {"returncode": result.returncode, "stdout": result.stdout.decode(errors="replace"),
            "stderr": result.stderr.decode(errors="replace")}


def main():
    with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port, \
            open(port.fileno(), "rb", closefd=False) as requests, \
            open(port.fileno(), "w", closefd=False) as answers:
        print("{}", file=answers, flush=True)
        for line in requests:
            print(json.dumps(answer(json.loads(line))), file=answers, flush=True)


main()
