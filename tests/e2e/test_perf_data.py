"""dump, pack and import, on public files and on files made by hand."""

import csv
import hashlib
import json
import os
import re
import struct
from collections import Counter

import pytest

import perf_data as pd
from harness import SHARED, parse_folded, perfctl

TABLE = SHARED / "perfdata/expected.tsv"
PUBLIC = list(csv.DictReader(TABLE.open(), delimiter="\t")) if TABLE.exists() else [None]
public_files = pytest.mark.parametrize("row", PUBLIC, ids=lambda row: row and row["file"])

LIBRARY = 0x7F1234560000
SMALL = [pd.comm(7, b"secret-name"), pd.mmap(7, LIBRARY, 0x10000, b"/opt/acme/libsecret.so"),
         *(pd.sample(7, 1000 + i, LIBRARY + 0x100) for i in range(10))]


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)


@pytest.fixture
def write(tmp_path):
    def save(data):
        (tmp_path / "in.data").write_bytes(data if isinstance(data, bytes) else pd.make_file(data))
        return tmp_path / "in.data"
    return save


def folded(path, *args):
    return parse_folded(perfctl("report", path, "--format", "folded", *args).stdout)


@public_files
def test_public_files_import_with_their_totals(row, shared, tmp_path):
    perfctl("import", shared("perfdata") / row["file"], "-o", tmp_path / "out.perfd.zst")
    found = pd.totals(tmp_path / "out.perfd.zst").values()
    assert sum(samples for samples, _ in found) == int(row["samples"])
    assert sum(weight for _, weight in found) == int(row["period_sum"])


def test_pack_names_the_line_of_an_item_in_an_array(tmp_path):
    def pack(text):
        return perfctl("pack", "-", "-o", tmp_path / "out.data", input=text, check=False)

    start = '[\n{"type": "HEADER", "mode": "pipe"},\n{"type": "FINISHED_ROUND", "misc": 0}'
    assert "line 4: field \"type\"" in pack(start + ',\n{"type": "NONE"}\n]\n').stderr
    assert "line 4: not JSON" in pack(start + ",\n]").stderr
    assert "line 4: not JSON: a comma" in pack(start + "\n{}]").stderr
    assert "ends within an array" in pack(start).stderr
    assert not (tmp_path / "out.data").exists()
    assert pack(start + "\n]\n").returncode == 0
    assert [r.type for r in pd.parse((tmp_path / "out.data").read_bytes()).records] == [68]


