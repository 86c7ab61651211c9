"""The flame graph itself: its boxes, zoom, search and inverted view."""

import itertools
import math
import re

from pydwfl.model import InlinedCall

from support.browser import write_page
from support.profiles import APP, SIMPLE, function

TRUNK = [f"level{depth}" for depth in range(1023)]


def test_boxes_are_as_wide_as_their_period(show):
    graph = show(*SIMPLE)
    assert graph.text("totals") == "10 samples · 1,000 cycles"
    assert graph.column(0.39) == ["main", "parse", "copy"]
    assert graph.column(0.59) == ["main", "parse"]
    assert graph.column(0.61) == ["main", "render", "copy"]
    assert graph.column(0.91) == ["main", "render", "render"]
    parse = graph.tooltip(2, 0.1)
    assert parse["Total"] == "60.0% · 2 samples · 600 cycles"
    assert parse["Self"] == "20.0% · 1 sample · 200 cycles"


def test_without_periods_samples_are_the_weight(show):
    graph = show((APP, ["few"], 1, 0), (APP, ["many"], 3, 0))
    assert graph.tooltip(1, 0.7)["Total"] == "75.0% · 3 samples"


def test_zoom_back_and_reset(show):
    graph = show(*SIMPLE)
    graph.click(2, 0.8)
    assert graph.column(0.05) == ["main", "render", "copy"]
    assert graph.tooltip(3, 0.05)["Of zoom"] == "75.0%"
    graph.click(3, 0.9)
    assert graph.column(0.05) == ["main", "render", "render"]
    graph.back()
    assert graph.column(0.05) == ["main", "render", "copy"]
    graph.page.click("#reset")
    assert graph.column(0.05) == ["main", "parse", "copy"]


def test_the_keyboard_does_it_all(show):
    graph = show(*SIMPLE)
    graph.press("ArrowUp", "ArrowUp", "ArrowRight")
    assert graph.text("status") == "40.0% · 8 samples · 400 cycles · render"
    graph.press("Enter", "ArrowUp", "ArrowRight", "Enter")
    assert graph.column(0.05) == ["main", "render", "render"]
    graph.travel(lambda: graph.press("Backspace"))
    assert graph.column(0.05) == ["main", "render", "copy"]
    graph.press("Escape")
    assert graph.column(0.05) == ["main", "parse", "copy"]
    graph.press("/", *"main", "Escape", "i", "ArrowDown")
    assert graph.text("matched") == "100.0% matched"
    assert graph.text("status").endswith("700 cycles · copy")


def test_search_counts_each_stack_once(show):
    graph = show(*SIMPLE)
    assert graph.search("RENDER") == "40.0% matched"
    assert graph.colour(2, 0.8) == graph.colour(3, 0.98) != graph.colour(2, 0.3)
    assert graph.search("/^(copy|parse)$/") == "90.0% matched"
    assert graph.search("c.py(") == "No match"
    assert graph.search("/(/") == "Bad expression"
    assert graph.search("/RENDER/") == "No match"
    assert graph.search("/RENDER/i") == graph.search("render ") == "40.0% matched"


def test_inverted_view_starts_from_the_sampled_functions(show):
    graph = show(*SIMPLE)
    graph.page.click("#invert")
    render = graph.tooltip(1, 0.95)
    assert (render["Self"], render["Total"]) == (
        "10.0% · 3 samples · 100 cycles",
        "40.0% · 8 samples · 400 cycles",
    )
    caller = graph.tooltip(2, 0.1)
    assert (caller["Self"], caller["Sampled in"]) == ("40.0% · 1 sample · 400 cycles", "copy")
    assert "Total" not in caller
    assert graph.column(0.39) == ["copy", "parse", "main"]
    assert graph.column(0.41) == ["copy", "render", "main"]
    assert graph.column(0.89) == ["parse", "main"]
    assert graph.column(0.91) == ["render", "render", "main"]


