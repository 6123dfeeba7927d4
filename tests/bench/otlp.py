"""Reads the samples of an OTLP profiles request (v1development, as in collector pdata 0.159)."""

import collections
import gzip
import struct

from stand_in import varint

Sample = collections.namedtuple("Sample", "pid thread frames")  # frames are outermost first
# Native code has an object's base name and an ELF address; a runtime's has a function.
Frame = collections.namedtuple("Frame", "object address function file")
FIXED_BYTES = {1: 8, 5: 4}


class Message:
    def __init__(self, data):
        self.fields, at = collections.defaultdict(list), 0
        while at < len(data):
            tag, at = varint(data, at)
            value, at = (FIXED_BYTES[tag & 7], at) if tag & 7 in FIXED_BYTES else varint(data, at)
            if tag & 7:
                value, at = data[at:at + value], at + value
            self.fields[tag >> 3].append(value)

    def __getitem__(self, number):
        return (self.fields[number] or [0])[0]

    def all(self, number):
        return list(map(Message, self.fields[number]))

    def one(self, number):
        return Message(self[number] or b"")

    def numbers(self, number):
        for item in self.fields[number]:
            if isinstance(item, int):
                yield item
                continue
            at = 0
            while at < len(item):
                value, at = varint(item, at)
                yield value


def samples(body):
    """Yields the time in seconds and the Sample, without kernel frames, from a gRPC message."""
    request = Message(gzip.decompress(body[5:]) if body[0] else body[5:])
    tables = request.one(2)
    mappings, locations, functions, attributes, stacks = map(tables.all, (1, 2, 3, 6, 7))
    strings = [text.decode(errors="replace") for text in tables.fields[5]]

    def attribute(indices, key):
        return next((attributes[i].one(2)[1].decode(errors="replace") for i in indices
                     if strings[attributes[i][1]] == key), "")

    def frame(location):
        if attribute(location.numbers(4), "profile.frame.type") == "kernel":
            return None
        function = functions[location.one(3)[1]]
        return Frame(strings[mappings[location[1]][4]], location[2], strings[function[1]],
                     strings[function[3]])

    frames = list(map(frame, locations))
    for resource in request.all(1):
        pid = next(pair.one(2)[3] for pair in resource.one(1).all(1) if pair[1] == b"process.pid")
        for sample in (sample for scope in resource.all(2) for profile in scope.all(2)
                       for sample in profile.all(2)):
            stack = [frames[i] for i in stacks[sample[1]].numbers(1) if frames[i]]
            thread = attribute(sample.numbers(2), "thread.name")
            for time_ns, in struct.iter_unpack("<Q", b"".join(sample.fields[5])):
                yield time_ns / 1e9, Sample(pid, thread, stack[::-1])
