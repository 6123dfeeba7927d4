"""The sums that perfd keeps of each hour: they change no figure, whatever state they are in."""

import os
import random
import shutil
import time

import pytest

from harness import BUILD, Cgroup, Perfd, run, wait_for
from history import T0, at, busy, chunk, frame, ns, report, report_json, samples, write
from scenes import resident, waits

HOUR, FILE, CHUNK = 3600, 1200, 300
HOURS = 4
DAYS = ["--since", at(-2 * 24 * HOUR), "--until", at(HOURS * HOUR)]
SLOW, LOCKED, RESTART, LEAK = range(4800, 5400), range(7200, 7800), 11100, 9000
PATHS = 30


def python(name):
    return {"name": name, "kind": "interpreted", "object": "[python]", "file": "app.py", "line": 3}


def contents(rng, since):
    def cpu(stack, cores, process="api", pid=100, delay=0):
        times = [time + delay for time in busy(since, since + CHUNK, cores / 20)]
        return samples(stack, times, process, pid, period=200_000_000, unit=f"{process}.service")

    def rare(stack, process="api", pid=100, **members):
        return samples(stack, [since + rng.randrange(CHUNK)], process, pid,
                       period=rng.randrange(5_000_000, 15_000_000), unit=f"{process}.service",
                       **members)

    is_slow = since in SLOW
    yield cpu("main;serve;parse", 0.28)
    yield cpu("main;serve;render;write_[k]", 0.4 if is_slow else 0.7)
    yield cpu("main;serve;check_address;match", 0.02)
    # Each path is too light to be kept.
    for path in range(PATHS * is_slow):
        yield cpu(f"main;serve;route{path};check_address;{('match', 'split')[path % 2]}", 0.01,
                  delay=20 * path / PATHS)
    yield cpu([frame("main"), python("scan"), frame("memcpy")], 0.15 if since < RESTART else 0.45,
              "db", 200 if since < RESTART else 201)
    for _ in range(40):
        middle = ";".join(f"f{rng.randrange(9)}" for _ in range(4))
        yield rare(f"main;serve;parse;{middle}", end=rng.choice(["complete", "copy-ended"]))
        yield rare([frame("main"), python("scan"), python(f"p{rng.randrange(4)}"), frame("eval"),
                    frame("memcpy")], "cc", 1000 + rng.randrange(500))
    # Names that do not compress make the hour large enough to get sums.
    for _ in range(6):
        yield rare(f"main;serve;parse;x{rng.randbytes(2000).hex()};y{rng.randbytes(2000).hex()}")
    yield waits("main;flush;fsync;[disk]", since, since + CHUNK, "log", 300)
    yield waits("main;spare;poll;[idle poll]", since, since + CHUNK, "log", 300, threads=3)
    if since in LOCKED:
        yield waits("main;take_lock;futex;[lock]", since, since + CHUNK, "log", 300, threads=4)
    yield resident(since, "cache", 400, 100 if since < LEAK else 900)


