"""Demangling, against binutils and names known from their source."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pydwfl.binaries.symbols.namer import Namer

from support import run


@pytest.mark.parametrize(
    ("symbol", "function", "as_perf"),
    [
        ("_ZN2ns4leafEv", "ns::leaf()", "ns::leaf"),
        ("_ZNK1A3getEi", "A::get(int) const", "A::get"),
        ("_Z4takeILm8EEvv", "void take<8ul>()", "take<8ul>"),
        ("_Z3fooi.cold", "foo(int) (.cold)", "foo"),
        ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()", "non-virtual thunk to A::f()"),
        ("_ZZ4mainENK3$_0clEi", "main::$_0::operator()(int) const", "main::$_0::operator()"),
        (
            "_ZGTtNK1A4whatEv",
            "transaction clone for A::what() const",
            "transaction clone for A::what() const",
        ),
        ("f", "f", "f"),
        ("_Zbroken", "_Zbroken", "_Zbroken"),
        ("_Read", "_Read", "_Read"),
        ("py::run:/app@2/main.py", "py::run:/app@2/main.py", "py::run:/app@2/main.py"),
    ],
)
def test_spelling(symbol, function, as_perf):
    assert Namer().function_name(symbol) == function
    assert Namer(parameters=False).function_name(symbol) == as_perf
    assert Namer(demangle=False).function_name(symbol) == symbol


def test_names_without_parameters_are_those_of_binutils():
    """perf asks the same demangler. Only the abbreviations of std's strings and streams differ."""
    library = run("g++", "-print-file-name=libstdc++.so").strip()
    symbols = re.findall(r" [TW] (_Z\w+)", run("nm", "-D", library))
    symbols = [symbol for symbol in symbols if not re.search("S[sdio]", symbol)]
    expected = run("c++filt", "--no-params", "--no-verbose", input="\n".join(symbols)).splitlines()
    found = map(Namer(parameters=False).function_name, symbols)
    wrong = [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]]
    assert len(wrong) < 0.01 * len(symbols), wrong[:5]


@pytest.mark.parametrize(
    "symbol",
    [
        "_ZN48_$LT$demo..Point$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE",
        "_ZN48_$LT$demo..Point$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE.llvm.1234",
        "_RNvXCs1234_4demoNtB2_5PointNtNtCs5678_4core3fmt5Debug3fmt",
    ],
)
@pytest.mark.parametrize("parameters", [True, False])
def test_rust(symbol, parameters):
    assert Namer(parameters=parameters).function_name(symbol) == "<demo::Point as core::fmt::Debug>::fmt"


@pytest.mark.parametrize("parameters", [True, False])
def test_a_signature_in_gccs_own_mangling_does_not_hide_the_name(parameters):
    symbol = (
        "_ZSt4swapIiENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_constructible"
        "IS4_ESt18is_move_assignableIS4_EEE5valueEvE4typeERS4_SE_"
    )
    assert "std::swap<int>" in Namer(parameters=parameters).function_name(symbol)


def test_names_that_explode_are_cut_short():
    doubling = "_Z1f1a1bIS_S_E" + "".join(f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert Namer().function_name(doubling) == "f"
    deep = "_Z1f" + "P" * 500_000 + "i"
    assert Namer().function_name(deep) in (deep, "f")


@given(st.sampled_from(["_Z", "_ZN", "_R"]), st.text("0123NESIT_KPFvi$.@\0é"), st.booleans())
def test_any_text_gets_a_name(prefix, rest, parameters):
    assert Namer(parameters=parameters).function_name(prefix + rest)


def test_no_library_is_imported_for_plain_names():
    script = (
        "import sys; from pydwfl.binaries.symbols.namer import Namer; Namer().function_name('main');"
        "print({'pycxxfilt', 'multi_demangle'} & sys.modules.keys())"
    )
    assert run(sys.executable, "-c", script).strip() == "set()"
