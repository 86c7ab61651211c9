"""The report's sums and tables, on profiles made by hand."""

import pytest

from pydwfl.model import InlinedCall
from pydwfl.output.report import Report
from pydwfl.output.report_text import ReportText

from support.profiles import APP, SIMPLE, function, profile_of


def report_of(entries, sort="function", base=None):
    return Report(profile_of(*entries), "cycles", sort, base and profile_of(*base))


def weights(report):
    return [(row.subject.name, row.self, row.total) for row in report.rows()]


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_recursion_counts_once():
    assert weights(report_of(SIMPLE)) == [
        ("copy", 700, 700),
        ("parse", 200, 600),
        ("render", 100, 400),
        ("main", 0, 1000),
    ]


def test_rows_by_line_module_and_thread():
    helper = function("run", file="a.c", line=9, inlined=(InlinedCall("helper", None, "u.h", 7),))
    entries = [
        (APP, [function("run", file="a.c", line=3), function("deflate", "/lib/z.so"), helper], 1, 5),
        (APP._replace(tid=11), [helper, function("deflate", "/lib/z.so")], 1, 2),
    ]
    assert weights(report_of(entries, "line")) == [
        ("u.h:7", 5, 7),
        ("deflate", 2, 7),
        ("a.c:9", 0, 7),
        ("a.c:3", 0, 5),
    ]
    assert weights(report_of(entries, "module")) == [("/bin/app", 5, 7), ("/lib/z.so", 2, 7)]
    assert weights(report_of(entries, "thread")) == [("app (10)", 5, 5), ("app (11)", 2, 2)]


def test_without_periods_samples_are_the_weight():
    assert weights(report_of([(APP, ["f"], 3, 0), (APP, [], 1, 0)])) == [("f", 3, 3), ("[no frames]", 1, 1)]


def test_callers_and_callees_count_each_stack_once():
    report = report_of([*SIMPLE, (APP, ["main", "render", "copy", "render", "copy"], 1, 1000)])
    text = ReportText(report, 80, None).neighbourhoods(report.neighbourhoods(report.find("render")), 0)
    assert [line for line in words(text) if line][2:] == [
        "5.00% 70.00% 100 render app",
        "Total Share Weight Called by Module",
        "70.00% 100.00% 1,400 main app",
        "50.00% 71.43% 1,000 copy app",
        "Total Share Weight Calls Module",
        "65.00% 92.86% 1,300 copy app",
    ]


def test_a_python_functions_neighbours_lie_beyond_the_interpreter():
    call, evaluate = (function(name, "/usr/bin/python3.13") for name in ("call", "evaluate"))
    chain = ["py::main:a.py", evaluate, call, "py::pack:a.py", evaluate, "deflate"]
    report = report_of([(APP, chain, 1, 1)])
    found = report.neighbourhoods([*report.find("pack"), *report.find("deflate")])
    names = [[link.subject.name for link in callers + callees] for _, callers, callees in found]
    assert names == [["py::main:a.py", "deflate"], ["evaluate"]]


def test_the_interpreters_time_is_the_own_time_of_the_python_function_that_it_runs():
    start, evaluate, add = (function(name, "/usr/bin/python3.13") for name in ("start", "evaluate", "add"))
    profile = profile_of(
        (APP, [start, "py::main:a.py", evaluate, "py::pack:a.py", evaluate, add], 1, 8),
        (APP, [start, "py::main:a.py", evaluate, "deflate"], 1, 4),
        (APP, [start, "py::main:a.py", evaluate], 1, 2),
        (APP, ["_start", start], 1, 1),
    )
    report = Report(profile, "cycles", "function", folds_interpreter=True)
    assert weights(report)[:5] == [
        ("py::pack:a.py", 8, 8),
        ("deflate", 4, 4),
        ("py::main:a.py", 2, 14),
        ("start", 1, 15),
        ("evaluate", 0, 14),
    ]


def test_a_function_is_found_by_its_closest_name():
    names = ["run", "a::B<int>::run(int)", "a::step<int>(int)", "rerun", "py::load:/x/y.py"]
    report = report_of([(APP, [name], 1, 9 - n) for n, name in enumerate(names)])
    for query, found in {
        "run": [0],
        "B::run": [1],
        "step": [2],
        "load": [4],
        "RUN": [0, 1, 3],
        "x!": [],
    }.items():
        assert [row.subject.name for row in report.find(query)] == [names[n] for n in found]


def test_what_grew_and_shrank_is_matched_across_folders():
    base = [
        (APP, [function("main", "/old/app"), function(name, "/old/app")], 1, 50) for name in ("kept", "gone")
    ]
    now = [(APP, ["main", "kept"], 1, 70), (APP, ["main", "new"], 1, 40)]
    lines = words(ReportText(report_of(now, base=base), 80, None).overview())
    assert [line for line in lines if line and "Δ" not in line] == [
        "cycles: 2 samples, 110; +10.00% from the base's 100",
        "Grew",
        "+40.00% +40.00% 0 40 new app",
        "+20.00% +20.00% 50 70 kept app",
        "0.00% +10.00% 0 0 main app",
        "Shrank",
        "-50.00% -50.00% 50 0 gone app",
    ]


@pytest.mark.parametrize("sort", ["function", "line", "module", "thread"])
@pytest.mark.parametrize("width", [40, 57, 80, 200])
def test_it_fits_the_terminal_and_shows_the_functions_own_name(width, sort):
    name = f"void {'space::' * 20}vector<{'int, ' * 50}int>::push(int)"
    chain = [function(name, f"/{'m' * 300}", file=f"/{'s' * 300}.h", line=1), "\x1b[2J"]
    entries = [(APP._replace(comm="c" * 300, end="truncated"), chain, 1, 2**63)]
    for base in (None, SIMPLE):
        lines = list(ReportText(report_of(entries, sort, base), width, None).overview())
        assert all(len(line) <= width and line.isprintable() for line in lines)
        assert sort != "function" or any("push " in line for line in lines)


def test_wide_characters_take_two_columns_and_combining_ones_none():
    entries = [(APP, [name], 1, 3 - n) for n, name in enumerate(["計算" * 20, "e\u0301", "名::" + "前" * 9])]
    lines = list(ReportText(report_of(entries), 56, None).overview())
    assert [line[27:] for line in lines[2:]] == [
        "Function               Module",
        "計算計算計算計算計算…  app",
        "e\u0301                      app",
        "…前前前前前前前前前    app",
    ]


def test_without_the_kernel_a_wait_is_its_last_user_functions_own():
    schedule = function("schedule", "[kernel.kallsyms]", kernel=True)
    profile = profile_of((APP, ["main", "poll", schedule], 1, 5), (APP, [schedule], 1, 2))
    report = Report(profile, "cycles", "function", hides_kernel=True)
    assert weights(report) == [("poll", 5, 5), ("schedule", 2, 2), ("main", 0, 5)]


def test_incomplete_stacks_are_said_to_lower_the_totals():
    def text(entries):
        return " ".join(ReportText(report_of(entries), 80, None).overview())

    assert "too low" not in text(SIMPLE)
    caveat = "20.00% of the weight is in incomplete stacks (truncated), so the totals of outer callers"
    assert caveat in text([*SIMPLE, (APP._replace(end="truncated"), ["copy"], 1, 250)])