def test_incomplete_stacks_stand_on_their_reason(show):
    graph = show(
        (APP._replace(end="truncated"), ["main", "deep"], 4, 4),
        (APP._replace(end="a-later-reason"), [], 1, 1),
        (APP, ["main"], 2, 2),
        (APP._replace(end="recorded"), ["main"], 1, 1),
        (APP._replace(end="no-user-stack"), [], 2, 2),
    )
    assert graph.column(0.29) == ["main"]
    assert graph.column(0.45) == ["[no frames]"]
    assert graph.column(0.55) == ["[truncated]", "main", "deep"]
    assert graph.column(0.95) == ["[a-later-reason]"]
    assert "deeper than its recorded copy" in graph.tooltip(1, 0.55)["kind"]
    assert "deeper than its recorded copy" in graph.text("reasons")
    graph.page.click("#invert")
    assert graph.column(0.2) == ["deep", "main", "[truncated]"]
    graph.page.get_by_role("button", name="[truncated] 40.0%").click()
    assert graph.column(0.01) == ["[truncated]", "main", "deep"]


def test_tooltips_name_the_module_and_the_heaviest_lines(show):
    helper = InlinedCall("helper", None, "util.h", 7)
    graph = show(
        (APP, [function("run", file="app.c", line=12)], 1, 1),
        (APP, [function("run", file="app.c", line=30, inlined=(helper,)), function(None, "/lib/z.so")], 2, 2),
        (APP, [function("run", file="app.c", line=30, inlined=(helper,)), function(None, None)], 1, 1),
    )
    assert graph.column(0.1) == ["run", "helper", "[z.so]"]
    assert graph.column(0.6) == ["run", "helper", "[unknown]"]
    assert graph.tooltip(1, 0.1)["Source"] == "app.c:30 (75.0%)\napp.c:12 (25.0%)"
    assert graph.tooltip(2, 0.1)["Source"] == "util.h:7"
    assert graph.tooltip(3, 0.1)["Module"] == "/lib/z.so"


def test_boxes_have_the_legends_colours_in_both_themes(show):
    host = function("host", inlined=(InlinedCall("helper", None, None, None),))
    python = [function("py::f:app.py"), function("_PyEval_EvalFrameDefault")]
    chain = [host, *python, function("schedule", "[kernel.kallsyms]", kernel=True)]
    graph = show((APP._replace(end="truncated"), chain, 1, 1))
    kinds = ["incomplete", "user", "inlined", "python", "interpreter", "kernel"]

    def swatch(kind):
        read = "item => getComputedStyle(item, '::before').backgroundColor"
        return [int(part) for part in re.findall(r"\d+", graph.page.eval_on_selector(f"li.{kind}", read))]

    painted = []
    for theme in ("light", "dark"):
        graph.page.emulate_media(color_scheme=theme)
        graph.settle()
        swatches = {kind: swatch(kind) for kind in kinds}
        colours = [graph.colour(row, 0.9)[:3] for row in range(1, 7)]
        assert [min(kinds, key=lambda kind: math.dist(swatches[kind], c)) for c in colours] == kinds
        painted.append(colours)
    assert painted[0] != painted[1]


def test_recorded_text_stays_text(show):
    tag = "</script><script>alert(1)</script>"
    image = "<!--<img src=x onerror=alert(2)>$title"
    context = APP._replace(event=image, comm=tag, end=tag)
    chain = [function(tag, image, file=image, line=1), "__proto__", "café\u202e\n"]
    graph = show((context, chain, 1, 1), title=f"</title>{image}\udcff")
    end, _, *names = graph.column(0.5)
    assert (end, names) == (f"[{tag}]", ["__proto__", r"café\u202e\x0a"])
    tooltip = graph.tooltip(2, 0.5)
    assert tooltip["In full"] == tag
    assert (tooltip["Module"], tooltip["Source"]) == (image, f"{image}:1")
    assert (graph.options("event"), graph.options("process")) == ([image], [f"{tag} (10)"])
    assert graph.page.title() == rf"</title>{image}\xff"
    assert graph.search("<script>") == "100.0% matched"
    assert graph.page.locator("img").count() == 0