def write_file(directory, since, length=FILE):
    rng = random.Random(since)
    name = time.strftime("%Y%m%dT%H%M%S.000Z-0.perfd.zst", time.gmtime(ns(since) // 10**9))
    counters = [("lost_ring", "", 3), ("steal_ns", "", 6 * 10**9)]
    return write(directory / name, *(chunk(start, start + CHUNK, *contents(rng, start),
                                           counters=counters * (start % 1500 == 0))
                                     for start in range(since, since + length, CHUNK)))


def sums_in(directory):
    return sorted(directory.glob("sums/2*"))


def make_sums(perfd, count):
    wait_for(lambda: perfd.ctl("vacuum") and len(sums_in(perfd.state)) == count, "the sums")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain") / "history"
    for since in range(0, HOURS * HOUR, FILE):
        write_file(directory, since)
    return directory


@pytest.fixture(scope="module")
def made(plain, tmp_path_factory):
    with Cgroup() as cgroup:
        perfd = Perfd(cgroup)
        shutil.copytree(plain, perfd.state)
        with perfd:
            make_sums(perfd, HOURS)
            return shutil.copytree(perfd.state / "sums", tmp_path_factory.mktemp("made") / "sums")


@pytest.fixture
def summed(plain, made, tmp_path):
    directory = shutil.copytree(plain, tmp_path / "history")
    shutil.copytree(made, directory / "sums")
    return directory


def answers(directory, *flags):
    results = [report(".", *flags, "--rows", "12", cwd=directory),
               report(".", *DAYS, *flags, "--json", verb="changes", cwd=directory)]
    return [(result.stdout, result.stderr) for result in results]


def spoil(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


@pytest.mark.parametrize("flags", [
    [], ["--comm", "db"], ["--pid", "201"], ["--ignore", "^parse$"], ["--user"], ["--no-native"]])
def test_sums_change_no_figure(plain, summed, flags):
    assert answers(summed, *flags) == answers(plain, *flags)


@pytest.mark.parametrize("since, until", [(777.7, 12345.6), (HOUR, 3 * HOUR), (-40000, 7300)])
def test_a_window_may_cut_an_hour(plain, summed, since, until):
    window = ["--since", at(since), "--until", at(until)]
    assert report(summed, *window).stdout == report(plain, *window).stdout
    for window in (["--since", at(since), "--until", at(48 * HOUR)],
                   ["--since", at(-48 * HOUR), "--until", at(until)]):
        assert (report(".", *window, verb="changes", cwd=summed).stdout
                == report(".", *window, verb="changes", cwd=plain).stdout)


def test_sums_take_the_place_of_their_snapshots(plain, summed):
    for path in summed.glob("*.zst"):
        spoil(path, path.stat().st_size // 2)
    assert answers(summed) == answers(plain)
    assert "damaged" in report(summed, "--json").stderr


def test_a_long_window_has_the_findings_of_a_short_one(summed):
    def minutes(change):
        if change["unit"] == "bytes":
            return []
        return [round((change[key] - ns(0)) / 60e9) for key in ("since_ns", "until_ns")]

    def findings(*window):
        return [(each["process"], each["function"], each["restarted"],
                 round(each["before"], 2), round(each["after"], 2), *minutes(each))
                for each in report_json(summed, *window, verb="changes")["changes"]]
    assert sorted(findings(*DAYS)) == sorted(findings()) == [
        ("api", "check_address", False, 0.02, 0.32, 80, 90),
        ("cache", "", False, 100 << 20, 900 << 20),
        ("db", "scan", True, 0.15, 0.45, 185, 240),
        ("log", "take_lock", False, 0, 4, 120, 130)]


def test_damaged_sums_are_not_used(plain, summed):
    expected = answers(plain)
    first, second, third, fourth = sums_in(summed)
    # The list of snapshots, the places of the parts, and each part.
    for offsets in ((3, 33, 1208), (1216, 1230, -3), (50_000, -200, 90)):
        for path, offset in zip((first, second, third), offsets):
            spoil(path, offset)
        assert answers(summed) == expected
        for path, offset in zip((first, second, third), offsets):
            spoil(path, offset)
    first.write_bytes(b"")
    os.truncate(second, second.stat().st_size // 2)
    third.write_bytes(third.read_bytes()[:1200] + fourth.read_bytes()[1200:])
    fourth.unlink()
    os.mkfifo(fourth)
    assert answers(summed) == expected


def test_a_busy_process_keeps_its_pid_after_a_fork_storm(tmp_path):
    seed = write(tmp_path / "seed", chunk(0, 1, *(
        samples("main", [i / 1000], "true", 10 + i) for i in range(800))))
    run(BUILD / "tools/stretch_history", seed, tmp_path / "in", T0, 200, 8)
    write(tmp_path / "in/late.perfd.zst", chunk(200, 400, samples("main", busy(200, 400), pid=7)))
    rows = report(tmp_path / "in").stdout.split("Busiest processes\n")[1].splitlines()[1:3]
    assert [row.split()[2:4] for row in rows] == [["many", "true"], ["7", "app"]]


def test_stale_sums_are_not_used(summed):
    files = sorted(summed.glob("*.zst"))
    files[1].unlink()
    write_file(summed, 4 * FILE, FILE // 2)
    os.truncate(files[8], files[8].stat().st_size // 2)
    shutil.copy(files[10], summed / "copy.perfd.zst")
    with_sums = answers(summed)
    shutil.rmtree(summed / "sums")
    assert with_sums == answers(summed)


def test_perfd_deletes_sums_with_their_hour_and_makes_lost_ones_again(summed, cgroup):
    perfd = Perfd(cgroup)
    shutil.copytree(summed, perfd.state)
    expired, lost, *kept = sums_in(perfd.state)
    for path in perfd.state.glob(f"{expired.stem}*.zst"):
        os.utime(path, (0, 0))
    lost.rename(lost.with_suffix(".sums0"))
    with perfd:
        wait_for(lambda: perfd.ctl("vacuum") and sums_in(perfd.state) == [lost, *kept], "the sums")
