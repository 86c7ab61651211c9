import random

import pytest

from pydwfl.output.short_names import fitted, short_name

NAMES = {
    "plain": "plain",
    "ns::leaf(int, char const*) const &": "ns::leaf",
    "void std::sort<int*, std::less<int> >(int*, int*)": "std::sort<…>",
    "std::pair<int, long> a::B<std::vector<int> >::get<3>() const": "a::B<…>::get<…>",
    "unsigned long f<int>(void (*)(int))": "f<…>",
    "(anonymous namespace)::Parser::run(int)": "(anonymous namespace)::Parser::run",
    "make[abi:cxx11](int) [clone .cold]": "make [clone .cold]",
    "main::{lambda(int, int)#2}::operator()(int, int) const": "main::{lambda#2}::operator()",
    "outer(int)::Local::inner()": "outer::Local::inner",
    "A::operator<(A const&)": "A::operator<",
    "A::operator>>(int)": "A::operator>>",
    "A::operator->() const": "A::operator->",
    "A::operator bool() const": "A::operator bool",
    "operator new[](unsigned long)": "operator new[]",
    "std::ostream& std::operator<< <char>(std::ostream&, char)": "std::operator<< <…>",
    "std::enable_if<(1)<(2), int>::type g<int>(int)": "g<…>",
    "std::enable_if<N < 2, int>::type h<1>(int)": "h<…>",
    "<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop": "alloc::vec::Vec<…>::drop",
    "core::ptr::drop_in_place::<alloc::string::String>": "core::ptr::drop_in_place<…>",
    "core::slice::<impl [T]>::sort::{{closure}}": "core::slice::[T]::sort::{{closure}}",
    "net/http.(*conn).serve": "net/http.(*conn).serve",
    "Ljava/lang/String;::<init>": "Ljava/lang/String;::<init>",
    "py::Outer.<locals>.inner:/usr/lib/python3/json/decoder.py": "py::Outer.<locals>.inner:decoder.py",
    "[libz.so.1+0x58a0]": "[libz.so.1+0x58a0]",
}


@pytest.mark.parametrize(("name", "short"), NAMES.items())
def test_the_functions_own_name_remains(name, short):
    assert short_name(name) == short


def test_scopes_give_way_first():
    shown = [fitted("outer::inner::function", room) for room in (22, 21, 15, 8, 5)]
    assert shown == ["outer::inner::function", "…inner::function", "…function", "function", "func…"]


def test_any_text_is_shortened_to_fit():
    dice = random.Random(1)
    for _ in range(3000):
        name = "".join(dice.choices([*"<>(){}[] a", "::", "operator", "->"], k=dice.randint(1, 14)))
        room = dice.randint(1, 12)
        assert 0 < len(fitted(short_name(name), room)) <= room, name
