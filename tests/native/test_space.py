"""The tree of mappings, against a table with an entry for each address."""

import random

import pytest

from pydwfl.native.unwind.space import Space

SIZE = 300


def contents(space):
    return {a: (m.key, m.offset + a - m.start) for m in space for a in range(m.start, m.end)}


@pytest.mark.parametrize("seed", range(5))
def test_any_changes(seed):
    rng, space, expected = random.Random(seed), Space(), {}
    for key in range(400):
        start = rng.randrange(SIZE)
        end = start + rng.randrange(rng.choice([3, 10, 60]))
        if rng.random() < 0.25:
            space.unmap(start, end)
            expected = {a: value for a, value in expected.items() if not start <= a < end}
        else:
            space.map(start, end, 1000 * key, key)
            expected |= {a: (key, 1000 * key + a - start) for a in range(start, end)}
        assert contents(space) == expected
        address = rng.randrange(SIZE)
        found = space.find(address)
        assert (found and found.key) == expected.get(address, [None])[0]
    copy = Space()
    copy.copy_from(space)
    space.unmap(0, 2 * SIZE)
    assert (list(space), contents(copy)) == ([], expected)


@pytest.mark.parametrize("step", [1, -1])
def test_the_tree_stays_shallow_when_addresses_come_in_order(step):
    space = Space()
    for start in range(20_000)[::step]:
        space.map(start, start + 1, 0, start)
    level, depth = [space.native.root], 0
    while level := [child for node in level for child in (node.lower, node.higher) if child]:
        depth += 1
    assert depth < 100  # about 35 is usual
