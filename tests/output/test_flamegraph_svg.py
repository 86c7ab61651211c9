"""The flame graph as a picture."""

import io
import pickle
from xml.etree import ElementTree

import pytest

from pydwfl.output.flamegraph_svg import write_svg
from pydwfl.output.functions import Base

from support import ROOT, pydwfl
from support.profiles import APP, SIMPLE, profile_of
from support.recordings import DEMO


def picture(entries, base=None, title="perf.data"):
    out = io.BytesIO()
    write_svg(profile_of(*entries), out, title, base and Base("old.data", profile_of(*base)))
    return ElementTree.fromstring(out.getvalue())


def boxes(svg):
    """Each box's name, row, start and width in percent, and colour."""
    found = [
        (g.find("{*}title").text.rpartition(" (")[0], g.find("{*}rect").attrib) for g in svg.findall("{*}g")
    ]
    left, whole = (float(found[0][1][key]) for key in ("x", "width"))
    rows = sorted({int(rect["y"]) for _, rect in found}, reverse=True)
    return [
        (
            name,
            rows.index(int(rect["y"])),
            round(100 * (float(rect["x"]) - left) / whole),
            round(100 * float(rect["width"]) / whole),
            bytes.fromhex(rect["fill"][1:]),
        )
        for name, rect in found
    ]


def test_boxes_stand_on_their_callers_as_wide_as_their_period():
    others = [(APP._replace(end="truncated"), ["copy"], 1, 1000), (APP._replace(event="other"), ["x"], 1, 9)]
    assert {box[:4] for box in boxes(picture([*SIMPLE, *others]))} == {
        ("all", 0, 0, 100),
        ("main", 1, 0, 50),
        ("parse", 2, 0, 30),
        ("copy", 3, 0, 20),
        ("render", 2, 30, 20),
        ("copy", 3, 30, 15),
        ("render", 3, 45, 5),
        ("[truncated]", 1, 50, 50),
        ("copy", 2, 50, 50),
    }


def test_against_a_base_boxes_are_coloured_by_their_change():
    now, base = (
        [(APP, [n], 1, p) for n, p in zip("abc", periods, strict=True)] for periods in ((5, 3, 1), (1, 3, 5))
    )
    grew, same, shrank = (colour for name, *_, colour in sorted(boxes(picture(now, base))) if name != "all")
    assert grew[0] > grew[2] + 80 and shrank[2] > shrank[0] + 80 and same[0] == same[2]


def test_recorded_text_stays_text():
    svg = picture([(APP._replace(event="<a>"), ["</title><script>&\0\udcff"], 1, 1)], title="<script>\uffff")
    assert boxes(svg)[1][0] == r"</title><script>&\x00\xff"
    assert {part.tag.partition("}")[2] for part in svg.iter()} == {"svg", "g", "title", "rect", "text"}


def test_a_profile_pickled_by_the_first_release_is_drawn():
    out = io.BytesIO()
    write_svg(pickle.loads((ROOT / "tests/released/stored/profile.pickle").read_bytes()), out, "old")
    assert "main" in [box[0] for box in boxes(ElementTree.fromstring(out.getvalue()))]


def test_an_empty_profile_and_a_deep_one():
    assert len(picture([]).findall("{*}g")) == 1
    assert len(picture([(APP, ["again"] * 3000, 1, 0)]).findall("{*}g")) == 3001


@pytest.mark.parametrize(("trunk", "rows"), [(3, 36), (50, 51)])
def test_a_thin_spire_does_not_push_the_graph_out_of_view(trunk, rows):
    svg = picture([(APP, ["wide"] * trunk, 1, 99), (APP, ["thin"] * 200, 1, 1)])
    assert 1 + max(row for _, row, *_ in boxes(svg)) == rows
    assert f"cut at {rows} of 201 rows" in "".join(svg.itertext())


@pytest.mark.parametrize("flags", [(), ("--format", "flamegraph", "--base", DEMO.perf_data)])
def test_the_suffix_chooses_it(tmp_path, flags):
    pydwfl("unwind", *DEMO.arguments, *flags, "-o", tmp_path / "flame.svg")
    assert ("main", 2, 0, 100) in [box[:4] for box in boxes(ElementTree.parse(tmp_path / "flame.svg"))]
