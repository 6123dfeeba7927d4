"""A bare Varlink client, as a script would write one."""

import contextlib
import json
import os

from harness import Stack


def encode(method, more=False, **parameters):
    return json.dumps({"method": method, "parameters": parameters, "more": more}).encode() + b"\0"


def replies(connection):
    """Whole replies, until the connection ends."""
    pending = b""
    with contextlib.suppress(ConnectionResetError):
        while part := connection.recv(1 << 20):
            *whole, pending = (pending + part).split(b"\0")
            yield from map(json.loads, whole)


@contextlib.contextmanager
def acting_as(uid, gid, groups=()):
    """Connections made within are that user's."""
    before = os.getgroups()
    os.setgroups(list(groups))
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


class Capture:
    """A streamed capture, which has started once this is made."""

    def __init__(self, perfd, **parameters):
        self.connection = perfd.connect()
        self.connection.sendall(encode("io.perfd.Capture", more=True, **parameters))
        self._replies = replies(self.connection)
        self.batches = []
        self.read()

    def read(self):
        reply = next(self._replies)
        assert "error" not in reply, reply
        self.batches.append(reply["parameters"])
        return reply.get("continues")

    def read_until_sampled(self, count):
        while self.count() < count:
            assert self.read()

    def finish(self):
        with self.connection:
            while self.read():
                pass
        self.ended = self.batches[-1]["ended"]
        self.length_ns = self.batches[-1]["end_ns"] - self.batches[0]["start_ns"]
        return self

    def all(self, section):
        return [row for batch in self.batches for row in batch[section]]

    def count(self):
        return sum(sample["count"] for sample in self.all("samples"))

    def counter(self, name):
        return sum(row["value"] for row in self.all("counters") if row["name"] == name)

    def stacks(self, event=None, column=None):
        """One for each sample. Its count is the samples, or else the value in that column."""
        frames, nodes, tasks, events = ({row["id"]: row for row in self.all(section)}
                                        for section in ("frames", "nodes", "tasks", "events"))
        stacks = []
        for sample in self.all("samples"):
            names, node = [], sample.get("stack")
            while node:
                names.insert(0, frames[nodes[node]["frame"]]["function"])
                node = nodes[node].get("parent")
            mark = {"complete": None, "joined": "joined"}.get(sample["end"], "truncated")
            if event in (None, events[sample["event"]]["name"]):
                count = sample["count"] if column is None else sample["values"][column]
                stacks.append(Stack(tasks[sample["task"]].get("comm"), mark, names, count))
        return stacks
