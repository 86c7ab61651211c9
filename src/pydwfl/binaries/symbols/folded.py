"""Functions with equal code, which a linker or a compiler has folded into one (ICF).

All their symbols remain, but DWARF's inlined calls and lines there are those of one function.
"""

import re
from typing import TYPE_CHECKING

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.demangle import demangle, is_mangled

if TYPE_CHECKING:
    from pydwfl.binaries.symbols.source import SourceIndex


def described_symbol(binary: Binary, index: "SourceIndex", symbol_id: int) -> int:
    """Of the symbols at the same address as this one, the one whose inlined calls and lines `index` gives."""
    symbols = binary.symbols
    aliases, shown = symbols.aliases(symbol_id), symbols.by_id[symbol_id]
    function, name = index.host(shown.start) if aliases and shown else (None, None)
    # A constructor's two symbols differ only until they are demangled.
    if not function or not name or not shown or _plain(shown.name) == _plain(name):
        return symbol_id
    # A C library's public `malloc` is a true alias of its `__libc_malloc`, and the better name.
    if name.startswith("_") and not is_mangled(name) and not _may_fold(binary):
        return symbol_id
    # GCC gives no linkage name for a C++ function that is private to its unit.
    return next(
        (
            number
            for number, alias in aliases.items()
            if re.split("[.@]", alias)[0] == re.split("[.@]", name)[0]
            or (name.partition("<")[0] in alias and _plain(alias, parameters=False) == function)
        ),
        symbol_id,
    )


def _plain(symbol: str, *, parameters: bool = True) -> str:
    return demangle(symbol.partition(".")[0], parameters=parameters) if is_mangled(symbol) else symbol


def _may_fold(binary: Binary) -> bool:
    """Whether the file's linker can fold. GNU ld cannot, and it alone leaves no name in its output."""
    signatures = binary.elf.section_bytes(".comment")
    return binary.elf.has_section(".note.gnu.gold-version") or bool(re.search(b"Linker: |mold ", signatures))
