"""What chooses the samples that the page shows, and how the choice is kept in its address."""

# ruff: noqa: RUF001 (the page writes true minus and multiplication signs)

import pytest

from support import pydwfl
from support.profiles import APP, SIMPLE, function
from support.recordings import DEMO

CLOCK = APP._replace(event="cpu-clock:u")
TASKS = [
    (APP, ["serve"], 1, 100),
    (APP._replace(tid=11, comm="worker"), ["work"], 3, 300),
    (APP._replace(tid=12, comm="worker"), ["rest"], 2, 200),
    (APP._replace(pid=0, tid=0, comm="swapper"), ["idle"], 4, 400),
    (CLOCK, ["tick"], 2, 2_500_000),
    (CLOCK._replace(pid=20, tid=20, comm="cron"), ["tock"], 1, 1_000_000),
]
# 32 slices of 32 ms: the first quarter in load, the rest in solve.
PHASES = [(APP, ["main", "load" if n < 64 else "solve"], 1, 1, 10**12 + n * 4_000_000) for n in range(256)]


def python_stack(*names):
    """Names in capitals are the interpreter's."""
    return [function(name, "/lib/libpython3.13.so.1.0" if name.isupper() else "/lib/z.so") for name in names]


def test_choice_of_event_process_and_thread(show):
    graph = show(*TASKS)
    assert graph.options("event") == ["cycles", "cpu-clock:u"]
    assert graph.text("totals") == "10 samples · 1,000 cycles"
    assert graph.options("process") == ["All 2", "app (10) · 60.0%", "swapper (0) · 40.0%"]
    graph.choose("process", "app")
    threads = ["worker ×2 · 83.3%", "worker (11) · 50.0%", "worker (12) · 33.3%", "app (10) · 16.7%"]
    assert graph.options("thread") == ["All 3", *threads]
    graph.choose("thread", "worker ×2")
    assert (graph.column(0.01), graph.column(0.99)) == (["work"], ["rest"])
    graph.choose("thread", "worker (11)")
    assert graph.column(0.99) == ["work"]
    graph.choose("process", "All")
    assert (graph.chosen("thread"), graph.text("totals")) == ("All 4", "10 samples · 1,000 cycles")


def test_the_process_stays_chosen_when_the_event_changes(show):
    graph = show(*TASKS)
    graph.choose("process", "app")
    graph.choose("event", "cpu-clock")
    assert (graph.text("totals"), graph.column(0.99)) == ("2 samples · 2.5 ms", ["tick"])
    graph.choose("process", "cron")
    graph.choose("event", "cycles")
    assert graph.chosen("process") == "cron (20) · no samples"
    assert graph.page.is_visible("#message")
    graph.choose("event", "cpu-clock")
    assert graph.column(0.5) == ["tock"]


def test_processes_of_one_name_are_chosen_together(show):
    compilers = [(APP._replace(comm="cc1", pid=pid, tid=pid), ["compile"], 1, 1) for pid in range(100, 160)]
    # The shell had most of its samples before it became the linker.
    graph = show(
        *compilers, (APP._replace(comm="sh"), ["wait"], 30, 30), (APP._replace(comm="ld"), ["link"], 10, 10)
    )
    assert graph.options("process")[:4] == [
        "All 61",
        "cc1 ×60 · 60.0%",
        "ld (10) · 40.0%",
        "cc1 (100) · 1.0%",
    ]
    graph.choose("process", "cc1 ×60")
    assert graph.text("totals") == "60 samples · 60 cycles"


def test_dragging_over_the_strip_picks_a_range_of_time(show):
    graph = show(*PHASES)
    assert graph.text("range") == "0 to 1.024 s"
    graph.search("load")
    assert graph.strip_colour(0.02) == graph.strip_colour(0.24) != graph.strip_colour(0.26)
    graph.search("")
    graph.drag_over_time(0.49, 0.13)
    assert (graph.text("range"), graph.text("totals")) == ("0.128 to 0.512 s", "96 samples · 96 cycles")
    assert graph.table()[:2] == [["66.7%", "66.7%", "solve"], ["33.3%", "33.3%", "load"]]
    graph.press(*["Shift+ArrowLeft"] * 8, "ArrowRight")
    assert (graph.text("range"), graph.column(0.99)) == ("0.16 to 0.256 s", ["main", "load"])
    graph.page.click("#wholeTime")
    assert graph.text("totals") == "256 samples · 256 cycles"


def test_a_range_takes_its_share_of_a_wait(show):
    waits = APP._replace(event="off-cpu")
    graph = show(*PHASES, (waits, ["main", "lock"], 1, 640_000_000, 10**12 + 767_999_999))
    assert graph.strip_colour(0.11) != graph.strip_colour(0.14) == graph.strip_colour(0.74)
    graph.drag_over_time(0.01, 0.24)
    assert (graph.text("range"), graph.text("totals")) == ("0 to 0.256 s", "1 sample · 128 ms")
    graph.drag_over_time(0.51, 0.99)
    assert (graph.text("totals"), graph.column(0.5)) == ("1 sample · 256 ms", ["main", "lock"])


@pytest.mark.parametrize("entries", [SIMPLE, [*PHASES, *SIMPLE]], ids=["none", "some"])
def test_there_is_no_strip_unless_all_samples_have_times(show, entries):
    assert not show(*entries).page.is_visible("#strip")


