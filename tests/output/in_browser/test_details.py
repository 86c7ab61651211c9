"""The table of functions, and the details that stay pinned."""

from support.profiles import APP, SIMPLE, function

PLACED = [
    (APP, ["main", function("parse", "/lib/p.so", file="p.c", line=7)], 3, 3),
    (APP, ["main", "rest"], 1, 1),
]
PARSE = {
    "name": "parse",
    "kind": "User code",
    "Total": "75.0% · 3 samples · 3 cycles",
    "Self": "75.0% · 3 samples · 3 cycles",
    "Module": "/lib/p.so",
    "Source": "p.c:7",
}


def test_the_table_counts_recursion_once_and_sorts(show):
    graph = show(*SIMPLE)

    def sorted_by(heading):
        graph.page.get_by_role("button", name=heading).click()
        return [row[-1] for row in graph.table()]

    assert graph.table() == [
        ["70.0%", "70.0%", "copy"],
        ["20.0%", "60.0%", "parse"],
        ["10.0%", "40.0%", "render"],
        ["", "100.0%", "main"],
    ]
    assert sorted_by("Total") == ["main", "copy", "parse", "render"]
    assert sorted_by("Total") == ["render", "parse", "copy", "main"]
    assert sorted_by("Function") == ["copy", "main", "parse", "render"]
    graph.press("t")
    assert not graph.page.is_visible("#table")


def test_a_long_table_grows_on_request(show):
    graph = show(*((APP, [f"f{n}"], 1, 1000 - n) for n in range(90)))
    assert len(graph.table()) == 60
    graph.page.click("#moreRows")
    assert graph.table()[-1][-1] == "f89"
    assert graph.page.evaluate("document.activeElement.textContent").endswith("f60")


def test_a_row_shows_its_functions_boxes_callers_and_callees(show):
    graph = show(*SIMPLE)
    graph.page.locator("#rows tr").first.focus()
    graph.press("ArrowDown", "ArrowDown", "Enter")
    assert graph.details()["Total"] == "40.0% · 8 samples · 400 cycles"
    assert graph.page.locator("#description :is(h2, li)").all_text_contents() == [
        *("Called by", "40.0%main"),
        *("Calls", "30.0%copy"),
    ]
    graph.page.locator("#description button").last.click()
    assert graph.page.locator("#description li").all_text_contents() == ["40.0%parse", "30.0%render"]
    assert graph.colour(3, 0.3) == graph.colour(3, 0.8) != graph.colour(2, 0.3)
    graph.page.click("#zoomIn")
    assert graph.column(0.99) == ["main", "parse", "copy"]


def test_pinned_details_stay_and_can_be_copied(show):
    graph = show(*PLACED, permissions=["clipboard-read", "clipboard-write"])
    graph.page.keyboard.down("Shift")
    graph.click(2, 0.1)
    graph.page.keyboard.up("Shift")
    assert graph.tooltip(2, 0.9)["name"] == "rest"
    assert graph.details() == PARSE
    graph.page.click("#copy")
    graph.page.wait_for_selector("text=Copied")
    facts = [f"{term}: {text}" for term, text in PARSE.items()][2:]
    copied = graph.page.evaluate("navigator.clipboard.readText()")
    assert copied.splitlines() == ["parse", *facts, "Stack, innermost first:", "  parse", "  main"]
    graph.page.click("#unpin")
    assert (graph.details(), graph.focused()) == (None, "scroller")


def test_the_arrow_keys_bring_up_the_details(show):
    graph = show(*PLACED)
    graph.press("ArrowUp", "ArrowUp")
    assert graph.details() == PARSE


def test_a_tap_shows_the_details_and_another_zooms(show):
    graph = show(*PLACED, has_touch=True, viewport={"width": 400, "height": 800})
    place = graph.point(2, 0.1)
    graph.page.touchscreen.tap(*place)
    assert graph.details() == PARSE
    assert graph.column(0.99) == ["main", "rest"]
    graph.page.touchscreen.tap(*place)
    assert graph.column(0.99) == ["main", "parse"]
