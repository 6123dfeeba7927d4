"""Windows over many snapshots, from one host or many, whole or damaged."""

import json
import os
import random
import shutil

import pytest

from harness import BUILD, run
from history import T0, at, busy, chunk, count, folded, ns, report, report_json, samples, write


def steady(since, until, stack="main", cores=1.0):
    """Chunks of five seconds."""
    return [chunk(start, start + 5, samples(stack, busy(start, start + 5, cores)))
            for start in range(since, until, 5)]


def test_windows_are_exact_across_files_segments_reboots_and_clock_steps(tmp_path):
    generator = random.Random(4)
    times = []
    # The third file starts before the second ends: the clock was stepped back.
    for number, start in enumerate([0, 10, 17, 40]):
        chunks = []
        for since in (start, start + 5):
            drawn = [since + generator.randrange(5000) / 1000 for _ in range(2000)]
            chunks.append(chunk(since, since + 5, samples(f"main;f{since}", drawn),
                                wall_offset=ns(start - 1 - number) + 123, new_segment=number > 1))
            times += map(ns, drawn)
        write(tmp_path / f"{3 - number}.perfd.zst", *chunks)
    for _ in range(25):
        since, until = sorted(generator.sample(range(50000), 2))
        expected = sum(ns(since / 1000) <= time < ns(until / 1000) for time in times)
        assert count(tmp_path, "--since", at(since / 1000), "--until", at(until / 1000)) == expected


@pytest.fixture(scope="module")
def with_gap(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gap")
    write(directory / "a.perfd.zst", *steady(0, 10))
    write(directory / "b.perfd.zst", *steady(60, 65),
          chunk(65, 70, samples("main", busy(65, 70)), counters=[("lost_ring", "", 1234)]))
    return directory


@pytest.mark.parametrize("flags, why", [
    (["--since", at(20), "--until", at(30)], "perfd was not running then"),
    (["--since", at(-30), "--until", at(-20)], "expired"),
    (["--until", at(-20)], "history starts at 2025-12-25 03:00:00"),
    (["--since", at(100)], "history ends at 2025-12-25 03:01:10"),
    (["--comm", "nobody"], "nothing matched --comm nobody among 2,000 samples"),
    (["--host", "nowhere"], "nothing matched"),
])
def test_an_empty_window_says_why(with_gap, flags, why):
    assert why in report(with_gap, *flags).stdout
    result = report(with_gap, *flags, "--format", "folded")
    assert result.stdout == "" and why in result.stderr
    assert report_json(with_gap, *flags)["stacks"] == []


@pytest.mark.parametrize("began, since, until, has_expired", [
    (0, -30, -20, False), (0, -30, 5, False), (-100, -300, -200, False), (-100, 5, 65, False),
    (-100, 20, 65, False), (-100, -30, -20, True), (-100, -300, -20, True), (-100, -30, 5, True),
])
def test_missing_data_has_one_cause(with_gap, tmp_path, began, since, until, has_expired):
    state = shutil.copytree(with_gap, tmp_path / "state")
    os.setxattr(state, "user.perfd.began", str(ns(began)).encode())
    for flags in ([], ["--samples"]):
        told = report(state, "--since", at(since), "--until", at(until), *flags).stderr
        assert ("expired" in told, "not running" in told) == (has_expired, not has_expired)


def test_gaps_and_losses_are_told_and_do_not_dilute_the_cores(with_gap):
    result = report(with_gap)
    for text in (result.stdout, result.stderr):
        assert "gap of 50s" in text and "03:00:10 to 03:01:00" in text
        assert "1,234 samples were lost" in text
    assert "1.00 cores" in result.stdout
    assert report(with_gap, "--since", at(60), "--until", at(65)).stderr == ""


def test_peak_finds_the_busiest_stretch_of_what_is_selected(tmp_path):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 600, samples("idle", busy(0, 600, 0.05)), samples("burst", busy(217, 277)),
        samples("other", busy(500, 560, 0.5), "other", 7)))
    assert folded(path, "--peak", "1min")["app;burst"] == 6000
    window = report_json(path, "--peak", "1min", "--pid", "7")["window"]
    assert (window["since_ns"], window["until_ns"]) == (ns(500), ns(560))


