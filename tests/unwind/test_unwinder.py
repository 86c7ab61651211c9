"""`Unwinder`, `AddressSpace` and `Registers` as a profiler's author uses, and misuses, them."""

import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pydwfl
from pydwfl import AddressSpace, Registers, StackCopy, Unwinder

from support.frames import SP


@pytest.fixture
def sample(x86):
    return (
        x86.space(),
        Registers("x86_64", pc=x86.leaf, sp=SP),
        x86.stack(x86.middle_back, 0, x86.outermost_back),
    )


def functions(stack):
    return [frame.function for frame in stack.frames]


def test_frames(x86, sample):
    leaf, middle, _ = Unwinder().unwind(*sample).frames
    assert (leaf.pc, leaf.address, leaf.offset) == (x86.leaf, x86.labels["leaf"], 0)
    assert (leaf.is_activation, leaf.via) == (True, "registers")
    assert middle == pydwfl.Frame(
        pc=x86.middle_back,
        is_activation=False,
        module=str(x86.path),
        build_id=x86.build_id,
        address=x86.labels["middle_back"] - 1,
        function="middle",
        symbol="middle",
        offset=5,
        file=None,
        line=None,
        inlined=False,
        kernel=False,
        via="cfi",
    )


def test_stacks_outlive_their_unwinder_and_their_space(x86, sample):
    with Unwinder() as unwinder:
        stack = unwinder.unwind(x86.space(), *sample[1:])
    with pytest.raises(pydwfl.Error, match="closed"):
        unwinder.unwind(*sample)
    del unwinder
    gc.collect()
    assert functions(stack) == ["leaf", "middle", "outermost"]


def test_stack_can_be_pickled(sample):
    stack = Unwinder().unwind(*sample)
    copy = pickle.loads(pickle.dumps(stack))
    assert (copy.pcs, copy.end, functions(copy)) == (stack.pcs, "complete", ["leaf", "middle", "outermost"])
    assert copy.sps == stack.sps == [SP, SP + 8, SP + 24]


def test_no_descriptor_is_held(sample):
    before = os.listdir("/proc/self/fd")
    unwinder = Unwinder(lines=True)
    assert unwinder.unwind(*sample).frames
    assert os.listdir("/proc/self/fd") == before


def test_image_stands_for_the_file(x86, sample):
    space = AddressSpace()
    space.map(x86.base, x86.base + 0x2000, 0, "[vdso]", image=x86.path.read_bytes())
    assert functions(Unwinder().unwind(space, *sample[1:])) == ["leaf", "middle", "outermost"]


def test_copy_is_independent(x86, sample):
    space, *thread = sample
    unwinder, copy = Unwinder(), space.copy()
    assert unwinder.unwind(space, *thread).end == "complete"
    space.unmap(x86.outermost, x86.middle)
    assert [unwinder.unwind(each, *thread).end for each in (space, copy)] == ["unmapped", "complete"]


spans = st.tuples(st.integers(1, 24), st.integers(1, 8))


@given(st.lists(st.tuples(spans, st.booleans()), max_size=12))
def test_later_mappings_replace_what_they_overlap(changes):
    space, owners = AddressSpace(), {}
    for number, ((start, size), is_mapping) in enumerate(changes):
        path = f"/nowhere/{number}" if is_mapping else None
        space.map(start, start + size, 0, path) if path else space.unmap(start, start + size)
        owners |= dict.fromkeys(range(start, start + size), path)
    unwinder = Unwinder()
    for pc in range(1, 34):
        stack = unwinder.unwind(space, Registers("i386", pc=pc, sp=0), StackCopy(0, b""))
        assert stack.frames[0].module == owners.get(pc)


def test_upper_remnant_keeps_its_place_in_the_file(x86, sample):
    space, *thread = sample
    space.map(x86.base + 16, x86.base + 0x800, 0, "//anon")
    assert functions(Unwinder().unwind(space, *thread)) == ["leaf", "middle", "outermost"]


class Reading:
    def __init__(self, read):
        self.read = read


def test_any_reader_serves_as_memory(sample):
    space, registers, copy = sample
    assert functions(Unwinder().unwind(space, registers, Reading(copy.read))) == [
        "leaf",
        "middle",
        "outermost",
    ]
    assert Unwinder().unwind(space, registers, Reading(lambda address, size: None)).end == "truncated"


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("error", [OSError("gone"), KeyboardInterrupt()])
def test_exception_from_a_reader_is_raised_again(sample, error, cache):
    def read(address, size):
        raise error

    unwinder = Unwinder(cache=cache)
    for _ in range(2):
        with pytest.raises(type(error)):
            unwinder.unwind(*sample[:2], Reading(read))
        assert unwinder.unwind(*sample).end == "complete"


