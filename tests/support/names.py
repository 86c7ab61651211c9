"""Opening a file for naming, and what independent tools say about its addresses."""

import json
import re

from elftools.elf.elffile import ELFFile

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import Elf

from support import ROOT, run

SOURCES = ROOT / "tests" / "programs" / "names"


def open_binary(path, debug=None, dwz=None):
    """The file, with exactly the related files given."""
    return Binary(
        Elf.open(str(path)),
        lambda _: debug and open_binary(debug, dwz=dwz),
        lambda _: dwz and open_binary(dwz),
    )


def locate(binary, addresses, **options):
    return Namer(**options).locate(binary, "module", list(addresses))


def name_at(binary, address):
    (location,) = locate(binary, [address], inline=False)
    return location.function


def symbol_values(path):
    """The address of each symbol, according to pyelftools."""
    with open(path, "rb") as stream:
        table = ELFFile(stream).get_section_by_name(".symtab")
        return {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}


def instruction_addresses(path):
    listing = run("objdump", "-d", "--no-show-raw-insn", "-j", ".text", path)
    return [int(address, 16) for address in re.findall(r"^ +([0-9a-f]+):\t", listing, re.MULTILINE)]


def chain_of(location):
    """The (symbol, file, line) of each frame, innermost first. DWARF does not name the last."""
    inlined = [(call.symbol, call.file, call.line) for call in location.inlined]
    return [*inlined, (None, location.file, location.line)]


def llvm_chains(path, addresses):
    """What `chain_of` should give for each address."""
    options = "--output-style=JSON", "--no-demangle", f"--obj={path}"
    answers = run("llvm-symbolizer", *options, input="\n".join(map(hex, addresses)))
    chains = []
    for answer in answers.splitlines():
        frames = json.loads(answer)["Symbol"]
        names = [frame["FunctionName"] for frame in frames[:-1]] + [None]
        # Without DWARF it offers the symbol table's bare file name, which is no source position.
        files = [frame["FileName"] if "/" in frame["FileName"] else None for frame in frames]
        chains.append(list(zip(names, files, [frame["Line"] or None for frame in frames], strict=True)))
    return chains
