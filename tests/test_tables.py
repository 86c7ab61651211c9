from hypothesis import given
from hypothesis import strategies as st

from pydwfl.tables import Numbering


@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 9)))), st.integers(0, 3))
def test_keys_are_numbered_by_first_appearance_singly_or_in_bulk(steps, first):
    table = Numbering(first)
    distinct = list(dict.fromkeys(key for _, keys in steps for key in keys))
    for in_bulk, keys in steps:
        numbers = table.numbers(keys) if in_bulk else [table[key] for key in keys]
        assert numbers == [first + distinct.index(key) for key in keys]
    assert table.in_order == distinct