def test_unused_locations_stay_out_of_the_file(tmp_path):
    page = write_page(tmp_path / "graph.html", SIMPLE).read_text()
    assert '"render"' in page
    assert "never_sampled" not in page


def test_an_empty_profile_says_so(show):
    graph = show()
    assert graph.page.get_by_text("There are no samples to show.").is_visible()


def test_a_deep_graph_opens_past_its_trunk_and_scrolls(show):
    graph = show((APP, [*TRUNK, "left"], 2, 2), (APP, [*TRUNK, "right"], 1, 1))
    graph.page.locator("#canvas").hover(position={"x": 50, "y": 10})
    assert graph.text("status").endswith("left")
    assert graph.page.is_visible("#toRoot")
    graph.page.click("#toRoot")
    assert graph.tooltip(1, 0.5)["name"] == "level0"
    assert graph.page.get_attribute("#reset", "aria-disabled") == "true", "the box behind it was zoomed to"
    assert not graph.page.is_visible("#toRoot")
    graph.press("i")
    assert graph.tooltip(2, 0.5)["name"] == "level1022"


def test_a_narrow_window_holds_everything(show):
    graph = show((APP._replace(comm="c" * 200, end="truncated"), ["f" * 5000], 1, 1), title="t" * 200)
    graph.page.set_viewport_size({"width": 320, "height": 560})
    graph.settle()
    assert graph.tooltip(2, 0.99)["name"].startswith("fff")
    graph.press("ArrowUp", "ArrowUp")
    graph.tooltip(2, 0.5)
    parts = ":is(h1, .field, .buttons, #canvas, #table, #details, #status, #tooltip):visible"
    for part in graph.page.locator(parts).all():
        box = part.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 320
        assert 0 <= box["y"] <= box["y"] + box["height"] <= 560


def test_each_of_100_000_stacks_can_be_reached(show):
    pairs = itertools.product(range(20), range(5000))
    graph = show(*((APP, ["main", f"outer{outer}", f"inner{inner}"], 1, 1) for outer, inner in pairs))
    assert graph.text("totals") == "100,000 samples · 100,000 cycles"
    assert graph.search("/^outer1.$/") == "50.0% matched"
    graph.click(2, 0.01)
    assert re.fullmatch(r"\d+ more", graph.tooltip(3, 0.5)["name"])
    graph.click(3, 0.5)
    leaf = graph.tooltip(4, 0.5)
    assert leaf["name"].startswith("inner")
    assert leaf["Total"] == "<0.01% · 1 sample · 1 cycles"


def test_a_double_click_zooms_once(show):
    graph = show((APP, [*TRUNK[:60], "near", *TRUNK[:60]], 1, 1), (APP, [*TRUNK[:60], "far"], 1, 1))
    name = graph.tooltip(10, 0.1)["name"]
    graph.page.mouse.dblclick(*graph.point(10, 0.1))
    assert graph.details()["name"] == name != graph.tooltip(10, 0.1)["name"]
    graph.back()
    assert graph.page.get_attribute("#back", "aria-disabled") == "true"


def test_a_double_click_whose_second_finds_no_box_keeps_the_details(show):
    graph = show((APP, ["main", "wide"], 1, 3), (APP, ["main", "thin"], 1, 1), (APP, TRUNK[:3], 1, 1))
    graph.page.mouse.click(*graph.point(2, 0.1))
    graph.page.mouse.move(*graph.point(9, 0.1))
    graph.page.mouse.down(click_count=2)
    graph.page.mouse.up(click_count=2)
    assert graph.details()["name"] == "wide"


def test_back_returns_to_the_place_that_was_left(show):
    graph = show(
        (APP, [*TRUNK[:200], "sqlite_step", *TRUNK[:99]], 2, 2), (APP, [*TRUNK[:200], "other"], 1, 1)
    )
    graph.search("sqlite")
    graph.page.eval_on_selector("#scroller", "scroller => scroller.scrollBy(0, 100)")
    graph.settle()
    left = graph.text("toRoot")
    assert graph.tooltip(8, 0.1)["name"] == "sqlite_step"
    graph.click(8, 0.1)
    assert graph.text("toRoot") != left
    graph.back()
    assert (graph.text("toRoot"), graph.tooltip(8, 0.9)["name"]) == (left, "other")


