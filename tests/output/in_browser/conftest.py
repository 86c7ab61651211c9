import pytest

from support.browser import FlameGraph, chromium, write_page


@pytest.fixture(scope="package")
def playwright():
    """While it runs, no other test can have an event loop in this thread."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    with chromium(playwright) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page's file. No page may log an error, open a dialog or ask for another file."""
    graphs = {}

    def visit(path, **options):
        graph = FlameGraph(browser.new_page(**{"viewport": {"width": 1200, "height": 700}} | options))
        graphs[graph] = path.as_uri()
        graph.open(path.as_uri())
        return graph

    yield visit
    for graph, address in graphs.items():
        graph.page.close()
        assert graph.problems == []
        assert {request.partition("#")[0] for request in graph.requests} == {address}


@pytest.fixture
def show(visit, tmp_path):
    """Opens the page for some entries."""

    def show(*entries, title="perf.data", base=None, **options):
        return visit(write_page(tmp_path / "graph.html", entries, title, base), **options)

    return show
