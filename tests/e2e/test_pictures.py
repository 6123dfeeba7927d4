"""The SVG flame graph, in real Chromium and with no network, and the titles of all pictures."""

import re
from xml.etree import ElementTree

import pytest

import scenes
from history import report


def svg_frames(path):
    """{title: attributes of its rectangle}"""
    groups = ElementTree.parse(path).iterfind("{*}g")
    return {group.findtext("{*}title"): group.find("{*}rect").attrib for group in groups}


def test_svg_is_a_flame_graph_whose_labels_fit(show, tmp_path):
    page = show(scenes.incident, name="x.svg")
    frames = svg_frames(tmp_path / "x.svg")
    assert float(frames["vfs_write (600 samples, 6s, 15.00%)"]["width"]) == 0.15 * 1180 - 0.5
    assert frames["[truncated] (300 samples, 3s, 7.50%)"]["fill"] == "url(#mark)"
    assert any("7 samples were lost" in text for text in page.texts("text"))
    assert page.evaluate("""[...document.querySelectorAll('g text')].every((text) =>
        text.getBBox().width < text.previousSibling.getBBox().width)""")


def test_svg_names_stay_text(show):
    page = show(scenes.hostile, name="x.svg")
    names = {title.rsplit(" (", 1)[0] for title in page.texts("title")}
    assert names == {"all", *scenes.HOSTILE} and not page.texts("script, img, parsererror")


def test_svg_of_a_diff_is_colored_by_change(tmp_path):
    report(*scenes.regression(tmp_path), "-o", tmp_path / "x.svg", verb="diff")
    fills = {title: re.findall(r"\d+", rect["fill"])[:2]
             for title, rect in svg_frames(tmp_path / "x.svg").items()}
    assert fills["slow (0.100 to 0.900 cores)"] == ["6", "85"]
    assert fills["gone (0.400 to 0.000 cores)"] == ["212", "85"]
    assert fills["steady (1.000 to 1.020 cores, within noise)"][1] == "0"


@pytest.mark.parametrize("name", ["x.html", "x.svg", "x.speedscope.json", "x.firefox.json",
                                  "x.txt", "x.json"])
@pytest.mark.parametrize("unit", ["api.service", "api.service.that.matches.nothing"])
def test_an_anonymized_title_has_no_names(tmp_path, name, unit):
    source = scenes.incident(tmp_path / "in.perfd.zst")
    report(source, "--anonymize", "--unit", unit, "-o", tmp_path / name)
    assert not re.search(r"api\.service|\balpha\b", (tmp_path / name).read_text())
