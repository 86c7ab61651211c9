"""Demangles C++ and Rust symbols. Each library is imported when it is first needed."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

# These patterns are compiled on first use: most runs need none of them.
_LEGACY_RUST = r"17h[0-9a-f]{16}E(\.|$)"
_BACK_REFERENCE = r"[ST][0-9A-Z]*_"
# LLVM's demangler limits neither its recursion nor its output, which each back reference can double.
_LONGEST_FOR_LLVM = 2048
_MOST_BACK_REFERENCES = 32
_MOST_PREFIXES = 64
# Where multi-demangle's C++ differs from GNU's, which is what perf prints.
_CAST_NUMBER = r"\((unsigned int|long|unsigned long|long long|unsigned long long)\)(-?\d+)"
_SUFFIXES = {
    "unsigned int": "u",
    "long": "l",
    "unsigned long": "ul",
    "long long": "ll",
    "unsigned long long": "ull",
}
_EMPTY_PACK = r", (?=[,>)])"
_TOUCHING_BRACKETS = r"(?<!operator)>(?=>)"
_PLAIN_NAME = r"(?:\w+::)*~?(?!operator)\w+(?=\([^()]*\)(?: const)?$)"
_TRAILING_QUALIFIERS = r"(?: const| volatile| &&?)+$"


def is_mangled(symbol: str) -> bool:
    return symbol.startswith(("_Z", "_R"))


def demangle(symbol: str, *, parameters: bool) -> str:
    """A mangled C++ or Rust name, or `symbol` itself if it is not a valid one."""
    if _is_rust(symbol):
        return _bounded(parameters=False)(symbol)
    # GNU's demangler keeps the parameters of a thunk's or clone's target in any case.
    if (parameters or symbol[2:3] in ("T", "G")) and (name := _with_parameters(symbol)) != symbol:
        return name if parameters else re.sub(_TOUCHING_BRACKETS, "> ", name)
    return _without_parameters(symbol)


def gnu_demangle(symbol: str) -> str | None:
    """A C++ name exactly as libstdc++ spells it; None if that cannot, or is not installed."""
    return None if _is_rust(symbol) or not _is_small(symbol) else _libstdcxx()(symbol)


def _is_rust(symbol: str) -> bool:
    return symbol[1] == "R" or ("17h" in symbol and re.search(_LEGACY_RUST, symbol) is not None)


def _without_parameters(symbol: str) -> str:
    """Neither library reads every signature of GCC's (std::swap's, for one), but the name comes first."""
    if symbol[2:3] != "Z" and "." not in symbol and _is_small(symbol):
        with suppress(ValueError):  # LLVM's is four times as quick, and most names are plain
            if plain := re.match(_PLAIN_NAME, _llvm()(symbol) or ""):
                return plain[0]
    name_only = _bounded(parameters=False)
    for candidate in _with_prefixes(symbol):
        if (name := name_only(candidate)) != candidate:
            return re.sub(_TRAILING_QUALIFIERS, "", _respell(name))
    return symbol


def _with_prefixes(symbol: str) -> Iterator[str]:
    """The symbol, then each start of it that ends as a nested name or template arguments do."""
    yield symbol
    for end in islice(re.finditer("E", symbol[:_LONGEST_FOR_LLVM]), _MOST_PREFIXES):
        yield symbol[: end.end()]


def _with_parameters(symbol: str) -> str:
    if _is_small(symbol):
        try:
            return _llvm()(symbol) or symbol
        except ValueError:
            pass  # it lacks a few forms that GCC emits
    return _respell(_bounded(parameters=True)(symbol))


def _is_small(symbol: str) -> bool:
    return len(symbol) <= _LONGEST_FOR_LLVM and (
        symbol.count("_") <= _MOST_BACK_REFERENCES
        or len(re.findall(_BACK_REFERENCE, symbol)) <= _MOST_BACK_REFERENCES
    )


def _respell(name: str) -> str:
    if "<" not in name:
        return name
    return re.sub(_EMPTY_PACK, "", re.sub(_CAST_NUMBER, lambda cast: cast[2] + _SUFFIXES[cast[1]], name))


@cache
def _llvm() -> Callable[[str], str | None]:
    """LLVM's demangler: the faster and more exact for C++, but it always adds the parameters."""
    try:
        import pycxxfilt
    except ImportError:  # it has no wheel for some hosts
        return _libstdcxx()
    return pycxxfilt.itanium_demangle


@cache
def _libstdcxx() -> Callable[[str], str | None]:
    import ctypes

    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return lambda _: None
    cxa_demangle, free = library["__cxa_demangle"], ctypes.CDLL(None).free
    cxa_demangle.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def call(symbol: str) -> str | None:
        pointer = cxa_demangle(symbol.encode(), None, None, None)
        name = pointer and ctypes.string_at(pointer).decode(errors="backslashreplace")
        free(pointer)
        return name or None

    return call


@cache
def _bounded(*, parameters: bool) -> Callable[[str], str]:
    """multi-demangle, which returns the symbol rather than recurse too deeply or print over 4 KB."""
    try:
        from multi_demangle import DemangleOptions, demangle_symbol
    except ImportError:  # it has no wheel for some hosts
        return partial(_cxx_only, parameters=parameters)
    options = DemangleOptions.complete() if parameters else DemangleOptions.name_only()
    return partial(demangle_symbol, options=options)


def _cxx_only(symbol: str, *, parameters: bool) -> str:
    """Stands in for multi-demangle. Rust stays mangled, and a function template keeps its return type."""
    if _is_rust(symbol) or not _is_small(symbol):
        return symbol
    mangled = symbol if parameters else symbol.partition(".")[0]
    name = _libstdcxx()(mangled)
    with suppress(ValueError):
        name = name or _llvm()(mangled)
    if not name:
        return symbol
    return name if parameters or symbol[2:3] in ("T", "G") else _cut_parameters(name)


def _cut_parameters(name: str) -> str:
    signature, depth = re.sub(_TRAILING_QUALIFIERS, "", name), 0
    for position in reversed(range(len(signature))):
        depth += (signature[position] == ")") - (signature[position] == "(")
        if not depth:
            return signature[:position] if signature.endswith(")") else name
    return name
