"""Drives an ordinary Firefox over WebDriver BiDi. Playwright works only with its own build of Firefox."""

import json
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support import program

_OFFLINE = (
    'user_pref("network.dns.disabled", true); user_pref("network.connectivity-service.enabled", false);'
)
_CENTRE = """(selector) => {
    const {x, y, width, height} = document.querySelector(selector).getBoundingClientRect();
    return [x + width / 2, y + height / 2];
}"""
_FOUND = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
}"""


@contextmanager
def firefox_page(home):
    connect = pytest.importorskip("websockets.sync.client").connect
    (home / "user.js").write_text(_OFFLINE)
    command = [program("firefox-esr"), "--headless", "--profile", home, "--remote-debugging-port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env={"HOME": str(home)}
    ) as firefox:
        try:
            address = next(found[0] for line in firefox.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session") as socket:
                yield Page(socket)
        finally:
            firefox.kill()


class Page:
    """As much of Playwright's Page as `FlameGraph` needs for the main path."""

    def __init__(self, socket):
        self._socket, self._listeners = socket, {}
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._send(
            "browsingContext.setViewport", context=self._context, viewport={"width": 1200, "height": 700}
        )
        self.keyboard = SimpleNamespace(press=self._press)
        self.mouse = SimpleNamespace(
            move=self._point,
            click=lambda x, y: self._point(x, y, "pointerDown", "pointerUp"),
            down=lambda: self._act("pointer", {"type": "pointerDown", "button": 0}),
            up=lambda: self._act("pointer", {"type": "pointerUp", "button": 0}),
        )

    def on(self, event, listener):
        self._listeners[event] = listener

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._context, wait="complete")

    def evaluate(self, source, argument=None):
        call = source if argument is None else f"({source})({json.dumps(argument)})"
        expression = f"Promise.resolve({call}).then((value) => JSON.stringify(value ?? null))"
        done = self._send(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def wait_for_selector(self, selector):
        self.evaluate(_FOUND, selector)

    def text_content(self, selector):
        return self.evaluate("(selector) => document.querySelector(selector).textContent", selector)

    def click(self, selector):
        self.mouse.click(*self.evaluate(_CENTRE, selector))

    def fill(self, selector, text):
        self.click(selector)
        for key in text:
            self._press(key)

    def _press(self, key):
        self._act("key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key})

    def _point(self, x, y, *steps):
        presses = [{"type": step, "button": 0} for step in steps]
        self._act("pointer", {"type": "pointerMove", "x": round(x), "y": round(y)}, *presses)

    def _act(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self._listeners["pageerror"](message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]
