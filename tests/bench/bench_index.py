"""perfd-worker indexing the largest binaries here, beside readelf --debug-dump=frames-interp."""

import os
import re
import socket
import struct
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, run
from meter import MB
from table import Row

VERSION = re.search(r"PROTOCOL_VERSION (\d+)", (ROOT / "common/protocol/worker.h").read_text())[1]
COMPILE_REQUEST = struct.pack("<II", int(VERSION), 0)
ROUNDS = 3


def cpu_seconds(process):
    _, _, usage = os.wait4(process.pid, 0)
    process.returncode = 0
    return usage.ru_utime + usage.ru_stime


def index(path):
    """The worker's CPU seconds and peak resident bytes, and the size of the index."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs, open(path, "rb") as binary, open(os.memfd_create("index"), "rb") as output:
        worker = subprocess.Popen([BUILD / "perfd-worker", str(2 << 30), "60"], stdin=theirs)
        status = Path(f"/proc/{worker.pid}/status")
        socket.send_fds(ours, [COMPILE_REQUEST], [output.fileno(), binary.fileno()])
        # wait4 would report this Python's peak, which the worker inherits; so watch its own.
        ours.settimeout(0.002)
        peak = 0
        while True:
            peak = max([peak, *(1024 * int(line.split()[1]) for line
                                in status.read_text().splitlines() if line.startswith("VmHWM"))])
            try:
                reply = ours.recv(128)
                break
            except TimeoutError:
                continue
        assert reply[:4] == bytes(4), reply
        ours.shutdown(socket.SHUT_WR)
        return cpu_seconds(worker), peak, os.fstat(output.fileno()).st_size


def readelf(path):
    return cpu_seconds(subprocess.Popen(["readelf", "--debug-dump=frames-interp", path],
                                        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))


def measure():
    libraries = sorted(Path("/usr/lib").glob("*-linux-gnu/libLLVM*.so*"),
                       key=lambda path: path.stat().st_size)
    compiler = Path(run("g++", "-print-prog-name=cc1plus").stdout.strip())
    for path in [compiler, *libraries[-1:]]:
        seconds, peak, size = min(index(path) for _ in range(ROUNDS))
        yield Row(f"{path.name}: CPU time", seconds, min(readelf(path) for _ in range(ROUNDS)),
                  unit="s", at_most=1, of_peer=True)
        yield Row("  the worker's peak resident memory", peak / MB, unit="MB", at_most=256)
        yield Row("  index", size / MB, unit="MB")
