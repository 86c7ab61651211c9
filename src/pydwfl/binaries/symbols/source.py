"""What DWARF says about an address: the calls inlined there, and the line."""

from array import array
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import NamedTuple, TypeAlias

from pydwfl.binaries.symbols.demangle import demangle, is_mangled
from pydwfl.binaries.symbols.dwarf import Dwarf
from pydwfl.model import InlinedCall, decode_text
from pydwfl.native import enough_memory
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.tables import Memo

_MOST_SCOPES = 32  # stops a cycle
_UNKNOWN_FILE = "???"  # libdw's name for file 0 before DWARF 5

SourcePosition: TypeAlias = tuple[str | None, int | None, tuple[InlinedCall, ...]]
"""The `file`, `line` and `inlined` of a Location."""
SourceKey: TypeAlias = tuple[int, int, int, int]
"""The id of an inlined call, then a `pd_source_line`."""


class _Call(NamedTuple):
    """An inlined call, and all that does not depend on the address within it."""

    function: str | None
    symbol: str | None
    callers: tuple[InlinedCall, ...]
    host_file: str | None
    host_line: int | None


class SourceIndex:
    """Each call, name and path is turned into Python objects once, however many addresses share it."""

    def __init__(
        self, dwarf: Dwarf, function_name: Callable[[str], str], *, inline: bool, lines: bool
    ) -> None:
        self._dwarf = dwarf
        self._function_name = function_name
        self._inline = inline
        self._lines = lines
        index = enough_memory(lib.pd_source_create(dwarf.handle, dwarf.folder))
        self._index = ffi.gc(index, lib.pd_source_destroy)
        self._scopes = ffi.gc(enough_memory(lib.pd_scopes_create()), lib.pd_scopes_destroy)
        self._paths = Memo(_read_path)
        self._calls: dict[int, _Call] = {}
        self._names: dict[CData, tuple[str | None, str | None]] = {}

    def keys(self, addresses: Sequence[int]) -> list[SourceKey]:
        """For each address, what stands for its `source`, and is quicker to compare."""
        count = len(addresses)
        call_ids = ffi.new("uint32_t[]", count)
        rows = ffi.new("pd_source_line[]", count) if self._lines else ffi.NULL
        wanted = ffi.from_buffer("uint64_t[]", array("Q", addresses))
        lib.pd_source_find(self._index, wanted, count, call_ids if self._inline else ffi.NULL, rows)
        words = iter(ffi.unpack(ffi.cast("uintptr_t *", rows), 3 * count)) if self._lines else repeat(0)
        return list(zip(ffi.unpack(call_ids, count), words, words, words, strict=False))

    def source(self, key: SourceKey) -> SourcePosition:
        call_id, directory, path, line = key
        file = self._paths[directory, path]
        if not call_id:
            return file, line or None, ()
        function, symbol, callers, host_file, host_line = self._calls.get(call_id) or self._read_call(call_id)
        return host_file, host_line, (InlinedCall(function, symbol, file, line or None), *callers)

    def _read_call(self, call_id: int) -> _Call:
        found = lib.pd_source_call(self._index, call_id, self._lines)
        function, symbol = self._names.get(found.function.addr) or self._read_names(found.function)
        file = line = None
        if self._lines:
            site = found.site
            file, line = self._paths[site.directory, site.file], site.line or None
        if caller_id := found.caller:
            caller = self._calls.get(caller_id) or self._read_call(caller_id)
            callers = (InlinedCall(caller.function, caller.symbol, file, line), *caller.callers)
            call = _Call(function, symbol, callers, caller.host_file, caller.host_line)
        else:
            call = _Call(function, symbol, (), file, line)
        self._calls[call_id] = call
        return call

    def _read_names(self, die: CData) -> tuple[str | None, str | None]:
        """The function's name to show, and its symbol."""
        declaration = lib.pd_scopes_declaration(self._scopes, die)
        if symbol := _text(declaration.linkage_name):
            function: str | None = self._function_name(symbol)
        else:
            symbol = _text(declaration.name)
            function = symbol and self._qualify(symbol, declaration)
        names = self._names[die.addr] = function, symbol
        return names

    def _qualify(self, name: str, declaration: CData) -> str:
        """GCC records no linkage name for a function that is private to its unit."""
        parts = [name]
        while declaration.scope.addr and len(parts) < _MOST_SCOPES:
            declaration = lib.pd_scopes_declaration(self._scopes, declaration.scope)
            if (symbol := _text(declaration.linkage_name)) and is_mangled(symbol):
                parts.append(demangle(symbol, parameters=False))
            elif scope := _text(declaration.name):
                parts.append(scope)
            elif declaration.is_namespace:
                parts.append("(anonymous namespace)")
            else:
                parts.append("{lambda}" if parts[-1].startswith("operator()") else "{unnamed type}")
        return "::".join(reversed(parts))


def _text(pointer: CData) -> str | None:
    return (decode_text(ffi.string(pointer)) or None) if pointer else None


def _read_path(pointers: tuple[int, int]) -> str | None:
    directory, file = (_text(ffi.cast("char *", pointer)) for pointer in pointers)
    if file is None or file == _UNKNOWN_FILE:
        return None
    # libdw has put the compilation's directory before the files that lie in it, but not before the others.
    if directory is None or file.startswith(("/", f"{directory}/")):
        return file
    return f"{directory.rstrip('/')}/{file}"
