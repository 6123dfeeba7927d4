"""Reads and makes perf.data files without perfd, and records them with perf."""

import json
import struct
from collections import namedtuple

from harness import perfctl, run

MMAP, COMM, SAMPLE, MMAP2, ROUND = 1, 3, 9, 10, 68
LOST, LOST_SAMPLES = 2, 13
KERNEL, USER, FILTERED = 1, 2, 1 << 15
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512
IP, TID, TIME, CALLCHAIN, PERIOD = 1, 2, 4, 32, 256

Parts = namedtuple("Parts", "attrs records sections")
Record = namedtuple("Record", "offset type data")


def split_records(data, position, end):
    while position < end:
        kind, misc, size = struct.unpack_from("<IHH", data, position)
        if kind > 32768:
            size += misc << 16
        elif kind == 71:
            size += struct.unpack_from("<Q", data, position + 8)[0]
        elif kind == 66 and size <= 16:
            size += (struct.unpack_from("<I", data, position + 8)[0] + 7) // 8 * 8
        yield Record(position, kind, data[position:position + size])
        position += size


def parse(data):
    if struct.unpack_from("<Q", data, 8)[0] == 16:
        return Parts([], list(split_records(data, 16, len(data))), {})

    def span(at):
        offset, size = struct.unpack_from("<QQ", data, at)
        return data[offset:offset + size]

    attr_size, attrs, attrs_size, start, size = struct.unpack_from("<5Q", data, 16)
    bits = int.from_bytes(data[72:104], "little")
    features = [bit for bit in range(256) if bits >> bit & 1]
    sections = {bit: span(start + size + 16 * i) for i, bit in enumerate(features)}
    return Parts([(data[at:at + attr_size - 16], span(at + attr_size - 16))
                  for at in range(attrs, attrs + attrs_size, attr_size)],
                 list(split_records(data, start, start + size)),
                 {**sections, "event types": span(56)})


def record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def text(name):
    return name + bytes(8 - len(name) % 8)


def comm(pid, name, time=0):
    return record(COMM, 0, struct.pack("<II", pid, pid) + text(name)
                  + struct.pack("<IIQ", pid, pid, time))


def mmap(pid, start, size, path, time=0):
    return record(MMAP, USER, struct.pack("<IIQQQ", pid, pid, start, size, 0) + text(path)
                  + struct.pack("<IIQ", pid, pid, time))


def sample(pid, time, ip, chain=(), period=1000):
    return record(SAMPLE, USER, struct.pack(f"<QIIQQQ{len(chain)}Q", ip, pid, pid, time, period,
                                            len(chain), *chain))


def make_file(records):
    """With one cpu-clock event, for the records of the functions above."""
    attr = struct.pack("<IIQQQQQ16x", 1, 64, 0, 1, IP | TID | TIME | PERIOD | CALLCHAIN, 0, 1 << 18)
    data = b"".join(records)
    return (b"PERFILE2" + struct.pack("<8Q32x", 104, 80, 104, 80, 184, len(data), 0, 0)
            + attr + bytes(16) + data)


def perf(home, *args, **options):
    """perf, with its cache of binaries in the directory `home`."""
    return run("perf", *args, env={"HOME": str(home)}, **options)


def dump(path, *args):
    lines = perfctl("dump", path, "--format", "json", *args).stdout.splitlines()
    return [json.loads(line) for line in lines]


def pack(objects, path):
    perfctl("pack", "-", "-o", path, input="".join(json.dumps(item) + "\n" for item in objects))
    return path


def totals(path):
    """{event: (samples, weight)}, without the events that have no samples."""
    events = json.loads(perfctl("report", path, "--format", "json").stdout)["events"]
    return {e["name"]: (e["samples"], e["weight"]) for e in events if e["samples"]}
