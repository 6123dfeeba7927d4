"""The control socket: the protocol, who may use it, and clients that misbehave."""

import contextlib
import grp
import json
import resource
import signal
import socket
import stat

import pytest

from blocking import wait_for_looks
from harness import BUILD, NOBODY, PYTHON, ROOT, has_chain, parse_folded, run, share, wait_for
from varlink_client import Capture, acting_as, encode, replies

READERS, EXPERTS = grp.getgrnam("users"), grp.getgrnam("staff")
ACCESS = (f"Access.Group={READERS.gr_name}", f"Access.EventsGroup={EXPERTS.gr_name}")


def status(perfd):
    return perfd.call("io.perfd.Status")["parameters"]


def resident_bytes(perfd):
    return status(perfd)["usage"]["resident_bytes"]


def test_stock_go_client_captures(perfd, spinner, tool, tmp_path):
    client = tmp_path / "client"
    run(tool("go"), "build", "-o", client, ROOT / "tests/e2e/programs/varlink_capture.go",
        env={"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0",
             "GOCACHE": str(BUILD / "go-cache")}, timeout=300)
    process = perfd.cgroup.start(spinner)
    stacks = parse_folded(run(client, perfd.socket, process.pid).stdout)
    assert share(stacks, lambda s: s.comm == "spinner" and s.frames[0] == "_start"
                 and has_chain(s, "main", "outer", "inner")) > 0.9


def test_standard_errors_keep_the_connection(perfd):
    cases = [
        (encode("io.perfd.Nothing"), "MethodNotFound", {"method": "io.perfd.Nothing"}),
        (encode("io.other.Status"), "InterfaceNotFound", {"interface": "io.other"}),
        (encode("io.perfd.Capture", pdi=1), "InvalidParameter", {"parameter": "pdi"}),
        (encode("io.perfd.Capture", pid="1"), "InvalidParameter", {"parameter": "pid"}),
        (encode("io.perfd.Stop"), "InvalidParameter", {"parameter": "id"}),
    ]
    with perfd.connect() as connection:
        connection.sendall(b'{"method":"io.perfd.Status","oneway":true}\0')
        connection.sendall(b"".join(call for call, _, _ in cases))
        connection.shutdown(socket.SHUT_WR)
        assert list(replies(connection)) == [
            {"error": f"org.varlink.service.{error}", "parameters": parameters}
            for _, error, parameters in cases]


def test_garbage_ends_that_connection_alone(perfd):
    deep = b'{"method":"io.perfd.Status","parameters":{"a":' + b"[" * 999 + b"]" * 999 + b"}}\0"
    garbage = [b"\0", b"hello\0", b"[]\0", b'{"method":7}\0', b'{"method":"\xff"}\0', deep,
               b'{"method":"io.perfd.Status"} x\0', b"x" * 70000,
               b'{"method":"io.perfd.Status","parameters":1}\0']
    capture = Capture(perfd, secs=60)
    for message in garbage:
        with perfd.connect() as connection:
            connection.sendall(message)
            assert [reply["error"] for reply in replies(connection)] == ["io.perfd.InvalidRequest"]
    assert status(perfd)["connections"]["dropped"] == len(garbage)
    perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
    assert capture.finish().ended == "stopped"


def test_a_thousand_idle_clients_keep_nobody_out(start_perfd):
    perfd = start_perfd(*ACCESS)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    capture = Capture(perfd, secs=60)
    wait_for_looks(perfd, 1)
    before = resident_bytes(perfd)
    with contextlib.ExitStack() as idle:
        for uid in [0, *range(60001, 60010)]:
            with acting_as(uid, READERS.gr_gid):
                for _ in range(200 if uid == 0 else 100):
                    idle.enter_context(perfd.connect())
        connections = status(perfd)["connections"]
        assert connections["accepted"] > 1000 and connections["open"] <= 256
        assert resident_bytes(perfd) < before + 16e6
        with acting_as(NOBODY, READERS.gr_gid):
            assert "error" not in perfd.call("io.perfd.Status")
    perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
    assert capture.finish().ended == "stopped"


