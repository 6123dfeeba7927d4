"""Pushes into a real ClickHouse with two shards. Its answers must equal those of the files.

With $PERFD_CHDB, the path of npm's package chdb, they also run on one node of today's engine.
"""

import os
import re
import time

import pytest

from clickhouse import PASSWORD, Cluster, CurrentNode
from harness import ROOT, perfctl, run
from history import (PERIOD_NS, at, busy, chunk, folded, frame, ns, report, report_json, samples,
                     write)
from stand_in import Server
from stripped import Stripped

ODD = "it's \\\"; DROP TABLE perfd_counts; --"


@pytest.fixture(scope="module", autouse=True)
def direct():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(scope="module", params=["debian"] + ["current"] * ("PERFD_CHDB" in os.environ))
def nodes(request, tool, tmp_path_factory):
    if request.param == "current":
        with CurrentNode(os.environ["PERFD_CHDB"], tmp_path_factory.mktemp("chdb")) as node:
            node.script(ROOT / "conf/fleet/clickhouse.sql")
            yield [node]
        return
    with Cluster(tool("clickhouse-server"), 2) as started:
        for node in started:
            node.sql("CREATE DATABASE perfd_shard")
            node.script(ROOT / "conf/fleet/clickhouse.sql", "perfd_shard")
        started[0].script(ROOT / "conf/fleet/clickhouse-cluster.sql")
        yield started


def totals(*args):
    event, = report_json(*args)["events"]
    return [event["samples"], event["weight"], event["cores"]]


def host_chunk(number, start):
    release = "new" if start >= 30 else "old"
    times = busy(start, start + 5, 0.02 * (number + 1))
    return chunk(
        start, start + 5,
        samples([frame("main"), frame(f"parse_{release}", build_id="ab12" if number else "cd34")],
                times, unit="api.service", cgroup="/system.slice/api.service"),
        samples("main;wait;schedule_[k]", times[::2], end="joined", pid=100, tid=101, thread="io"),
        samples([frame("", start=0x40), frame("odd\\xff")], times[:1], process=ODD[:15], pid=7,
                end="no-rule", pod="web-0", namespace="shop", container="nginx",
                container_id="0123abcd", cgroup="/kubepods.slice/web/nginx"),
        counters=[("lost_store", "", 3)])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gathered")
    for number in range(12):
        write(directory / f"host{number}/a.perfd.zst",
              *(host_chunk(number, start) for start in range(2, 62, 5)), host=f"Host{number}",
              labels=f"note={ODD}\nregion=r{number % 3}\n")
    return directory


@pytest.fixture(scope="module")
def fleet(nodes, files):
    """Everything is pushed twice, and no merge hides that."""
    for node in nodes:
        node.sql("SYSTEM STOP MERGES")
    for _ in range(2):
        perfctl("push", files, "--clickhouse", nodes[0].url)
    return ["--clickhouse", nodes[0].url]


@pytest.fixture
def database(nodes, request):
    name = re.sub(r"\W", "_", request.node.name)
    nodes[-1].sql(f"CREATE DATABASE {name}")
    return f"{nodes[-1].url}/?database={name}"


def test_both_shards_have_rows_and_repeats_count_once(nodes, fleet, files):
    assert len(nodes) == 1 or all(int(node.sql("SELECT count() FROM perfd_shard.perfd_counts"))
                                  for node in nodes)
    assert (int(nodes[0].sql("SELECT count() FROM perfd_counts"))
            == 2 * int(nodes[0].sql("SELECT count() FROM perfd_counts FINAL")))
    assert totals(*fleet) == totals(files)
    assert "432" in report(*fleet).stderr


@pytest.mark.parametrize("args", [
    [], ["--weight"], ["--since", at(15), "--until", at(45)], ["--host", "host3"], ["--pid", "7"],
    ["--label", "region=r1", "--label", "region=r2", "--label", f"note={ODD}"], ["--comm", ODD],
    ["--thread", "io"], ["--thread", "101"], ["--unit", "api"], ["--unit", "system.slice"],
    ["--cgroup", "/kubepods.slice"], ["--container", "0123"], ["--build-id", "cd"],
    ["--pod", "web-0", "--namespace", "shop", "--container", "nginx"], ["--focus", "wait"]])
def test_a_report_equals_that_of_the_files(fleet, files, args):
    assert folded(*fleet, *args) == folded(files, *args) != {}


@pytest.mark.parametrize("keys", ["host", "label:region", "unit,function", "thread"])
def test_sorting_equals_that_of_the_files(fleet, files, keys):
    def table(*source):
        text = report(*source, "--sort", keys).stdout
        return sorted(text.split("\n\n")[1].splitlines())
    assert table(*fleet) == table(files)