@pytest.fixture
def fleet(tmp_path):
    for host, region, cores in (("a", "eu", 1), ("b", "eu", 0.5), ("c", "us", 0.2)):
        write(tmp_path / host / "var/lib/perfd/x.perfd.zst", *steady(0, 20, cores=cores),
              host=host, labels=f"region={region}\nrole=web\n")
    return tmp_path


def test_hosts_are_merged_selected_and_sorted(fleet):
    assert "3 hosts" in report(fleet).stdout and "1.70 cores" in report(fleet).stdout
    assert count(fleet, "--host", "a", "--host", "c") == 2400
    assert count(fleet, "--label", "region=eu", "--label", "role=web") == 3000
    assert count(fleet, "--label", "region=eu", "--label", "region=us") == 3400
    assert count(fleet, "--label", "region=eu", "--label", "role=db") == 0
    assert [(row["label"]["region"], row["self"]["samples"]) for row
            in report_json(fleet, "--sort", "label:region")["rows"]] == [("eu", 3000), ("us", 400)]
    assert [row["host"] for row in report_json(fleet, "--sort", "host")["rows"]] == ["a", "b", "c"]


@pytest.mark.parametrize("name", ["0-copy.perfd.zst", "z-copy.perfd.zst"])
@pytest.mark.parametrize("share", [1, 0.8])
def test_a_file_that_is_there_twice_counts_once(fleet, name, share):
    data = (fleet / "a/var/lib/perfd/x.perfd.zst").read_bytes()
    (fleet / name).write_bytes(data[:int(len(data) * share)])
    assert count(fleet, fleet / "b") == 3400
    assert report(fleet).stderr == ""


def test_a_shorter_copy_makes_up_for_damage_in_the_longer(tmp_path):
    data = write(tmp_path / "a.perfd.zst", *steady(0, 100)).read_bytes()
    middle = len(data) // 2
    (tmp_path / "a.perfd.zst").write_bytes(data[:middle] + bytes(100) + data[middle + 100:])
    (tmp_path / "b.perfd.zst").write_bytes(data[:-1])
    assert count(tmp_path) == 10000


def test_a_snapshot_cut_anywhere_gives_its_whole_chunks_and_a_warning(tmp_path):
    path = write(tmp_path / "a.perfd.zst", *steady(0, 10, cores=0.02))
    data, counts = path.read_bytes(), []
    for size in range(len(data)):
        path.write_bytes(data[:size])
        result = report(path, "--format", "folded", check=False)
        assert "a.perfd.zst" in result.stderr, size
        counts.append(int(result.stdout.split()[-1]) if result.stdout else 0)
        assert result.returncode == 0 or not counts[-1]
    assert counts == sorted(counts) and set(counts) == {0, 10, 20}


def test_a_damaged_file_is_reported_and_the_rest_are_read(fleet):
    (fleet / "junk.perfd.zst").write_text("not a snapshot at all, whatever its name says")
    (fleet / "notes.txt").write_text("ignored")
    result = report(fleet, "--format", "folded")
    assert result.stdout == "app;main 3400\n"
    assert "junk.perfd.zst" in result.stderr and result.stderr.count("\n") == 1
    assert report(fleet / "junk.perfd.zst", check=False).returncode == 1


def test_joined_snapshots_are_all_read(tmp_path):
    first = write(tmp_path / "a", *steady(0, 10)).read_bytes()
    second = write(tmp_path / "b", *steady(60, 65)).read_bytes()
    joined = tmp_path / "in/joined.perfd.zst"
    joined.parent.mkdir()
    for data in (first + second, second + first, first[:-10] + second):
        joined.write_bytes(data)
        assert count(joined) == count(joined.parent) == 1500
        assert count(joined.parent, "--since", at(0), "--until", at(10)) == 1000


def test_zeroed_bytes_cost_only_what_depends_on_them_and_are_called_damage(tmp_path):
    path = write(tmp_path / "a.perfd.zst", *steady(0, 15),
                 chunk(15, 20, samples("other", busy(15, 20)), new_segment=True))
    data = path.read_bytes()
    header = data.index(b"\x5c\x2a\x4d\x18")
    rows = data.index(b"\x28\xb5\x2f\xfd", header)
    its_samples = data.index(b"\x28\xb5\x2f\xfd", rows + 1)
    for place, left in ((header, 1000), (header + 12, 1000), (rows - 8, 0), (rows + 20, 0),
                        (its_samples + 10, 1000)):
        path.write_bytes(data[:place] + bytes(16) + data[place + 16:])
        assert folded(path) == {"app;other": 500, **({"app;main": left} if left else {})}
        told = report(path, "--since", at(0), "--until", at(4))
        assert "damaged" in told.stdout and "not running" not in told.stdout + told.stderr


