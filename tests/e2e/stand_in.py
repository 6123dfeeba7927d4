"""Servers on loopback that take the place of a store."""

import base64
import collections
import gzip
import http.server
import json
import re
import ssl
import threading
import time
import uuid

Request = collections.namedtuple("Request", "path headers body time")
Profile = collections.namedtuple("Profile", "labels id raw since_ns length_ns values")


class Server(http.server.ThreadingHTTPServer):
    """Keeps its requests. Each takes an item from `faults`, while there is one: a status, a
    (status, headers), a function to call in place of answering, or None to be served."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.faults = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def serve(self, request):
        """Returns a status and a body."""
        return 200, ""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(self.path, self.headers, body, time.monotonic())
        self.server.requests.append(request)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if callable(fault):
            fault(request)
            self.close_connection = True
            return
        status, headers = fault if isinstance(fault, tuple) else (fault, {})
        status, text = (status, "a planned fault") if status else self.server.serve(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def fields(data):
    """A protobuf message of varints and byte strings, as lists by field number."""
    found, at = collections.defaultdict(list), 0
    while at < len(data):
        tag, at = varint(data, at)
        value, at = varint(data, at)
        if tag & 7 == 2:
            value, at = data[at:at + value], at + value
        found[tag >> 3].append(value)
    return found


def varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7f) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


class Pyroscope(Server):
    """Enforces Pyroscope's default limits, and keeps what a query of it would give back."""

    def __init__(self, **options):
        self.profiles = []
        self.series = set()
        self.oldest_ns = 0  # the real one refuses what is older than an hour
        super().__init__(**options)

    def serve(self, request):
        if not request.path.endswith("/push.v1.PusherService/Push"):
            return 404, "no such page"
        try:
            assert request.headers["Content-Type"] == "application/json"
            profiles = [self.check(series["labels"], sample)
                        for series in json.loads(request.body.decode())["series"]
                        for sample in series["samples"]]
        except (AssertionError, ValueError) as error:
            return 400, json.dumps({"code": "invalid_argument", "message": repr(error)})
        if sum(len(gzip.decompress(profile.raw)) for profile in profiles) > 2 << 20:
            return 429, "past the burst limit"
        for profile in profiles:
            if not any(kept.labels == profile.labels
                       and kept.since_ns // 10**6 == profile.since_ns // 10**6
                       for kept in self.profiles):
                self.profiles.append(profile)
        return 200, "{}"

    def check(self, pairs, sample):
        labels = {pair["name"]: pair["value"] for pair in pairs}
        assert len(labels) == len(pairs) <= 30 and labels["service_name"]
        assert all(re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", name)
                   for name in [*labels, labels["__name__"]])
        assert all(len(value.encode()) <= 2048 for value in labels.values())
        raw = base64.b64decode(sample["rawProfile"], validate=True)
        plain = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        profile = fields(plain)
        strings = [text.decode() for text in profile[6]]
        assert len(profile[2]) < 16000
        start = time.strftime("%F %T +0000 UTC", time.gmtime(self.oldest_ns // 10**9))
        assert profile[9][0] >= self.oldest_ns, f"too old: the ingestion window starts at {start}"
        assert not any(set("-:") & set(strings[fields(kind)[1][0]]) for kind in profile[1])
        for each in map(fields, profile[2]):
            own = [(strings[label[1][0]], strings[label[2][0]]) for label in map(fields, each[3])]
            self.series.add(frozenset([*labels.items(), *own]))
            assert sum(byte < 0x80 for ids in each[1] for byte in ids) <= 1000
        if labels["__name__"] == "process_cpu":
            for kind in map(fields, profile[1] + profile[11]):
                assert (strings[kind[1][0]], strings[kind[2][0]]) == ("cpu", "nanoseconds")
        values = [varint(fields(each)[2][0], 0)[0] for each in profile[2]]
        return Profile(labels, uuid.UUID(sample["ID"]), raw, profile[9][0], profile[10][0], values)

    def total(self, **labels):
        return sum(sum(profile.values) for profile in self.profiles
                   if labels.items() <= profile.labels.items())
