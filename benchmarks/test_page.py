"""How quickly the flame graph's page is written and answers, with 100,000 distinct stacks."""

import random
import time

import pytest

import pydwfl
from benchmarks.report import Goal

from support.browser import FlameGraph, chromium
from support.profiles import APP, profile_of

STACKS, FUNCTIONS = 100_000, 5000


def generated_profile():
    """Each stack branches off an earlier one, and has 10 to 52 frames."""
    dice, names = random.Random(1), [f"function{number}" for number in range(FUNCTIONS)]
    chains = [["main"]]
    for _ in range(STACKS):
        depth = dice.randint(10, 52)
        callers = dice.choice(chains)[: depth - dice.randint(1, 9)]
        chains.append(callers + dice.choices(names, k=depth - len(callers)))
    return profile_of(*((APP, chain, 1, 1000, n * 100_000) for n, chain in enumerate(chains[1:])))


def test_page_of_100_000_stacks(report, tmp_path):
    profile, path, start = generated_profile(), tmp_path / "graph.html", time.process_time()
    pydwfl.write_profile(profile, path)
    goals = [Goal("A page of 100,000 stacks: CPU s to write", time.process_time() - start, at_most=4)]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver, chromium(driver) as browser:
        graph = FlameGraph(browser.new_page(viewport={"width": 1400, "height": 800}))
        session = graph.page.context.new_cdp_session(graph.page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def milliseconds():
            graph.settle()
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(1000 * metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        for name, action, limit in [
            ("open", lambda: graph.open(path.as_uri()), 1000),
            ("zoom", lambda: graph.click(2, 0.1), 100),
            ("go back", graph.back, 100),
            ("search", lambda: graph.search("function12"), 150),
            ("invert", lambda: graph.page.click("#invert"), 300),
            ("pick a range of time", lambda: graph.drag_over_time(0.2, 0.6), 300),
        ]:
            before = milliseconds()
            action()
            goals.append(Goal(f"That page: CPU ms to {name}", milliseconds() - before, at_most=limit))
    report.require(*goals)
