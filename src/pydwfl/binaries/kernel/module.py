"""The functions of a kernel module's file."""

from bisect import bisect_right

from pydwfl.binaries.kernel.kallsyms import KernelSymbol
from pydwfl.elf.file import SHF_EXECINSTR, Elf
from pydwfl.elf.symbols import STT_FUNC, full_table
from pydwfl.model import decode_text


class ModuleFile:
    """Covers only .text, and only if it is the first code section: the kernel places the others."""

    def __init__(self, elf: Elf) -> None:
        code = [(n, s) for n, s in enumerate(elf.sections) if s.flags & SHF_EXECINSTR and s.size]
        text = code[0][0] if code and code[0][1].name == ".text" else None
        mask = elf.arch.pc_mask if elf.arch else -1
        self._functions: list[tuple[int, int, str]] = []
        if table := full_table(elf):
            self._functions = sorted(
                (value & mask, size, decode_text(table.name_at(name)))
                for name, value, size, section, kind, _ in zip(*table.columns(), strict=True)
                if section == text and kind == STT_FUNC
            )

    def __bool__(self) -> bool:
        return bool(self._functions)

    def function_at(self, address: int, base: int) -> KernelSymbol | None:
        """The function that holds an address, when the module is loaded at `base`."""
        index = bisect_right(self._functions, address - base, key=lambda function: function[0])
        start, size, name = self._functions[index - 1]
        return KernelSymbol(name, base + start, None, True) if 0 <= address - base - start < size else None
