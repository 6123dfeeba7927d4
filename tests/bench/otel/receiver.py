"""Runs in the guest: `receiver.py PORT DIRECTORY` keeps each gRPC request there, as a file.

It speaks just enough HTTP/2 for one client on loopback, reads no headers, and answers every call
with an empty message. That keeps its own cost small.
"""

import collections
import itertools
import socket
import struct
import sys
from pathlib import Path

DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE_BYTES = 24
INITIAL_WINDOW_SIZE, WINDOW = 4, 1 << 30


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def header(name, value):
    return bytes([0, len(name), *name, len(value), *value])


def answer(stream):
    return (frame(HEADERS, END_HEADERS, stream,
                  header(b":status", b"200") + header(b"content-type", b"application/grpc"))
            + frame(DATA, 0, stream, bytes(5))
            + frame(HEADERS, END_HEADERS | END_STREAM, stream, header(b"grpc-status", b"0")))


def requests(connection):
    incoming, bodies = connection.makefile("rb"), collections.defaultdict(bytes)
    incoming.read(PREFACE_BYTES)
    connection.sendall(frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW))
                       + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW)))
    while head := incoming.read(9):
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        payload = incoming.read(int.from_bytes(head[:3], "big"))
        if kind in (SETTINGS, PING) and not flags & ACK:
            connection.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == DATA:
            bodies[stream] += payload
            if flags & END_STREAM:
                yield bodies.pop(stream)
                connection.sendall(answer(stream))


def main(port, directory):
    numbers = itertools.count()
    with socket.create_server(("127.0.0.1", int(port))) as server:
        while True:
            with server.accept()[0] as connection:
                for body in requests(connection):
                    Path(directory, str(next(numbers))).write_bytes(body)


main(*sys.argv[1:])
