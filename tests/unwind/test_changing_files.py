"""A long-lived `Unwinder`, while files come, go and change."""

import os

import pytest

from pydwfl import AddressSpace, Error, Registers, StackCopy, Unwinder, open_core

from support import targets
from support.cores import kernel_core
from support.elf_files import ID, OTHER_ID, debug_only, put, stripped
from support.spinners import BASE, build, code_of
from support.targets import wait_until


def process(path, build_id=None):
    space, (address, size, offset) = AddressSpace(), code_of(build("first"))
    space.map(BASE + address, BASE + address + size, offset, path, build_id)
    return space


def stack(unwinder, space, distance=64):
    registers = Registers("x86_64", pc=BASE + 0x1000 + distance, sp=0x7000)
    return unwinder.unwind(space, registers, StackCopy(0x7000, b""))


def leaf(*arguments):
    return stack(*arguments).frames[0].function


def install(path, contents):
    os.replace(put(path.with_suffix(".new"), contents), path)


@pytest.mark.parametrize("under_symfs", [False, True])
@pytest.mark.parametrize("has_id", [False, True])
def test_each_process_keeps_the_file_that_it_mapped(tmp_path, under_symfs, has_id):
    file = put(tmp_path / "app", build("first"))
    path, unwinder = ("/app", Unwinder(symfs=tmp_path)) if under_symfs else (file, Unwinder())
    old = process(path, ID * has_id)
    unread = stack(unwinder, old)
    install(file, build("other", OTHER_ID))
    assert leaf(unwinder, process(path, OTHER_ID * has_id)) == "other"
    assert (unread.frames[0].function, leaf(unwinder, old, 128)) == ("first", "first")


def test_a_forked_process_keeps_its_parents_file(tmp_path):
    file, unwinder = put(tmp_path / "app", build("first")), Unwinder()
    parent = process(file)
    stack(unwinder, parent)
    install(file, build("other", OTHER_ID))
    assert (leaf(unwinder, process(file)), leaf(unwinder, parent.copy())) == ("other", "first")


def test_a_file_that_was_replaced_before_the_first_walk_is_mismatched(tmp_path):
    file = put(tmp_path / "app", build("first"))
    space = process(file)
    install(file, build("other"))
    assert stack(Unwinder(), space).end == "mismatched-binary"


@pytest.mark.parametrize("build_id", [None, ID])
@pytest.mark.parametrize("place", ["app", "tree/deep/app"])
def test_a_file_that_appears_later_is_found(tmp_path, build_id, place):
    (tmp_path / "tree/deep").mkdir(parents=True)
    os.utime(tmp_path / "tree/deep", (0, 0))
    unwinder, space = Unwinder(search=tmp_path / "tree"), process(tmp_path / "app", build_id)
    assert stack(unwinder, space).end == "missing-binary"
    put(tmp_path / place, build("first"))
    wait_until(lambda: leaf(unwinder, space) == "first")


def test_the_right_build_takes_the_place_of_a_wrong_one(tmp_path):
    file = put(tmp_path / "app", build("other", OTHER_ID))
    unwinder, space = Unwinder(), process(file, ID)
    assert stack(unwinder, space).end == "mismatched-binary"
    install(file, build("first"))
    wait_until(lambda: leaf(unwinder, space) == "first")


def test_a_debug_file_that_appears_later_serves_new_mappings(tmp_path):
    image = build("first", ID, "-fvisibility=hidden")
    file, unwinder = put(tmp_path / "app", stripped(image)), Unwinder()
    assert leaf(unwinder, process(file, ID)) is None
    put(tmp_path / "app.debug", debug_only(image))
    wait_until(lambda: leaf(unwinder, process(file, ID)) == "first")


@pytest.mark.parametrize("build_id", [None, ID])
@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_file_that_is_overwritten_names_nothing_for_those_who_mapped_it(tmp_path, build_id, is_emptied):
    file, unwinder = put(tmp_path / "app", build("first")), Unwinder()
    os.utime(file, (0, 0))
    old = process(file, build_id)
    unread = stack(unwinder, old)
    unwinder._walker.checks.next_time = float("inf")  # a new address must be enough to notice
    put(file, b"" if is_emptied else build("other", OTHER_ID))
    assert stack(unwinder, old, 5000).end == ("missing-binary" if is_emptied else "mismatched-binary")
    assert unread.frames[0].function is None
    put(file, build("other", OTHER_ID))
    assert leaf(unwinder, process(file)) == "other"


def test_a_core_that_is_truncated_while_open(tmp_path):
    path = kernel_core(targets.build("threads", tmp_path / "threads"))
    with open_core(path) as core:
        os.truncate(path, 0)
        with pytest.raises(Error, match="shrank"):
            core.stacks()