def test_interrupted_walk_gives_the_stack_copy_back(sample, monkeypatch):
    """A memoryview that is still lent out can crash the collector that frees the traceback."""

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("pydwfl.unwind.walker.Walker.serve", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        Unwinder().unwind(*sample)
    sample[2].data.release()  # raises BufferError if it is lent out
    assert "of_copy" in [entry.name for entry in caught.traceback]


def test_reader_cannot_pull_the_walk_from_under_itself(sample):
    unwinder, space = Unwinder(), sample[0]
    for meddle in lambda: unwinder.unwind(*sample), lambda: space.unmap(0, 1 << 60):
        with pytest.raises(pydwfl.Error, match="`read`"):
            unwinder.unwind(*sample[:2], Reading(lambda address, size, meddle=meddle: meddle()))


def test_threads_share_unwinders_and_spaces(sample):
    unwinders = [Unwinder(), Unwinder(cache=False)]
    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda n: functions(unwinders[n % 2].unwind(*sample)), range(400)))
    assert names == [["leaf", "middle", "outermost"]] * 400


def test_registers_from_perf(x86):
    # ax bx cx dx si di bp sp ip flags cs ss r8-r15, as perf's default mask selects them.
    values = [0, SP + 16, 0, 0, 0, 0, 0, SP, x86.leaf, 0, 0, 0, *[0] * 8]
    stack = x86.stack(x86.by_rbx_back, 0, 0, x86.outermost_back)
    unwinder = Unwinder()
    assert (
        unwinder.unwind(x86.space(), Registers.from_perf("amd64", 0xFF0FFF, values), stack).end == "complete"
    )
    values[1] = 2**64 - 1  # as a kernel reports a register that it had not saved
    assert (
        unwinder.unwind(x86.space(), Registers.from_perf("amd64", 0xFF0FFF, values), stack).end == "bad-frame"
    )
    only_sp_and_ip = Registers.from_perf("x86_64", 0x180, [SP, x86.leaf])
    assert (only_sp_and_ip.arch, only_sp_and_ip.pc, only_sp_and_ip.sp) == ("x86_64", x86.leaf, SP)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: Registers("vax", pc=1, sp=1), "use one of: x86_64"),
        (lambda: Registers("aarch64", pc=1, sp=1, rbx=1), "no register 'rbx'"),
        (lambda: Registers("aarch64", pc=1), "pc and sp"),
        (lambda: Registers("aarch64", pc="1", sp=1), "must be an integer"),
        (lambda: Registers.from_perf("aarch64", 0x1FFFFFFFF, [0] * 32), "selects 33 registers"),
        (lambda: Registers.from_perf("aarch64", 1 << 30, [0]), "lacks the PC or the SP"),
        (lambda: AddressSpace().map(0x2000, 0x1000, 0, "/x"), "not its size"),
        (lambda: AddressSpace().map(1, 2, 0, "/x", build_id="xyz"), "build id in hex"),
        (lambda: StackCopy(0, "text"), "bytes"),
        (lambda: Unwinder(max_stack=0), "max_stack"),
        (lambda: Unwinder().unwind(None, None, None), "takes an AddressSpace"),
        (lambda: Unwinder().unwind(AddressSpace(), Registers("arm", pc=1, sp=1), b""), "read"),
    ],
)
def test_misuse_is_explained(misuse, complaint):
    with pytest.raises(pydwfl.Error, match=complaint):
        misuse()


@given(st.data())
def test_both_paths_agree_on_any_stack(x86, data):
    code = st.sampled_from([x86.base + address for address in x86.labels.values()])
    word = st.one_of(code, st.integers(SP - 16, SP + 96), st.integers(0, 2**64 - 1))
    caching, plain, space = Unwinder(), Unwinder(cache=False), x86.space()
    for _ in range(4):
        registers = Registers("x86_64", pc=data.draw(code), sp=SP, rbx=data.draw(word), rbp=data.draw(word))
        memory = x86.stack(*data.draw(st.lists(word, max_size=12)))
        one, other = (unwinder.unwind(space, registers, memory) for unwinder in (caching, plain))
        assert (one.frames, one.end) == (other.frames, other.end)