def test_inverting_keeps_the_zoom(show):
    graph = show(*SIMPLE)
    graph.click(2, 0.8)
    graph.press("i")
    assert graph.text("scopeName") == "Within render"
    assert (graph.column(0.01), graph.column(0.99)) == (
        ["copy", "render", "main"],
        ["render", "render", "main"],
    )
    graph.press("i")
    assert graph.column(0.01) == ["main", "render", "copy"]
    graph.press("i")
    graph.page.click("#scope")
    assert graph.column(0.01) == ["copy", "parse", "main"]
    graph.click(1, 0.1)
    graph.press("i")
    assert graph.text("scopeName") == "Sampled in copy"
    assert graph.tooltip(2, 0.1)["Total"] == "40.0% · 1 sample · 400 cycles"
    assert graph.column(0.99) == ["main", "render", "copy"]


def test_matches_too_narrow_to_draw_are_marked_and_can_be_reached(show):
    rare = [(APP, ["main", f"step{n}", "glue", f"needle{n}"], 1, n) for n in (1, 2, 3)]
    graph = show((APP, ["main", "bulk"], 1, 50_000), *rare, (APP._replace(end="truncated"), ["x"], 1, 50_000))
    graph.search("bulk")
    lit = graph.colour(2, 0.25)
    assert graph.search("needle") == "<0.01% matched"
    assert graph.colour(2, 0.501) == lit != graph.colour(2, 0.25)
    assert [row[-1] for row in graph.table()] == ["needle3", "needle2", "needle1"]
    reached = []
    for key in ("Enter", "Enter", "Shift+Enter", "Enter", "Enter", "Enter"):
        graph.press(key)
        reached.append(graph.tooltip(4, 0.5)["name"])
    assert reached == ["needle3", "needle2", "needle3", "needle2", "needle1", "needle3"]
    graph.page.click("#reset")
    graph.press("i", "/", *"step1")
    graph.page.click("#nextMatch")
    assert graph.column(0.5) == ["needle1", "glue", "step1", "main"]


def test_an_inlined_function_is_one_in_all_its_modules(show):
    inlined = (InlinedCall("Py_INCREF", None, None, None),)
    graph = show(
        (APP, [function("one", "/lib/a.so", inlined=inlined)], 3, 3),
        (APP, [function("two", "/lib/b.so", inlined=inlined)], 2, 2),
        (APP, [function("init", "/lib/a.so")], 4, 4),
        (APP, [function("init", "/lib/b.so")], 1, 1),
    )
    graph.press("i")
    first = graph.tooltip(1, 0.1)
    assert (first["name"], first["Self"]) == ("Py_INCREF", "50.0% · 5 samples · 5 cycles")
    assert first["Module"] == "/lib/a.so (60.0%)\nb.so (40.0%)"
    assert [row[-1] for row in graph.table()[:3]] == ["Py_INCREF", "init", "init"]


def test_long_template_arguments_leave_room_for_the_name(show):
    name = f"void std::vector<{'std::pair<int, long>, ' * 30}int>::push_back(int const&)"
    graph = show((APP, [name], 1, 1))
    graph.page.evaluate(
        "window.drawn = []; CanvasRenderingContext2D.prototype.fillText = (t) => { drawn.push(t) }"
    )
    assert graph.tooltip(1, 0.5)["name"] == graph.table()[0][-1] == "std::vector<…>::push_back"
    graph.page.set_viewport_size({"width": 140, "height": 700})
    graph.settle()
    assert {"std::vector<…>::push_back", "…push_back"} <= set(graph.page.evaluate("drawn"))
    graph.press("ArrowUp")
    assert graph.details()["In full"] == name
    assert graph.search("pair<int") == "100.0% matched"