def test_import_writes_the_format_of_the_extension(shared, tmp_path):
    path = shared("perfdata") / "quipper/singleprocess-3.8.data"
    for name, start in (("a.pb.gz", b"\x1f\x8b"), ("a.folded", b"echo;"), ("a.json", b"{")):
        perfctl("import", path, "-o", tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    perfctl("import", path, "-o", tmp_path / "plain")
    assert pd.totals(tmp_path / "plain") == {"cycles": (13, 1010740)}


@public_files
def test_public_files_survive_the_round_trip_byte_for_byte(row, shared, tmp_path):
    path = shared("perfdata") / row["file"]
    before = pd.parse(path.read_bytes())
    after = pd.parse(pd.pack(pd.dump(path), tmp_path / "out.data").read_bytes())
    counts = sorted(Counter(record.type for record in after.records).items())
    assert " ".join(f"{kind}:{count}" for kind, count in counts) == row["records_by_type"]
    assert [r.data for r in after.records] == [r.data for r in before.records]
    assert after.attrs == before.attrs
    # The index of AUXTRACE records follows them to their new offsets.
    if index := after.sections.pop(18, None):
        listed = [offset for offset, _ in struct.iter_unpack("<QQ", index[8:])]
        assert listed == [record.offset for record in after.records if record.type == 71]
        del before.sections[18]
    assert after.sections == before.sections


@public_files
def test_anonymized_public_files_keep_their_totals_and_lose_their_names(row, shared, tmp_path):
    path = shared("perfdata") / row["file"]
    original = pd.dump(path)
    names = {item[key] for item in original for key in ("comm", "filename", "hostname")
             if len(item.get(key, "")) >= 7 and not re.match(r"\[|//anon", item[key])}
    clean = pd.pack(pd.dump(path, "--anonymize"), tmp_path / "clean.data")
    data = clean.read_bytes()
    assert [name for name in names if name.encode() in data] == []
    assert sum(n for n, _ in pd.totals(clean).values()) == int(row["samples"])


def test_names_come_from_a_simpleperf_file_itself(shared):
    leaves = Counter()
    for stack in folded(shared("perfdata/simpleperf/symbols.data")):
        leaves[stack.frames[-1]] += stack.count
    assert (leaves["main"], leaves["func2"]) == (572, 360)
    text = perfctl("report", shared("perfdata/simpleperf/trace_offcpu_v2.data"), "--format",
                   "folded", "--event", "sched:sched_switch").stdout
    assert "android.app.ActivityThread.main" in text and "android::Looper::pollOnce" in text
    assert "do_mem_abort_[k]" in perfctl(
        "report", shared("perfdata/simpleperf/callchain_record.data"), "-f", "folded").stdout


def test_an_event_without_samples_is_kept(shared):
    report = perfctl("report", shared("perfdata/quipper/hw_and_sw-3.4.data"), "--json").stdout
    assert [(e["name"], e["samples"]) for e in json.loads(report)["events"]] == [
        ("cycles", 207), ("branch-misses", 0), ("cpu-clock", 4734)]


def test_markers_nulls_and_a_repeated_first_address_are_no_frames(write):
    leaf, middle, root = LIBRARY + 0x100, LIBRARY + 0x201, LIBRARY + 0x301
    chains = [[pd.CONTEXT_USER, leaf, middle, root], [pd.CONTEXT_USER, leaf, leaf, middle, root],
              [pd.CONTEXT_USER, leaf, 0, middle, root, 0], [leaf, middle, root]]
    [stack] = folded(write(SMALL[:2] + [pd.sample(7, 9, leaf, chain) for chain in chains]))
    assert stack.frames == [f"libsecret.so+{offset:#x}" for offset in (0x300, 0x200, 0x100)]
    assert stack.count == 4


@pytest.mark.parametrize("between", [b"", pd.record(pd.ROUND, 0, b"")])
def test_records_are_taken_in_time_order(write, between):
    stacks = folded(write([
        pd.comm(7, b"first", 1), pd.sample(7, 20, LIBRARY), pd.sample(7, 40, LIBRARY), between,
        pd.mmap(7, LIBRARY, 4096, b"/old.so", 10), pd.mmap(7, LIBRARY, 4096, b"/new.so", 30),
        pd.comm(7, b"second", 30), between]))
    assert {(s.comm, *s.frames) for s in stacks} == {("first", "old.so+0x0"),
                                                     ("second", "new.so+0x0")}


@pytest.mark.parametrize("told, summed, lost", [(5, 0, 5), (5, 5, 5), (5, 12, 12), (0, 7, 7)])
def test_perfs_final_sum_of_losses_counts_what_no_record_told(write, told, summed, lost):
    def final_sum(count, misc=0):
        return pd.record(pd.LOST_SAMPLES, misc, struct.pack("<QIIQ", count, 0, 0, 0))

    path = write([pd.sample(7, 10, 0x1000),
                  pd.record(pd.LOST, 0, struct.pack("<QQIIQ", 1, told, 7, 7, 20)),
                  final_sum(summed), final_sum(100, misc=pd.FILTERED)])
    assert json.loads(perfctl("report", path, "--json").stdout)["lost"] == lost


def test_odd_names_large_numbers_and_unknown_records_survive(write, tmp_path):
    name = b'\xff\xfe"\\x41\n\x1b[0m\xc3\xa9'
    records = [pd.comm(7, name), pd.sample(7, 2**64 - 2, 2**63 + 1, period=2**53 + 1),
               pd.record(55, 3, b"whatever"), pd.record(999, 3, b"12345678" * 3)]
    objects = pd.dump(write(records))
    assert int(objects[3]["period"]) == 2**53 + 1
    packed = pd.parse(pd.pack(objects, tmp_path / "out.data").read_bytes())
    assert [record.data for record in packed.records] == records
    assert "\x1b" not in perfctl("dump", write(records)).stdout


def test_editing_a_field_changes_the_packed_file(write, tmp_path):
    objects = pd.dump(write(SMALL[:3]))
    objects[2]["comm"] = "a-much-longer-name-than-before"
    objects[4].update(period=5, callchain=[hex(pd.CONTEXT_USER), LIBRARY])
    packed = pd.parse(pd.pack(objects, tmp_path / "out.data").read_bytes())
    assert [record.data for record in packed.records] == [
        pd.comm(7, b"a-much-longer-name-than-before"), SMALL[1],
        pd.sample(7, 1000, LIBRARY + 0x100, [pd.CONTEXT_USER, LIBRARY], 5)]


def test_pipes_work_in_both_directions(write):
    data = pd.make_file(SMALL)
    lines = perfctl("dump", "-", "--json", input=data, text=False).stdout
    packed = perfctl("pack", "-", input=lines, text=False).stdout
    snapshot = perfctl("import", "-", "-o", "-", input=packed, text=False).stdout
    assert pd.totals(write(snapshot)) == {"cpu-clock": (10, 10000)}


@pytest.mark.parametrize("restyle", [
    lambda objects: "\ufeff" + "".join(json.dumps(item) + "\r\n" for item in objects),
    lambda objects: "\n\n".join(json.dumps(item, indent=2, sort_keys=True) for item in objects),
    lambda objects: json.dumps(objects).replace('"period": 1000', '"period": 1000.0'),
    lambda objects: json.dumps([{**item, "type": item["type"].lower()} for item in objects]),
])
def test_pack_takes_json_as_other_tools_write_it(write, restyle):
    objects = pd.dump(write(SMALL))
    packed = perfctl("pack", "-", input=restyle(objects).encode(), text=False).stdout
    assert [record.data for record in pd.parse(packed).records] == SMALL


@pytest.mark.parametrize("old, new, field", [
    ('"period":1000', '"period":"soon"', "period"),
    ('"period":1000', '"period":-1', "period"),
    ('"period":1000', '"period":18446744073709551616', "period"),
    ('"period":1000', '"period":1.5', "period"),
    ('"period":1000', '"period":1000,"colour":1', "colour"),
    ('"period":1000', '"period":10 00', "period"),
    ('"period":1000,', "", "period"),
    ('"pid":7', '"pid":4294967296', "pid"),
    ('"callchain":[]', '"callchain":[null]', "callchain"),
    ('"SAMPLE"', '"SIMPLE"', "type"),
])
def test_bad_json_names_its_line_and_field_and_leaves_no_file(write, tmp_path, old, new, field):
    lines = perfctl("dump", write(SMALL), "--json").stdout.splitlines(keepends=True)
    assert old in lines[6]
    lines[6] = lines[6].replace(old, new)
    result = perfctl("pack", "-", "-o", tmp_path / "out.data", input="".join(lines), check=False)
    assert result.returncode == 1
    assert "line 7" in result.stderr and f'"{field}"' in result.stderr
    assert os.listdir(tmp_path) == ["in.data"]


def test_a_cut_file_gives_its_whole_records_and_a_warning(write):
    data = pd.make_file(SMALL)
    for missing in (1, len(SMALL[-1]), len(SMALL[-1]) + 44):
        path, kept = write(data[:-missing]), 10 - -(-missing // len(SMALL[-1]))
        assert pd.totals(path) == {"cpu-clock": (kept, kept * 1000)}
        for verb in ("dump", "report"):
            assert "cut short" in perfctl(verb, path).stderr


def patched(offset, layout, value):
    data = bytearray(pd.make_file(SMALL))
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


THIRD = 184 + len(SMALL[0]) + len(SMALL[1])


@pytest.mark.parametrize("data, message", [
    (patched(THIRD + 6, "<H", 0), f"offset {THIRD}"),
    (patched(THIRD + 6, "<H", 60000), f"offset {THIRD}"),
    (patched(THIRD + 40, "<Q", 2**61), f'offset {THIRD}: field "callchain"'),
    (patched(16, "<Q", 0), "offset 16"),
    (patched(24, "<Q", 2**40), "offset 24"),
    (patched(40, "<Q", 2**40), "offset 40"),
    (patched(176, "<Q", 2**63), "offset 168"),
    (b"2ELIFREP" + struct.pack(">Q", 104) + bytes(200), "big-endian"),
    (b"#!/bin/sh\n" * 20, "not a perf.data file"),
    (b"", "empty"),
], ids=range(10))
def test_damage_is_refused_with_its_position(write, tmp_path, data, message):
    for verb in ("dump", "import"):
        result = perfctl(verb, write(data), "-o", tmp_path / "out", check=False)
        assert result.returncode == 1 and message in result.stderr
        assert not (tmp_path / "out").exists()


def test_md5_gives_quippers_hashes_and_a_key_others(write, tmp_path):
    path, key = write([pd.comm(7, b"perf")]), tmp_path / "key"
    assert int(pd.dump(path, "--anonymize=md5")[2]["comm"], 16) == 4182440778745474060
    key.write_text("sixteen or more bytes\n")
    hashes = [pd.dump(path, flag)[2]["comm"]
              for flag in ("--anonymize", "--anonymize", *[f"--anonymize=key:{key}"] * 2)]
    assert len(set(hashes)) == 3 and hashes[2] == hashes[3]
    assert hashlib.md5(b"perf").hexdigest()[:16] not in hashes
    assert perfctl("dump", path, "--anonymize=rot13", check=False).returncode == 2


def test_the_name_of_a_probe_is_hashed(write, tmp_path):
    objects = pd.dump(write(SMALL))
    objects[1]["attr"]["type"] = 2
    objects.append({"type": "SECTION", "section": "EVENT_TYPES",
                    "types": [{"config": 0, "name": "probe_secret:charge"}]})
    path = pd.pack(objects, tmp_path / "probe.data")
    assert list(pd.totals(path)) == ["probe_secret:charge"]
    for verb in ("dump", "report"):
        assert "secret" not in perfctl(verb, path, "--json", "--anonymize").stdout


def test_anonymized_addresses_move_and_keep_their_offsets(write):
    *_, mapping, sample = pd.dump(write(SMALL[:3]), "--anonymize")
    assert int(mapping["start"], 16) != LIBRARY
    assert int(sample["ip"], 16) - int(mapping["start"], 16) == 0x100
