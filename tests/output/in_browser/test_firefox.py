"""The page's main path in Firefox, as Debian ships it."""

from support.browser import FlameGraph, write_page
from support.firefox import firefox_page
from support.profiles import APP, SIMPLE


def test_the_main_path(tmp_path):
    # In 32 slices of time, each chain has a quarter.
    entries = [(*SIMPLE[n // 8], n * 1_000_000) for n in range(32)]
    path = write_page(tmp_path / "graph.html", entries, base=[(APP, ["main", "parse"], 1, 800, 0)])
    with firefox_page(tmp_path) as page:
        graph = FlameGraph(page)
        graph.open(path.as_uri())
        assert graph.column(0.39) == ["main", "parse", "copy"]
        assert graph.table()[0] == ["70.0%", "70.0%", "+700.0%", "+700.0%", "copy"]
        assert graph.search("/RENDER/i") == "40.0% matched"
        graph.click(2, 0.8)
        assert graph.details()["Total"] == "40.0% · 64 samples · 3,200 cycles"
        graph.press("i")
        graph.reload()
        assert graph.column(0.01) == ["copy", "render", "main"]
        graph.back()
        assert graph.column(0.01) == ["main", "render", "copy"]
        page.click("#reset")
        assert graph.column(0.01) == ["main", "parse", "copy"]
        graph.drag_over_time(0.51, 0.99)
        assert graph.text("range") == "0.016 to 0.032 s"
        assert graph.column(0.01) == ["main", "render", "copy"]
        assert graph.problems == []
