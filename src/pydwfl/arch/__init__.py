"""All that differs from one CPU to another. Outside this package no code names a CPU.

A CPU is one line in `registry` and one folder, which holds:

- `__init__.py`, whose `ARCHES` has a descriptor for each ABI and byte order;
- `decoder.py`, whose `DECODER` is the `Decoder` of its instructions;
- `plt.py`, whose `decode` recognises a PLT stub, if a descriptor has a `plt_alignment`.
"""

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.registry import COMPAT_VDSOS, KERNEL_PAGES, every, named, of_core, of_elf, of_recording

__all__ = ["COMPAT_VDSOS", "KERNEL_PAGES", "Arch", "every", "named", "of_core", "of_elf", "of_recording"]