def test_the_interpreters_frames_fold_away(show):
    graph = show(
        (APP, python_stack("RUN", "py::main:a.py", "EVAL", "CALL", "py::pack:a.py", "EVAL", "deflate"), 4, 4),
        (APP, python_stack("RUN", "py::main:a.py", "EVAL", "ITER", "py::pack:a.py", "EVAL", "ALLOC"), 3, 3),
        (APP, python_stack("FINALIZE", "COLLECT"), 3, 3),
    )
    graph.press("p")
    assert graph.column(0.01) == ["py::main:a.py", "py::pack:a.py", "deflate"]
    assert graph.column(0.99) == ["FINALIZE", "COLLECT"], "no Python function stands for these"
    assert ["30.0%", "70.0%", "py::pack:a.py"] in graph.table()
    graph.click(2, 0.1)
    graph.press("p")
    assert graph.column(0.99) == ["RUN", "py::main:a.py", "EVAL", "CALL", "py::pack:a.py", "EVAL", "deflate"]
    graph.press("p")
    assert graph.column(0.99) == ["py::main:a.py", "py::pack:a.py"]
    assert not show(*SIMPLE).page.is_visible("#fold")


def test_against_a_base_boxes_are_coloured_by_their_change(show):
    old = APP._replace(pid=77, tid=77)
    before = {"grew": 100, "same": 300, "shrank": 400, "gone": 200}
    base = [(old, [function(name, "/old/app")], 1, period) for name, period in before.items()]
    base.append((old._replace(pid=78, tid=78, comm="other"), ["elsewhere"], 1, 1000))
    now = [(APP, [name], 1, period) for name, period in {"grew": 500, "same": 300, "shrank": 100}.items()]
    graph = show(*now, (APP._replace(pid=5, tid=5, comm="new"), ["fresh"], 1, 1), base=base)
    graph.choose("process", "app")
    assert graph.text("totals").endswith("against old.data: −100 cycles (−10.0%), from 1,000 cycles")
    assert graph.tooltip(1, 0.3)["Δ total"] == "+400 cycles (+400.0%), from 100 cycles"
    grew, same, shrank = (graph.colour(1, place) for place in (0.5, 0.85, 0.98))
    assert grew[0] > grew[2] + 80 and shrank[2] > shrank[0] + 80 and same[0] == same[2]
    changes = [(row[-1], row[2]) for row in graph.table()]
    assert changes == [("grew", "+40.0%"), ("same", ""), ("gone", "−20.0%"), ("shrank", "−30.0%")]


def test_the_address_holds_the_whole_view(show):
    other = APP._replace(pid=20, tid=20, comm="other & co")
    graph = show(*PHASES, *((other, *rest) for _, *rest in PHASES))

    def view():
        texts = [graph.text(part) for part in ("totals", "range", "matched")]
        return texts, graph.chosen("process"), graph.column(0.99), graph.table(), graph.details()

    first = view()
    graph.choose("process", "other")
    graph.drag_over_time(0.13, 0.49)
    graph.press("i")
    graph.search("/LOAD|main/i")
    graph.page.get_by_role("button", name="Function", exact=True).click()
    before_zoom = view()
    graph.click(1, 0.1)
    last, link = view(), graph.page.url
    assert len({str(each) for each in (first, before_zoom, last)}) == 3
    graph.travel(graph.page.go_back)
    assert view() == before_zoom
    graph.travel(graph.page.go_forward)
    graph.reload()
    assert view() == last
    graph.back()
    assert view() == before_zoom
    graph.page.goto("about:blank")
    graph.open(link)
    assert view() == last


def test_a_mangled_address_shows_what_it_can(show):
    graph = show(*SIMPLE)
    graph.open(f"{graph.page.url}#event=x&time=9,a&zoom=zz.-.1&invertedZoom=9-2&pin=%&fn=-7&sort=?&scroll=x")
    graph.reload()
    assert graph.column(0.01) == ["main", "parse", "copy"]


def test_reset_clears_the_search_and_filters_and_keeps_the_focus(show):
    graph = show(*PHASES, (APP._replace(pid=20, tid=20), ["other"], 1, 1, 10**12))
    graph.choose("process", "app (10)")
    graph.drag_over_time(0.1, 0.2)
    graph.search("load")
    graph.page.focus("#reset")
    graph.press("Enter")
    assert (graph.text("totals"), graph.page.input_value("#search")) == ("257 samples · 257 cycles", "")
    assert graph.page.get_attribute("#reset", "aria-disabled") == "true"
    graph.settle()
    assert graph.focused() == "reset"
    for _ in range(4):
        graph.back()
    graph.settle()
    assert (graph.page.get_attribute("#back", "aria-disabled"), graph.focused()) == ("true", "back")


def test_a_control_that_goes_away_hands_the_focus_to_the_graph(show):
    graph = show(*PHASES)
    for control in ("#nextMatch", "#copy", "#unpin", "#rows tr"):
        graph.search("load")
        graph.press("Enter")
        graph.page.focus(control)
        graph.press("Enter" if control == "#unpin" else "Escape")
        assert graph.focused() == "scroller"


def test_the_advice_is_the_commands_own(visit, tmp_path):
    page = tmp_path / "graph.html"
    _, *advice = pydwfl("unwind", DEMO.perf_data, "--symfs", tmp_path, "-o", page).stderr.splitlines()
    lines = visit(page).page.locator("#adviceLines li")
    assert [f"pydwfl: {line}" for line in lines.all_text_contents()] == advice
    assert "--symfs" in "".join(advice) and lines.first.is_visible()
