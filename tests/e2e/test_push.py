"""`perfctl push` against a stand-in for Pyroscope: what is sent, the cursor, and faults."""

import base64
import gzip
import os
import signal
import subprocess
import time

import pytest

from harness import BUILD, ROOT, perfctl, run
from history import PERIOD_NS, busy, chunk, frame, ns, samples, write
from stand_in import Pyroscope

NO_PROXY = {"no_proxy": "*"}


@pytest.fixture
def store():
    with Pyroscope() as server:
        yield server


@pytest.fixture
def push(store, tmp_path):
    def call(*args, url=store.url, env=NO_PROXY, **options):
        return perfctl("push", tmp_path / "state", "--pyroscope", url,
                       "--cursor", tmp_path / "cursor", *args, env=env, **options)
    return call


def steady(since, until):
    """Chunks of 5 s, each with 50 samples."""
    return [chunk(start, start + 5, samples("main;work", busy(start, start + 5, 0.1),
                                            unit="api.service"))
            for start in range(since, until, 5)]


@pytest.fixture
def minute(tmp_path):
    return write(tmp_path / "state/a.perfd.zst", *steady(0, 60), labels="region=eu\n")


MINUTE_NS = 600 * PERIOD_NS


def metrics(*args, **options):
    text = perfctl("status", "--format", "prometheus", *args, **options).stdout
    return {name: float(value) for name, value
            in (line.split() for line in text.splitlines() if line[0] != "#")}


def test_slices_arrive_once_and_go_reads_them(store, push, minute, tool, tmp_path):
    push("--tenant", "team-a")
    assert store.total(service_name="api", host="alpha", region="eu") == MINUTE_NS
    assert [(p.since_ns, p.length_ns) for p in store.profiles] == [
        (ns(start), 15 * 10**9) for start in (0, 15, 30, 45)]
    assert store.requests[0].headers["X-Scope-OrgID"] == "team-a"
    for profile in store.profiles:
        (tmp_path / "profile").write_bytes(profile.raw)
        top = run(tool("go"), "tool", "pprof", "-top", "-symbolize=none", tmp_path / "profile")
        assert "1.50s 100% 100% 1.50s 100% work" in " ".join(top.stdout.split())

    (tmp_path / "state/copy.perfd.zst").write_bytes(minute.read_bytes())
    push()
    assert len(store.requests) == 4


