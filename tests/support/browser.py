"""Drives a flame graph page in a headless browser with the pointer and keyboard, as a user does."""

from pydwfl.output.flamegraph import write_flamegraph
from pydwfl.output.functions import Base

from support import program
from support.profiles import profile_of

ROW_HEIGHT = 20
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_POINT = """([offset, fraction]) => {
    const {left, width, top, bottom} = document.querySelector("#canvas").getBoundingClientRect();
    const inverted = document.querySelector("#invert").ariaPressed === "true";
    return [left + fraction * width, inverted ? top + offset : bottom - offset];
}"""
_DESCRIPTION = """(id) => [...document.querySelectorAll(`#${id} :is(p, dt, dd)`)]
    .filter((part) => part.checkVisibility()).map((part) => part.textContent)"""
_PIXEL = """([id, x, y]) => {
    const canvas = document.getElementById(id), {left, top} = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
}"""
_TABLE = """[...document.querySelectorAll("#rows tr")]
    .map((row) => [...row.cells].map((cell) => cell.textContent))"""


def chromium(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=_CHROMIUM_FLAGS)


def write_page(path, entries, title="perf.data", base=None):
    with path.open("wb") as out:
        write_flamegraph(profile_of(*entries), out, title, base and Base("old.data", profile_of(*base)))
    return path


class FlameGraph:
    """A place in the graph is a row, counted from the edge nearest the root, and a fraction of the width."""

    def __init__(self, page):
        self.page = page
        self.problems = []
        self.requests = []
        page.on("pageerror", self._note)
        page.on("dialog", lambda dialog: (self._note(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and self._note(message.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def _note(self, problem):
        self.problems.append(str(problem))

    def open(self, address):
        self.page.goto(address)
        self.page.wait_for_selector("[aria-busy=false]")

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("[aria-busy=false]")

    def settle(self):
        """Waits for a frame, in which the page hears of scrolling, resizing and a change of theme."""
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def travel(self, action):
        """Does something that moves through the browser's history, and waits until it has."""
        self.page.evaluate("void (window.moved = new Promise(done => addEventListener('popstate', done)))")
        action()
        self.page.evaluate("moved.then(() => {})")

    def back(self):
        self.travel(lambda: self.page.click("#back"))

    def point(self, row, fraction):
        return self.page.evaluate(_POINT, [(row + 0.5) * ROW_HEIGHT, fraction])

    def _description(self, element):
        texts = self.page.evaluate(_DESCRIPTION, element)
        if not texts:
            return None
        name, kind, *facts = texts
        return {"name": name, "kind": kind, **dict(zip(facts[::2], facts[1::2], strict=True))}

    def tooltip(self, row, fraction):
        """What hovering shows, or None where there is no box."""
        self.page.mouse.move(*self.point(row, fraction))
        return self._description("tooltip")

    def details(self):
        """What is pinned, or None."""
        return self._description("details")

    def column(self, fraction):
        """The names of the boxes in a line from the root outwards."""
        names = []
        while tooltip := self.tooltip(len(names) + 1, fraction):
            names.append(tooltip["name"])
        return names

    def click(self, row, fraction):
        self.page.mouse.click(*self.point(row, fraction))

    def colour(self, row, fraction):
        return self.page.evaluate(_PIXEL, ["canvas", *self.point(row, fraction)])

    def _strip_point(self, fraction):
        box = self.page.evaluate("document.querySelector('#strip').getBoundingClientRect().toJSON()")
        return box["x"] + fraction * box["width"], box["y"] + box["height"] - 4

    def strip_colour(self, fraction):
        return self.page.evaluate(_PIXEL, ["strip", *self._strip_point(fraction)])

    def drag_over_time(self, start, end):
        self.page.mouse.move(*self._strip_point(start))
        self.page.mouse.down()
        self.page.mouse.move(*self._strip_point(end))
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def text(self, element):
        return self.page.text_content(f"#{element}")

    def table(self):
        return self.page.evaluate(_TABLE)

    def options(self, menu):
        return self.page.locator(f"#{menu} option").all_text_contents()

    def choose(self, menu, start):
        """Picks the first option whose text starts so."""
        self.page.select_option(
            f"#{menu}", next(text for text in self.options(menu) if text.startswith(start))
        )

    def chosen(self, menu):
        return self.page.input_value(f"#{menu}")

    def focused(self):
        return self.page.evaluate("document.activeElement.id")

    def search(self, query):
        self.page.fill("#search", query)
        return self.text("matched")
