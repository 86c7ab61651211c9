"""Which code has no caller."""

import re

import pytest

from pydwfl.unwind.steps.code import follows_call, is_outermost

from support import run
from support.cfi_oracle import WITH_LIBC, place, without_symbols
from support.machines import MACHINES
from support.names import open_binary


def functions(path):
    rows = re.findall(r"(?m)^(\w+) (\w+) [tTwW] (\S+)$", run("llvm-nm", "--print-size", path))
    return {name: range(int(start, 16) & ~1, int(start, 16) + int(size, 16)) for start, size, name in rows}


@pytest.mark.parametrize("name", sorted(set(WITH_LIBC) - {"ppc64"}))
def test_only_the_entry_and_clones_child_are_outermost(tmp_path, name):
    source = tmp_path / "thread.c"
    source.write_text(
        "#include <pthread.h>\n"
        "void *idle(void *unused) { return unused; }\n"
        "int main(void) { pthread_t thread; return pthread_create(&thread, 0, idle, 0); }\n"
    )
    executable = MACHINES[name].build(tmp_path / "thread", "-static", "-pthread", source=source)
    stripped = without_symbols(MACHINES[name], executable)
    binary, extents = open_binary(stripped), functions(executable)

    def has_no_caller(address):
        return is_outermost(place(binary, address))

    assert has_no_caller(binary.elf.entry & binary.elf.arch.pc_mask)
    clones = {name for name in extents if re.fullmatch(r"_*clone3?", name)}
    starters = clones | {name for name in extents if re.fullmatch(r"_*(start(_c)?|thread_start\w*)", name)}
    for function in extents.keys() - starters:
        if extent := extents[function]:
            assert not has_no_caller(extent.start), function
    for clone in (extents[name].start for name in clones):
        assert not has_no_caller(clone)
        returns = [place(binary, address, False) for address in range(clone, clone + 320)]
        assert any(follows_call(each) and is_outermost(each) for each in returns)


def test_a_librarys_first_function_is_no_entry(tmp_path):
    source = tmp_path / "library.c"
    source.write_text("int first(int (*call)(void)) { return call() + 1; }\n")
    run("gcc", "-O2", "-shared", "-nostdlib", "-Wl,-e,first", "-o", tmp_path / "library.so", source)
    binary = open_binary(tmp_path / "library.so")
    assert not any(is_outermost(place(binary, a)) for a in functions(tmp_path / "library.so")["first"])