def test_a_growing_snapshot_is_sent_as_it_grows(store, push, minute):
    whole = minute.read_bytes()
    for size in (10, len(whole) // 3, len(whole) // 2, len(whole), len(whole)):
        minute.write_bytes(whole[:size])
        push()
    assert store.total() == MINUTE_NS


def test_services_are_named_by_unit_or_pod(store, push, tmp_path):
    tasks = {"getty": {"unit": "getty@tty1.service"}, "session": {"unit": "session-42.scope"},
             "web/nginx": {"pod": "web-7d4b9c8f6d-x2x5k", "container": "nginx", "unit": "c.scope"},
             "db/pg": {"pod": "db-0", "container": "pg"}, "kworker": {"process": "kworker/3:1"},
             "app-pgsql": {"pod": "app-pgsql-0"}, "etcd": {"pod": "etcd-alpha"},
             "log-pgsql": {"pod": "log-pgsql-x2x5k"}, "job": {"pod": "job-29001440-x2x5k"},
             'a"\\x0a\\xff': {"process": 'a"\\x0a\\xff'}}
    write(tmp_path / "state/a.perfd.zst",
          chunk(0, 5, *(samples("f\\xff", [1], **task) for task in tasks.values()),
                samples("f", [2], event="sched:switch", values=[("n", "count", 1)])),
          labels="host=other\nbad-name=" + "\\xff" * 900 + "\n")
    push()
    assert {p.labels["service_name"] for p in store.profiles} == {*tasks, "app"}
    assert store.total(__name__="perfd_sched_switch", host="alpha") == 1


def test_big_and_long_chunks_are_split_to_fit(store, push, tmp_path):
    wide = [samples([frame(f"f{i}")], [1]) for i in range(17000)]
    long_names = [samples([frame(f"{i}" + "x" * 4000)], [6]) for i in range(600)]
    write(tmp_path / "state/a.perfd.zst", chunk(0, 5, *wide), chunk(5, 10, *long_names),
          chunk(10, 100000, samples("f", [10, 24, 26, 99999])))
    write(tmp_path / "state/b.perfd.zst",
          chunk(-9, -4, samples(";".join(["outer"] * 1500 + ["innermost"]), [-5], period=0)))
    assert "refused" not in push().stderr
    assert b"innermost" in gzip.decompress(store.profiles[-1].raw)
    assert store.total() == 17604 * PERIOD_NS
    assert max(profile.length_ns for profile in store.profiles) <= 15 * 10**9


def test_a_hosts_series_are_bounded_across_runs(store, push, tmp_path):
    for run_number in range(3):
        since = 15 * run_number
        write(tmp_path / f"state/{run_number}.perfd.zst", chunk(
            since, since + 5, samples("f", busy(since, since + 1), unit=f"big{run_number}.service"),
            *(samples("f", [since], process=f"p{i}", unit=f"u{run_number}-{i}.service", end=end)
              for i in range(60) for end in ("complete", "no-rule"))))
        push()
    assert len(store.series) <= 49 and store.total() == 3 * 220 * PERIOD_NS
    assert store.total(service_name="big2") == 100 * PERIOD_NS
    assert any(b"[truncated]" in gzip.decompress(profile.raw) for profile in store.profiles)


def test_passing_faults_are_retried(store, push, minute):
    store.faults = [(429, {"Retry-After": 2}), None, 408, None, 503, None,
                    lambda request: time.sleep(4)]
    push("--timeout", "3")
    assert store.total() == MINUTE_NS
    assert store.requests[1].time - store.requests[0].time >= 2


@pytest.mark.parametrize("status", [401, 404, 302, 500, (503, {"Retry-After": 3600}),
                                    (200, {"Content-Type": "text/html"})])
def test_a_failure_stops_the_run_and_loses_nothing(store, push, minute, status):
    store.faults = [None, status]
    result = push(*(["--tries", "1"] if status == 500 else []), check=False)
    assert (result.returncode, len(store.requests)) == (1, 2)
    assert ("credentials" in result.stderr) == (status == 401)
    push()
    assert store.total() == MINUTE_NS


def test_a_kill_loses_nothing_and_a_second_push_is_refused(store, push, minute, tmp_path):
    rivals = []

    def interrupt(request):
        rivals.append(push(check=False))
        process.kill()
    store.faults = [None, None, interrupt]
    process = subprocess.Popen([BUILD / "perfctl", "push", minute.parent, "--pyroscope", store.url,
                                "--cursor", tmp_path / "cursor"], env=NO_PROXY)
    assert process.wait(60) == -signal.SIGKILL
    assert "Another push" in rivals[0].stderr
    run("flock", tmp_path / "cursor", "sh", "-c", 'printf "mark 12" >> "$0"', tmp_path / "cursor")
    push()
    assert store.total() == MINUTE_NS


def test_refused_data_is_counted_and_skipped(store, push, minute, tmp_path):
    store.oldest_ns = ns(30)
    result = push()
    assert "refused 300 samples" in result.stderr and "too old" in result.stderr
    push()
    assert (store.total(), len(store.requests)) == (MINUTE_NS // 2, 3)
    found = metrics("--cursor", tmp_path / "cursor")
    assert found["perfd_push_refused_samples_total"] == 300 and found["perfd_up"] == 0
    assert 0 <= found["perfd_push_age_seconds"] < 120


def test_a_damaged_file_blocks_nothing(store, push, minute):
    (minute.parent / "0.perfd.zst").write_text("not a snapshot")
    assert "0.perfd.zst" in push().stderr
    assert store.total() == MINUTE_NS


def test_the_cursor_stays_small_and_right(store, push, tmp_path):
    for batch in range(8):
        for old in sorted(tmp_path.glob("state/*"))[:-1]:
            old.unlink()
        write(tmp_path / f"state/{batch}.perfd.zst",
              *(chunk(i * 20, i * 20 + 5, samples("f", [i * 20]))
                for i in range(50 * batch, 50 * batch + 50)))
        push()
    assert store.total() == 400 * PERIOD_NS
    assert len((tmp_path / "cursor").read_text().splitlines()) < 300


def test_another_file_is_never_taken_for_a_cursor(push, minute, tmp_path):
    (tmp_path / "cursor").write_text("precious\n")
    assert "not a cursor" in push(check=False).stderr
    assert (tmp_path / "cursor").read_text() == "precious\n"


@pytest.mark.parametrize("text, header", [
    ("\ufeffme:se cret\r\n", "Basic " + base64.b64encode(b"me:se cret").decode()),
    ("\n me:secret \n  \n", "Basic " + base64.b64encode(b"me:secret").decode()),
    ("bearer se.cret \n", "Bearer se.cret")])
def test_credentials_come_from_a_file(store, push, minute, tmp_path, text, header):
    (tmp_path / "perfd-push.credentials").write_text(text)
    store.faults = [403]
    refused = push("--credentials", tmp_path / "perfd-push.credentials", check=False)
    push(env={"CREDENTIALS_DIRECTORY": str(tmp_path), **NO_PROXY})
    assert {request.headers["Authorization"] for request in store.requests} == {header}
    assert "refused the credentials" in refused.stderr and "cret" not in refused.stderr


def test_only_the_timers_credentials_may_be_empty(store, push, minute, tmp_path):
    (tmp_path / "perfd-push.credentials").write_text("\n")
    named = push("--credentials", tmp_path / "perfd-push.credentials", check=False)
    assert "USER:PASSWORD" in named.stderr and not store.requests
    store.faults = [401]
    timers = push(env={"CREDENTIALS_DIRECTORY": str(tmp_path), **NO_PROXY}, check=False)
    assert "needs credentials" in timers.stderr


@pytest.mark.parametrize("reply", [
    "Port 9000 is for clickhouse-client program.",
    "Code: 62, e.displayText() = DB::Exception: Syntax error: failed at position 1",
    "Client sent an HTTP request to an HTTPS server.",
    "<html>\r\n<title>400 The plain HTTP request was sent to HTTPS port</title>"])
def test_a_wrong_port_loses_nothing(store, push, minute, reply):
    with Pyroscope() as wrong:
        wrong.serve = lambda request: (400, reply)
        result = push(url=wrong.url, check=False)
    assert result.returncode == 1 and "Check the URL's port" in result.stderr
    push()
    assert store.total() == MINUTE_NS


def test_what_cannot_be_read_below_the_directory_fails_the_run(store, push, minute):
    closed = [minute.parent / name for name in ("host2", "indexes")]
    for directory in closed:
        directory.mkdir(mode=0)
    unprivileged = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    result = run(*unprivileged, BUILD / "perfctl", "push", minute.parent, "--pyroscope", store.url,
                 env=NO_PROXY, check=False)
    for directory in closed:
        directory.rmdir()
    assert result.returncode == 1 and "host2" in result.stderr and "indexes" not in result.stderr
    assert store.total() == MINUTE_NS


def test_a_cursor_survives_an_editor(store, push, minute, tmp_path):
    push()
    cursor = tmp_path / "cursor"
    cursor.write_bytes(cursor.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    push()
    assert store.total() == MINUTE_NS


def test_wrong_usage_sends_nothing(store, push, minute):
    for url in (store.url.replace("//", "//me:secret@"), store.url + "?password=secret",
                store.url.replace("http", "ftp"), "nonsense"):
        result = push(url=url, check=False)
        assert result.returncode == 2 and "secret" not in result.stderr
    assert push("--tenant", "a\r\nb: c", check=False).returncode == 2
    assert not store.requests


def test_tls_is_verified(push, minute, tmp_path, tool):
    pem = tmp_path / "server.pem"
    run(tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
        "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
        "-keyout", pem, "-out", pem)
    with Pyroscope(certificate=pem) as secure:
        assert "--ca-file" in push(url=secure.url, check=False).stderr
        assert not secure.requests
        push("--ca-file", pem, url=secure.url)
        assert secure.total() == MINUTE_NS


def test_a_proxy_is_used(store, push, minute):
    with Pyroscope() as proxy:
        push(env={"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""})
    assert proxy.requests[0].path.startswith(store.url) and not store.requests


def test_names_can_be_hidden(store, push, minute):
    push("--anonymize=md5")
    assert store.total() == MINUTE_NS
    assert not {"api", "alpha", "eu"} & set(store.profiles[0].labels.values())


def test_the_daemons_open_snapshot_is_sent(perfd, cgroup, spinner, store, tmp_path, tool):
    for _ in range(2):
        cgroup.run(spinner, 0.3)
        perfd.ctl("push", "--pyroscope", store.url, "--cursor", tmp_path / "cursor", env=NO_PROXY)
    weights = perfd.report("--weight")
    assert store.total() == sum(stack.count for stack in weights) > 0

    perfd.ctl("status", "--format", "prometheus", "--cursor", tmp_path / "cursor",
              "-o", tmp_path / "perfd.prom")
    text = (tmp_path / "perfd.prom").read_text()
    run(tool("promtool"), "check", "metrics", input=text)
    assert f"\nperfd_push_sent_samples_total {perfd.status()['samples']['recorded']}\n" in text
    rules = (ROOT / "conf/fleet/alerts.yml").read_text().replace("(", " ").replace("[", " ")
    assert all(f"\n{word} " in text for word in rules.split() if word.startswith("perfd_"))


def test_an_alert_fires_before_pyroscope_would_refuse(tool, tmp_path):
    (tmp_path / "test.yml").write_text(f"""
rule_files: [{ROOT}/conf/fleet/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {{series: 'perfd_push_last_success_timestamp_seconds{{instance="a"}}', values: 0+0x60}}
    alert_rule_test:
      - {{eval_time: 15m, alertname: PerfdPushLate, exp_alerts: []}}
      - eval_time: 30m
        alertname: PerfdPushLate
        exp_alerts:
          - exp_labels: {{instance: a}}
            exp_annotations: {{summary: No push from a has succeeded for 25 minutes.}}
""")
    run(tool("promtool"), "test", "rules", tmp_path / "test.yml")