@pytest.mark.parametrize("unit, expected", [
    ("postgresql", 3), ("postgresql@", 3), ("postgresql@.service", 3), ("postgresql@15-main", 1),
    ("postgres*", 7), ("*@1[56]-main.service", 3), ("postgresql.service", 0), ("postgrest", 4)])
def test_units_are_selected_as_by_systemctl(tmp_path, unit, expected):
    units = {"postgresql@15-main": 1, "postgresql@16-main": 2, "postgrest": 4, "cron": 8}
    path = write(tmp_path / "a.perfd.zst", chunk(0, 10, *(
        samples("main", range(n), pid=n, unit=f"{name}.service") for name, n in units.items())))
    assert count(path, "--unit", unit) == expected
    assert expected or "postgresql@15-main.service" in report(path, "--unit", unit).stdout


def test_a_long_history_gives_the_same_on_one_cpu_and_on_all(tmp_path):
    seed = write(tmp_path / "seed", chunk(0, 100, *(
        samples(f"main;f{i % 50};g{i}", [i % 100], f"p{i % 3}", i % 90, unit=f"u{i % 7}.service")
        for i in range(4000))))
    history = tmp_path / "history"
    run(BUILD / "tools/stretch_history", seed, history, T0, 3000, 8)
    assert sum(path.stat().st_size for path in history.iterdir()) > 4 << 20
    shutil.copy(sorted(history.iterdir())[2], history / "copy.perfd.zst")
    one_cpu = {min(os.sched_getaffinity(0))}
    for flags in ([], ["--unit", "u3", "--focus", "f1", "--sort", "process,cpu", "--json"]):
        alone = report(history, *flags, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
        assert report(history, *flags).stdout == alone.stdout
    assert count(history) == 3000 * 8 * 99


def test_an_export_in_pieces_keeps_every_host_and_tells_of_every_loss(tmp_path):
    write(tmp_path / "in/a.perfd.zst",
          chunk(0, 100, samples("f", busy(0, 100, 26)), counters=[("lost_ring", "", 7)]),
          host="a", labels="role=web\n")
    write(tmp_path / "in/b.perfd.zst", *steady(100, 105), host="b")
    merged = tmp_path / "all.perfd.zst"
    warnings = report(tmp_path / "in", "-o", merged).stderr
    assert "7 samples were lost" in warnings and "gap" not in warnings
    assert count(merged, "--host", "b") == 500
    assert count(merged, "--label", "role=web") == 260000
    assert "2 hosts" in report(merged).stdout


def test_a_directory_with_no_snapshots_is_a_failure(tmp_path):
    result = report(tmp_path, check=False)
    assert result.returncode == 1 and "no snapshots" in result.stderr


def test_incidents_are_listed_but_not_counted_twice(tmp_path):
    write(tmp_path / "a.perfd.zst", *steady(0, 10))
    write(tmp_path / "incidents/b.perfd.zst", *steady(5, 10))
    assert (count(tmp_path), count(tmp_path / "incidents")) == (1000, 500)
    assert [(file["samples"], file["incident"])
            for file in report_json(tmp_path, verb="list")] == [(1000, False), (500, True)]


def test_a_snapshot_is_read_from_a_pipe(tmp_path):
    data = write(tmp_path / "a.perfd.zst", *steady(0, 5)).read_bytes()
    assert report("-", "-f", "folded", input=data, text=False).stdout == b"app;main 500\n"


def test_list_selects_by_window(with_gap):
    lines = report(with_gap, "--since", at(30), verb="list").stdout.splitlines()
    assert [line.split()[:4] for line in lines[1:]] == [["2025-12-25", "03:01:00", "10s", "1,000"]]


def test_verify_finds_a_changed_byte(with_gap, tmp_path):
    assert report(with_gap, verb="verify").stdout.count("PASS") == 2
    shutil.copytree(with_gap, tmp_path, dirs_exist_ok=True)
    data = bytearray((tmp_path / "b.perfd.zst").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "b.perfd.zst").write_bytes(data)
    result = report(tmp_path, "--json", verb="verify", check=False)
    assert result.returncode == 1
    assert [file["ok"] for file in json.loads(result.stdout)] == [True, False]
