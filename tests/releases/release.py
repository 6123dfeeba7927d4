"""A release's directory of fixtures, and the ways to get the same from the programs in build/."""

import contextlib
import json
import re
import shutil
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

from harness import BUILD, perfctl, run
from stand_in import Pyroscope
from varlink_client import Capture, encode, replies


class Replayer(socketserver.StreamRequestHandler):
    """Answers as the release's perfd answered its first call of that method."""

    def handle(self):
        for call in replies(self.request):
            recorded = next(each for each in self.server.calls
                            if each["call"]["method"] == call["method"])
            for reply in recorded["replies"]:
                self.wfile.write(json.dumps(reply).encode() + b"\0")


class Release:
    def __init__(self, path):
        self.path = path
        self.commands = dict(line.split(": ", 1)
                             for line in (path / "commands").read_text().splitlines()
                             if line and not line.startswith("#"))

    def read_json(self, name):
        return json.loads((self.path / name).read_text())

    @contextlib.contextmanager
    def replaying(self, socket):
        with socketserver.UnixStreamServer(str(socket), Replayer) as server:
            server.calls = self.read_json("calls.json")
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield
            finally:
                server.shutdown()

    def run(self, name):
        """The output of one of the commands, which nothing of the caller's environment reaches."""
        with tempfile.TemporaryDirectory() as home, self.replaying(Path(home, "socket")):
            result = subprocess.run(
                ["bash", "-o", "pipefail", "-c", self.commands[name]], cwd=self.path, timeout=120,
                stdin=subprocess.DEVNULL, capture_output=True,
                env={"PATH": f"{BUILD}:/usr/bin:/bin", "HOME": home, "TZ": "UTC", "LC_ALL": "C",
                     "PERFD_SOCKET": f"{home}/socket"})
        assert result.returncode == 0, f"{self.commands[name]}:\n{result.stderr.decode()}"
        return result.stdout

    def push(self, cursor):
        """What Pyroscope gets of cpu.perfd.zst."""
        with tempfile.TemporaryDirectory() as directory, Pyroscope() as store:
            shutil.copy(self.path / "cpu.perfd.zst", directory)
            perfctl("push", directory, "--pyroscope", store.url, "--cursor", cursor,
                    env={"no_proxy": "*"})
            return [{"labels": each.labels, "id": str(each.id), "since_ns": each.since_ns,
                     "length_ns": each.length_ns, "values": each.values} for each in store.profiles]


def flags():
    """{program or verb: {flag: whether it takes a value}}, by the help texts."""
    def of(text):
        found = {}
        for short, long, value in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)(\[=| \S|)", text, re.M):
            for flag in filter(None, (short, long)):
                found[flag] = {"": "none", "[=": "optional"}.get(value, "required")
        return found

    verbs = re.findall(r"^  (\w+)  ", perfctl("--help").stdout, re.M)
    return {"perfd": of(run(BUILD / "perfd", "--help").stdout),
            **{verb: of(perfctl(verb, "--help").stdout) for verb in verbs}}


def converse(perfd, calls):
    """Makes the calls of a fresh perfd, while its capture 1 runs. Gives each with its replies."""
    def make(call):
        with perfd.connect() as connection:
            connection.sendall(encode(call["method"], call["more"], **call["parameters"]))
            for reply in replies(connection):
                yield reply
                if not reply.get("continues"):
                    return

    with Capture(perfd, secs=600, comm="nothing").connection:
        return [{"call": call, "replies": list(make(call))} for call in calls]
