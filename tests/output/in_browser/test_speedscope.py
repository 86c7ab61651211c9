"""The real speedscope loads our text, and finds the same functions in it."""

import re
from collections import Counter
from pathlib import Path

import pytest

from support import program, pydwfl, unwind_json
from support.recordings import DEMO


@pytest.mark.parametrize("format", ["script", "folded"])
def test_speedscope_loads(format, browser, tmp_path):
    application = Path(program("speedscope")).resolve().parents[1] / "dist/release/index.html"
    text = tmp_path / "profile.txt"
    pydwfl("unwind", *DEMO.arguments, "--format", format, "-o", text)
    with browser.new_page(viewport={"width": 1400, "height": 1400}, offline=True) as page:
        page.goto(application.as_uri())
        page.set_input_files("input[type=file]", text)
        page.get_by_text("Sandwich").click()
        page.wait_for_selector("tr td")
        rows = [row.split("\t") for row in page.locator("tr:has(td)").all_inner_texts()]
    shares = {
        name: float(re.search(r"([\d.]+)%", total)[1]) for total, _, name in rows if name != "raytracer"
    }
    samples = unwind_json(*DEMO.arguments)
    counts = Counter(name for sample in samples for name in {frame["function"] for frame in sample["frames"]})
    # It rounds to whole percents, and weighs the samples of `script` by the time between them.
    assert shares == pytest.approx({name: 100 * n / len(samples) for name, n in counts.items()}, abs=1)