@pytest.mark.parametrize("flags", [["-fuse-ld=bfd"], ["-fuse-ld=bfd", "-no-pie"], ["-fuse-ld=lld"]])
def test_a_debug_file_names_what_was_pushed_without_names(nodes, tmp_path, flags):
    spinner = Stripped(tmp_path, *flags)
    start = int(re.search(r"<inner> \(File Offset: (\w+)\)",
                          run("objdump", "-dF", spinner.unstripped).stdout)[1], 16)
    stack = [frame("", start=offset, build_id=spinner.build_id) for offset in (start + 1, start)]
    write(tmp_path / "a.perfd.zst", chunk(0, 5, samples(stack, busy(0, 1))))
    nodes[-1].sql(f"CREATE DATABASE d{spinner.build_id}")
    url = f"{nodes[-1].url}/?database=d{spinner.build_id}"
    nodes[-1].script(ROOT / "conf/fleet/clickhouse.sql", f"d{spinner.build_id}")
    perfctl("push", tmp_path / "a.perfd.zst", "--clickhouse", url)
    spinner.install(tmp_path)
    stack, = folded("--clickhouse", url, "--debug-dir", tmp_path)
    assert stack.endswith(f"+{start + 1:#x};inner")


def test_a_diff_shows_the_release(fleet, files):
    sides = ["--since", at(0), "--until", at(30), "--vs", "--since", at(30), "--until", at(60)]
    ours, theirs = (report(*source, *sides, "--format", "folded", verb="diff").stdout
                    for source in (fleet, [files]))
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines()) and "parse_new" in ours


def test_the_sides_of_a_diff_share_no_slice(fleet):
    def diff(*edges, **options):
        return report(*fleet, "--since", at(edges[0]), "--until", at(edges[1]), "--vs", "--since",
                      at(edges[1]), "--until", at(edges[2]), verb="diff", **options)
    text = diff(0, 20, 60).stdout
    assert "03:00:00 to 03:00:15" in text and "03:00:30 to 03:01:00" in text
    text = diff(0, 20, 25).stdout
    assert "03:00:00 to 03:00:15" in text and "03:00:15 to 03:00:30" in text
    assert "one of ClickHouse's slices" in diff(16, 20, 25, check=False).stderr
    assert re.findall(r"Most of the (\w+) side", diff(12, 22, 32).stderr) == ["first", "second"]
    assert "Most of the" not in diff(0, 20, 60).stderr


def test_a_side_that_has_just_begun_keeps_its_slice(fleet):
    """It begins in the future, so that the clock cannot reach another slice meanwhile."""
    edge = int(time.time()) // 15 * 15 + 3607
    text = report(*fleet, "--until", f"@{edge}", "--vs", "--since", f"@{edge}", verb="diff").stdout
    assert time.strftime("%H:%M:%S", time.gmtime(edge + 8)) not in text
    assert time.strftime("%H:%M:%S", time.gmtime(edge - 7)) in text


def test_an_empty_side_makes_no_culprit(fleet):
    text = report(*fleet, "--until", at(8), "--vs", "--since", at(8), verb="diff").stdout
    assert "No samples" in text and "Culprits" not in text


def test_a_wait_counts_its_seconds_however_it_was_stored(database, tmp_path):
    parts = [(name, "nanoseconds", value) for name, value in
             (("off_cpu", 300_000_000), ("sleeping", 300_000_000), ("runnable", 0))]
    stack = [frame("main"), frame("[sleep]_[k]", object="[wait]")]
    write(tmp_path / "a.perfd.zst", chunk(0, 20, samples(
        stack, [0.4 * turn for turn in range(1, 41)], event="extra/off-cpu", values=parts)))
    perfctl("push", tmp_path, "--clickhouse", database, "--wall")
    for source in ["--clickhouse", database], [tmp_path]:
        assert list(folded(*source, "--off-cpu").values()) == [12]


def test_changes_are_found_in_the_store(database, tmp_path):
    write(tmp_path / "a.perfd.zst", *(
        chunk(start, start + 5, samples("main;new" if 300 <= start < 360 else "main;old",
                                        busy(start, start + 5, 0.5)))
        for start in range(0, 600, 5)))
    perfctl("push", tmp_path, "--clickhouse", database)
    [found] = report_json("--clickhouse", database, verb="changes")["changes"]
    assert (found["function"], found["since_ns"], found["until_ns"]) == ("new", ns(300), ns(360))


@pytest.mark.parametrize("tables", sorted(ROOT.glob("tests/releases/tables/*")),
                         ids=lambda path: path.name)
def test_a_releases_tables_stay_readable(nodes, database, tables):
    nodes[-1].script(tables / "dump.sql", database.split("=")[1])
    lines = report("--clickhouse", database, "--format", "folded").stdout.splitlines()
    assert sorted(lines) == sorted((tables / "report.folded").read_text().splitlines()) != []


def test_a_nameless_function_keeps_its_address(database, tmp_path):
    nameless = frame("", start=0x1e0340, object="/usr/bin/python3.11", shift=0x400000)
    write(tmp_path / "a.perfd.zst", chunk(0, 5, samples([nameless], [1])))
    perfctl("push", tmp_path, "--clickhouse", database)
    assert folded("--clickhouse", database) == folded(tmp_path) == {"app;python3.11+0x5e0340": 1}


