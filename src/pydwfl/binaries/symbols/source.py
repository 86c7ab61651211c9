"""What DWARF says about an address: the calls inlined there, and the line."""

import posixpath
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from pydwfl.binaries.symbols.demangle import demangle, is_mangled
from pydwfl.model import InlinedCall
from pydwfl.native.symbols.dwarf import Dwarf, DwarfIndex, Entry, SourceKey, path_parts
from pydwfl.tables import Memo

if TYPE_CHECKING:
    from pydwfl.native._core import pd_declaration

_MOST_SCOPES = 32  # stops a cycle
_new = tuple.__new__  # a third of the cost of a named tuple's constructor

SourcePosition: TypeAlias = tuple[str | None, int | None, tuple[InlinedCall, ...]]
"""The `file`, `line` and `inlined` of a Location."""
_Call: TypeAlias = tuple[str | None, str | None, tuple[InlinedCall, ...], str | None, int | None]
"""What is known of an inlined call at any address: its function, symbol and callers, then the file and line
in the physical function."""


class SourceIndex:
    """Each call, name and path is turned into Python objects once, however many addresses share it."""

    def __init__(
        self, dwarf: Dwarf, function_name: Callable[[str], str], *, inline: bool, lines: bool
    ) -> None:
        self._function_name = function_name
        self._lines = lines
        self._index = DwarfIndex(dwarf, inline=inline, lines=lines)
        self.coverage = self._index.coverage
        self._paths = Memo(_read_path)
        self._calls: dict[int, _Call] = {}
        self._names: dict[object, tuple[str | None, str | None]] = {}

    def keys(self, addresses: Sequence[int], is_code: bytes) -> list[SourceKey]:
        """For each address, a key to pass to `source`. Addresses with equal keys have equal answers.

        `is_code` is 0 for each address between functions, which is not worth a search of its whole unit.
        """
        return self._index.find(addresses, is_code)

    def source(self, key: SourceKey) -> SourcePosition:
        call_id, path, line = key
        file = self._paths[path]
        if not call_id:
            return file, line or None, ()
        function, symbol, callers, host_file, host_line = self._calls.get(call_id) or self._read_call(call_id)
        return host_file, host_line, (_new(InlinedCall, (function, symbol, file, line or None)), *callers)

    def host(self, address: int) -> tuple[str | None, str | None]:
        """The name and symbol of the function whose inlined calls or lines are given at an address."""
        entry = self._index.host(address)
        return self._read_names(entry) if entry.addr else (None, None)

    def _read_call(self, call_id: int) -> _Call:
        found = self._index.call(call_id)
        function, symbol = self._names.get(found.function.addr) or self._read_names(found.function)
        file = line = None
        callers: tuple[InlinedCall, ...] = ()
        if self._lines:
            site = found.site
            file, line = self._paths[site.file], site.line or None
        if caller_id := found.caller:
            caller = self._calls.get(caller_id) or self._read_call(caller_id)
            callers = (_new(InlinedCall, (caller[0], caller[1], file, line)), *caller[2])
            file, line = caller[3:]
        call = self._calls[call_id] = function, symbol, callers, file, line
        return call

    def _read_names(self, entry: Entry) -> tuple[str | None, str | None]:
        """The function's name to show, and its symbol."""
        symbol, name, declaration = self._index.declaration(entry)
        function = self._function_name(symbol) if symbol else name and self._qualify(name, declaration)
        names = self._names[entry.addr] = function, symbol or name
        return names

    def _qualify(self, name: str, declaration: "pd_declaration") -> str:
        """Puts the scopes before a name: GCC records no linkage name for a function private to its unit."""
        parts = [name]
        while declaration.scope.addr and len(parts) < _MOST_SCOPES:
            symbol, scope, declaration = self._index.declaration(declaration.scope)
            if symbol and is_mangled(symbol):
                parts.append(demangle(symbol, parameters=False))
            elif scope:
                parts.append(scope)
            elif declaration.is_namespace:
                parts.append("(anonymous namespace)")
            else:
                parts.append("{lambda}" if parts[-1].startswith("operator()") else "{unnamed type}")
        return "::".join(reversed(parts))


def _read_path(file: int) -> str | None:
    compilation, directory, name = path_parts(file) if file else (None, None, None)
    if name is None:
        return None
    path = posixpath.join(directory or "", name)
    # DWARF 5 lists the compilation's directory, which may be relative, among the others.
    return (
        path if not compilation or path.startswith(f"{compilation}/") else posixpath.join(compilation, path)
    )