def test_a_client_that_calls_and_never_reads_is_no_longer_heard(perfd):
    call = encode("org.varlink.service.GetInterfaceDescription", interface="io.perfd")
    with perfd.connect() as connection:
        connection.settimeout(1)
        with pytest.raises((socket.timeout, BrokenPipeError)):
            for _ in range(100000):
                connection.sendall(call)
        assert status(perfd)["connections"]["open"] == 2


def test_a_flood_of_calls_is_refused_and_root_still_gets_in(start_perfd):
    perfd = start_perfd(*ACCESS)

    def is_refused():
        with acting_as(NOBODY, READERS.gr_gid), perfd.connect() as connection:
            oneway = b'{"method":"org.varlink.service.GetInfo","oneway":true}\0'
            with contextlib.suppress(ConnectionError):
                connection.sendall(oneway * 2500)
                connection.shutdown(socket.SHUT_WR)
            return "Too many calls" in str(list(replies(connection)))
    wait_for(is_refused, "a refusal")
    assert status(perfd)["connections"]["dropped"] == 1


def test_rights_follow_the_groups(start_perfd):
    perfd = start_perfd(*ACCESS)
    assert stat.S_IMODE(perfd.socket.stat().st_mode) == 0o660
    with acting_as(NOBODY, NOBODY), pytest.raises(PermissionError):
        perfd.connect()
    roots = Capture(perfd, secs=60)
    with acting_as(NOBODY, NOBODY, [READERS.gr_gid]):
        assert Capture(perfd, secs=0.01).finish().ended == "time"
        for refused in (perfd.call("io.perfd.Capture", secs=0.01, frequency=500),
                        perfd.call("io.perfd.Stop", id=roots.batches[0]["id"])):
            assert refused["error"] == "io.perfd.PermissionDenied"
    with acting_as(NOBODY, READERS.gr_gid, [EXPERTS.gr_gid]):
        assert Capture(perfd, secs=0.01, frequency=500).finish().ended == "time"
    assert perfd.log().count(f"by UID {NOBODY}") == 2

    perfd.socket.chmod(0o666)
    with acting_as(NOBODY, NOBODY):
        assert perfd.call("io.perfd.Status")["error"] == "io.perfd.PermissionDenied"


def test_stale_socket_is_replaced_but_not_a_live_one_or_a_file(perfd, tmp_path):
    perfd.stop(signal.SIGKILL)
    assert perfd.socket.is_socket()
    perfd.start()

    precious = tmp_path / "precious"
    precious.write_text("keep")
    for path, message in ((perfd.socket, "already listening"), (precious, "not a socket")):
        second = run(BUILD / "perfd", "--config", "/dev/null", "--cgroup", perfd.cgroup.path,
                     "--state-dir", tmp_path / "state", "--socket", path, check=False)
        assert second.returncode == 1 and message in second.stderr
    assert precious.read_text() == "keep"
    assert status(perfd)["pid"] == perfd.process.pid

    assert perfd.stop() == 0
    assert not perfd.socket.exists()


def test_vanished_client_ends_its_capture(perfd):
    capture = Capture(perfd, secs=600, frequency=500)
    during = status(perfd)
    assert during["captures"]["active"] == 1
    capture.connection.close()
    wait_for(lambda: status(perfd)["captures"]["active"] == 0, "the capture to end")
    assert status(perfd)["usage"]["ring_bytes"] < during["usage"]["ring_bytes"]


def test_status_has_only_described_members(perfd):
    description = perfd.call("org.varlink.service.GetInterfaceDescription",
                             interface="io.perfd")["parameters"]["description"]
    for key, value in status(perfd).items():
        members = value if isinstance(value, dict) and key != "counters" else []
        for name in (key, *members):
            assert f"{name}: " in description, json.dumps(value)


def test_the_manuals_example_runs(perfd, spinner):
    example = (ROOT / "docs/protocol.md").read_text().split("```python")[1].split("```")[0]
    example = example.replace("/run/perfd/perfd.sock", str(perfd.socket))
    process = perfd.cgroup.start(spinner)
    output = run(PYTHON, "-c", example.replace('"secs": 10', '"secs": 1'), process.pid).stdout
    assert "complete _start;" in output and ";main;outer;inner" in output
