"""A call into C keeps the GIL, unless it is made through `without_gil`."""

import sys
import threading

import pytest

from pydwfl.native import lib, without_gil


@pytest.fixture
def turns():
    """Grows whenever another thread gets the GIL, which it can only when this thread gives that up."""
    taken, stop, interval = [], threading.Event(), sys.getswitchinterval()

    def take_turns():
        while not stop.wait(0.0001):
            taken.append(None)

    sys.setswitchinterval(1000)
    thread = threading.Thread(target=take_turns)
    thread.start()
    yield taken
    stop.set()
    thread.join()
    sys.setswitchinterval(interval)


def test_a_plain_call_keeps_it(turns):
    before = len(turns)
    for _ in range(500_000):
        lib.dwfl_errno()
    assert len(turns) == before


def test_a_long_call_gives_it_up(turns):
    before, call = len(turns), without_gil(lib.dwfl_errno)
    assert any(call() == 0 and len(turns) > before for _ in range(50_000_000))