def test_stacks_are_sent_once_unless_the_store_or_the_cursor_is_new(nodes, database, tmp_path):
    def push(number, **options):
        write(tmp_path / f"{number}.perfd.zst",
              chunk(20 * number, 20 * number + 5, samples("main;work", [20 * number])))
        return perfctl("push", tmp_path, "--clickhouse", database, "--cursor", tmp_path / "cursor",
                       **options)

    def sql(statement):
        return nodes[-1].sql(statement, database.split("=")[1])
    push(0)
    sql("TRUNCATE TABLE perfd_stacks")
    push(1)
    assert sql("SELECT count() FROM perfd_stacks") == "0"
    (tmp_path / "cursor").unlink()
    push(2)
    assert folded("--clickhouse", database) == {"app;main;work": 3}
    for table in ("counts", "stacks", "functions"):
        sql(f"DROP TABLE perfd_{table}")
    assert "are gone" in push(3, check=False).stderr
    perfctl("push", tmp_path, "--clickhouse", database, "--cursor", tmp_path / "cursor")
    assert folded("--clickhouse", database) == {"app;main;work": 1}


def test_callers_are_sent_about_once_however_their_stacks_take_turns(tmp_path):
    """A turn of all the callers is larger than gzip's window."""
    callers = [";".join(f"f{caller}_{depth}" for depth in range(60)) for caller in range(100)]

    def sent_bytes(leaves):
        path = write(tmp_path / f"{leaves}.perfd.zst", chunk(0, 5, *(
            samples(f"{stack};leaf{leaf}", [1 + leaf / 10 + number / 1000])
            for leaf in range(leaves) for number, stack in enumerate(callers))))
        with Server() as server:
            perfctl("push", path, "--clickhouse", server.url)
            return sum(len(each.body) for each in server.requests if "perfd_stacks" in each.path)
    assert sent_bytes(10) < 2 * sent_bytes(1)


def test_the_window_is_of_whole_slices_and_says_so(fleet):
    text = report(*fleet, "--since", at(16), "--until", at(44)).stdout
    assert "03:00:15 to 03:00:45" in text
    assert not folded(*fleet, "--host", "nobody")
    assert "no such host" in report(*fleet, "--host", "nobody").stderr
    assert "nothing matched --event none" in report(*fleet, "--event", "none").stderr
    for lacking in (["--cpu", "0"], ["--sort", "cpu"], ["--sort", "line"], ["--lines"]):
        assert report(*fleet, *lacking, check=False).returncode == 2


def test_one_node_gets_its_tables_and_takes_a_file_in_pieces(database, files, tmp_path):
    assert "first push" in report("--clickhouse", database, check=False).stderr
    whole = (files / "host1/a.perfd.zst").read_bytes()
    for size in (len(whole) // 2, len(whole)):
        (tmp_path / "a.perfd.zst").write_bytes(whole[:size])
        perfctl("push", tmp_path, "--clickhouse", database, "--cursor", tmp_path / "cursor")
    perfctl("push", tmp_path, "--clickhouse", database)
    assert folded("--clickhouse", database) == folded(tmp_path)


def test_tasks_that_appear_late_keep_their_names(database, tmp_path):
    write(tmp_path / "a.perfd.zst",
          *(chunk(30 * i, 30 * i + 5, samples("f", busy(30 * i, 30 * i + i + 1), process=f"p{i}"),
                  samples("f", [30 * i], **{text: "same"}))
            for i, text in enumerate(["unit", "pod", "container", "namespace"])))
    perfctl("push", tmp_path, "--clickhouse", database)
    assert folded("--clickhouse", database) == folded(tmp_path)
    keys = "comm,unit,pod,container,namespace"
    ours, theirs = (sorted(line for line in report(*source, "--sort", keys).stdout.splitlines()
                           if "same" in line)
                    for source in (["--clickhouse", database], [tmp_path]))
    assert ours == theirs and len(ours) == 4


def test_sums_past_32_bits(database, tmp_path):
    write(tmp_path / "a.perfd.zst", chunk(0, 5, samples("f", [1, 2, 3], count=2**31)))
    perfctl("push", tmp_path, "--clickhouse", database)
    assert totals("--clickhouse", database)[:2] == [3 * 2**31, 3 * PERIOD_NS]


@pytest.mark.parametrize("nodes", ["debian"], indirect=True)
def test_a_password_and_hidden_names(nodes, database, files, tmp_path):
    def push(password):
        (tmp_path / "secret").write_text(f"pusher:{password}\n")
        return perfctl("push", files / "host1", "--clickhouse", database, "--anonymize=md5",
                       "--credentials", tmp_path / "secret", check=False)
    assert "refused the credentials" in push("wrong").stderr
    assert push(PASSWORD).returncode == 0
    assert folded("--clickhouse", database) == folded(files / "host1", "--anonymize=md5")


def test_a_server_that_is_not_clickhouse():
    class Other(Server):
        def serve(self, request):
            return 200, "<html>Welcome!</html>"
    with Other() as server:
        assert "is not what" in report("--clickhouse", server.url, check=False).stderr
