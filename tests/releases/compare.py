"""Holds an output against a release's: what was there must still be there, and more may be."""

import gzip
import json
import math
import re

from stand_in import fields, varint


def assert_kept(old, new, where):
    """An object may gain members. A list keeps its length and order, and a value stays."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        assert len(old) == len(new), f"{where} had {len(old)} items, and has {len(new)}"
        for i, pair in enumerate(zip(old, new)):
            assert_kept(*pair, f"{where}[{i}]")
    elif isinstance(old, float) and isinstance(new, float):
        assert math.isclose(old, new), f"{where} was {old}, and is {new}"
    else:
        assert (type(old), old) == (type(new), new), f"{where} was {old!r}, and is {new!r}"


def assert_words_kept(old, new, where):
    """Text may gain lines and columns, and may be spaced otherwise."""
    def has(words, line):
        rest = iter(line.split())
        return all(word in rest for word in words)

    lines = iter(new.splitlines())
    for line in filter(str.strip, old.splitlines()):
        assert any(has(line.split(), each) for each in lines), f"{where} has lost {line!r}:\n{new}"


def read_pprof(data):
    """What a profile says, without the numbering of its tables."""
    profile = fields(gzip.decompress(data))

    def number(message, field):
        return message[field][0] if message[field] else 0

    def text(message, field):
        return profile[6][number(message, field)].decode()

    def packed(message, field):
        data, at = b"".join(message[field]), 0
        while at < len(data):
            value, at = varint(data, at)
            yield value

    def by_id(field, describe):
        return {number(row, 1): describe(row) for row in map(fields, profile[field])}

    types = [f"{text(row, 1)}/{text(row, 2)}" for row in map(fields, profile[1])]
    mappings = by_id(3, lambda row: [text(row, 5), text(row, 6)])
    functions = by_id(5, lambda row: [text(row, 2), text(row, 3), text(row, 4)])
    locations = by_id(4, lambda row: [
        mappings.get(number(row, 2)), number(row, 3),
        [[functions[number(line, 1)], number(line, 2)] for line in map(fields, row[4])]])
    return {"time": profile[9], "duration": profile[10], "default": text(profile, 14),
            "samples": [{"stack": [locations[each] for each in packed(sample, 1)],
                         "values": dict(zip(types, packed(sample, 2))),
                         "labels": {text(label, 1): text(label, 2) or number(label, 3)
                                    for label in map(fields, sample[3])}}
                        for sample in map(fields, profile[2])]}


def read_metrics(data):
    return dict(line.rsplit(" ", 1) for line in data.decode().splitlines()
                if not line.startswith("# HELP"))


def read_json(data):
    return json.loads(re.sub(rb'"perfd[ @]\d[^"]*"', b'"perfd"', data))


READERS = {
    ".json": read_json,
    ".jsonl": lambda data: list(map(read_json, data.splitlines())),
    ".folded": lambda data: data.decode().splitlines(),
    ".pb.gz": read_pprof,
    ".prom": read_metrics,
}


def assert_output_kept(name, old, new):
    if name.endswith(".txt"):
        assert_words_kept(old.decode(), new.decode(), name)
    else:
        read = next(reader for ending, reader in READERS.items() if name.endswith(ending))
        assert_kept(read(old), read(new), name)
