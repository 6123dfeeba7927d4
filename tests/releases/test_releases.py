"""A program that was written against a release keeps working, and its snapshots open whole."""

import shutil
from pathlib import Path

import pytest

import interface
from compare import assert_kept, assert_output_kept
from harness import ROOT
from release import Release, converse, flags

RELEASES = [Release(path.parent) for path in sorted(Path(__file__).parent.glob("*/commands"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.path.name)


def interface_of(directory):
    return interface.parse((directory / "io.perfd.varlink").read_text())


@pytest.mark.parametrize("release, name", [
    pytest.param(release, name, id=f"{release.path.name}/{name}")
    for release in RELEASES for name in release.commands])
def test_a_command_still_prints_what_it_did(release, name, tool):
    if "perf script" in release.commands[name]:
        tool("perf")
    assert_output_kept(name, (release.path / "outputs" / name).read_bytes(), release.run(name))


@each_release
def test_every_verb_and_flag_is_still_there(release):
    assert_kept(release.read_json("flags.json"), flags(), "flags")


@each_release
def test_push_sends_the_same_and_obeys_the_old_cursor(release, tmp_path):
    assert_kept(release.read_json("pushed.json"), release.push(tmp_path / "new"), "pushed")
    assert release.push(shutil.copy(release.path / "cursor", tmp_path)) == []


@each_release
def test_the_interface_has_only_grown(release):
    old, new = interface_of(release.path), interface_of(ROOT / "common/protocol")
    assert_kept(old, new, "io.perfd")
    assert {each for each in interface.required_of_callers(new) if each[0] in old} == (
        interface.required_of_callers(old))


def settled(reply):
    """The part of a call's last reply that depends neither on the moment nor on the machine."""
    parameters = reply["parameters"]
    status = parameters if "sampling" in parameters else {"counters": {}, "triggers": []}
    return {"error": reply.get("error"),
            "counters": dict.fromkeys(status["counters"]),
            "triggers": [[each["name"], each["when"], each.get("refused")]
                         for each in status["triggers"]],
            "labels": status.get("origin", {}).get("labels"),
            **{key: parameters.get(key) for key in ("ended", "saved", "product", "parameter")}}


@each_release
def test_perfd_takes_the_old_config_and_answers_the_old_calls(release, start_perfd, spinner):
    perfd = start_perfd(config=(release.path / "perfd.conf").read_text())
    perfd.cgroup.start(spinner)
    described, recorded = interface_of(release.path), release.read_json("calls.json")
    for old, new in zip(recorded, converse(perfd, [each["call"] for each in recorded])):
        method = old["call"]["method"]
        assert_kept(settled(old["replies"][-1]), settled(new["replies"][-1]), method)
        for reply in new["replies"]:
            prefix, _, kind = reply.get("error", f"{method}->").rpartition(".")
            if prefix == "io.perfd":
                interface.assert_fits(reply["parameters"], kind, described, method)


@pytest.mark.parametrize("name, old, new, is_kept", [
    ("a.json", '{"a": [{"b": 1}]}', '{"c": 2, "a": [{"d": 3, "b": 1}]}', True),
    ("a.json", '{"a": [{"b": 1}]}', '{"a": [{"c": 1}]}', False),
    ("a.json", '{"a": [1]}', '{"a": [1, 2]}', False),
    ("a.json", '{"a": 1}', '{"a": 2}', False),
    ("a.json", '{"a": 1}', '{"a": true}', False),
    ("a.json", '{"by": "perfd@0.1.0"}', '{"by": "perfd@2.0"}', True),
    ("a.txt", "a 1\nb 2\n", "title\n  a  x 1\n  b  y 2\n", True),
    ("a.txt", "a 1\nb 2\n", "a 1\nb 3\n", False),
    ("a.txt", "a 1\nb 2\n", "b 2\na 1\n", False),
    ("a.folded", "a;b 1\n", "a;b 1\na;c 1\n", False),
    ("a.prom", "up 1\n", "new 2\nup 1\n", True),
    ("a.prom", "up 1\n", "up 0\n", False)])
def test_additions_pass_and_changes_fail(name, old, new, is_kept):
    if is_kept:
        assert_output_kept(name, old.encode(), new.encode())
    else:
        with pytest.raises(AssertionError):
            assert_output_kept(name, old.encode(), new.encode())
