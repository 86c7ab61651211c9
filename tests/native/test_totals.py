"""Adding up stacks, and the form in which they are stored."""

import pickle
import struct

from pydwfl.native.totals import Totals


def listed(totals):
    return [(context, list(frames), samples, period) for context, frames, samples, period in totals]


def test_the_stored_form_is_the_released_one():
    totals = Totals()
    totals.add(9, [5, 6], 1, 1 << 40)
    totals.add(3, [7], 2, 30)
    totals.add(9, [5, 6], 3, 4)
    entry = struct.Struct("=QQQII")  # samples, period, first frame, depth, context
    state = entry.pack(4, (1 << 40) + 4, 0, 2, 9) + entry.pack(2, 30, 2, 1, 3), struct.pack("=3I", 5, 6, 7)
    assert totals.__getstate__() == state

    loaded = Totals.__new__(Totals)
    loaded.__setstate__(state)
    assert listed(loaded) == [(9, [5, 6], 4, (1 << 40) + 4), (3, [7], 2, 30)]
    assert loaded.contexts() == [9, 3]


def test_empty_totals():
    totals = pickle.loads(pickle.dumps(Totals()))
    assert listed(totals) == totals.contexts() == []
