"""Everything that differs from one CPU to another, as data."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydwfl.arch.signals import SignalFrame
from pydwfl.model import ByteOrder


class StackAdjustment(NamedTuple):
    """A kind of instruction that resizes a frame: `size` bytes that start with `code`, under `mask`."""

    size: int
    code: bytes
    mask: bytes
    register: int | None = None
    """If set, the register that it changes; it then matters only while the CFA is based on that register."""


class Arch(NamedTuple):
    """One CPU, ABI and byte order. Registers go by DWARF number unless stated. Compared by identity."""

    name: str
    byte_order: ByteOrder
    elf_machine: int
    address_size: int
    """4 or 8, as the ELF class has it."""
    word_size: int
    """The size of a register saved on the stack."""

    register_names: Mapping[str, int]
    """Every register that a walk keeps track of (at most 64, numbered below 128), aliases included."""
    sp: int
    result: int
    """The register in which a system call leaves its result."""
    callee_saved: frozenset[int]

    perf_registers: Mapping[int, int]
    """perf's register index to DWARF number, for the registers whose sampled values can be trusted."""
    perf_pc: tuple[int, ...]
    """perf's indexes for the PC; the first that was sampled and is not zero counts."""
    perf_masks: tuple[int, ...]
    """The register masks that perf asks for by default."""
    perf_names: str
    """What perf calls the registers, in the order of its indexes, separated by spaces."""

    status_registers: tuple[int | None, ...]
    """What each word of the general register set (NT_PRSTATUS) holds, or None if it is of no interest."""
    status_pc: int
    """The PC's index in that set."""

    signal_frames: tuple[SignalFrame, ...]
    """The kernel's signal frame layouts, those with the most distinctive contents first."""
    folder: str
    """The CPU's folder in `pydwfl.arch`."""

    aliases: str = ""
    """A regular expression for the other names that uname and Debian have for it."""
    elf_flags: int = 0
    """The bits of e_flags that tell it from another ABI of the same machine and class."""
    libdw_since: tuple[int, int] = (0, 188)
    int64_alignment: int = 8
    """Of a 64-bit integer in a struct."""

    lr: int | None = None
    """None where a call pushes its return address."""
    millicode_lr: int | None = None
    """A second link register, for calls that a prologue makes before it has saved the first."""
    pc: int | None = None
    """The register that CFI expressions read the PC from, where there is one."""
    frame_pointer: int | None = None
    words_above_frame_pointer: int | None = None
    """In a frame whose top two words are the caller's frame pointer and the return address."""
    perf_may_call_it_64_bit: bool = False
    """A 64-bit kernel reports its own register ABI for these 32-bit tasks."""

    pc_mask: int = (1 << 64) - 1
    """The bits of a code address that are not mode flags."""
    signs_return_addresses: bool = False
    cfa_above_sp: int = 0
    """How far the CFA of the ABI's CFI lies above the caller's SP."""
    red_zone: int = 0
    """How many bytes below SP a signal handler leaves alone."""
    saves_below_sp: bool = False
    """Compilers save registers below SP, so a slot there does not mean that an epilogue popped it."""
    has_back_chain: bool = False
    """The word at SP is always the caller's SP."""
    smallest_go_frame: int = 0
    """The size of a Go frame that holds only the link register, if that is more than a word."""
    zero_return_is_outermost: bool = False
    leaf_looks_outermost: bool = False
    """libdw's backend calls the return address undefined wherever the CFI does not mention it."""

    handler_registers: frozenset[int] = frozenset()
    """The registers that an exception handler receives. Its installer saves no other scratch register."""
    handler_hint: int = 0
    """If those are callee-saved anyway: a register, tracked or not, that few but the installer save."""
    doubted_frame_size: int = 0
    """A frame up to this size may belong to assembly code whose CFI miscounts its pushes."""
    return_thunk_end: bytes = b""
    """The last pop and the one-byte return of a return thunk. GCC's CFI ignores that pop."""
    stack_adjustments: tuple[StackAdjustment, ...] = ()
    """Instructions that CFI may not describe: GCC and LLVM merge several into one row, or omit epilogues."""
    native_decoder: str = ""
    """A C function that decodes the common instructions, for a CPU whose code often has no CFI."""

    precise_events_lag: bool = False
    """A precise event's PC is an instruction that has run, and the other registers are from after it."""
    vendors_of_unknown_lag: tuple[bytes, ...] = ()
    """The makers, as CPUID names them, on whose chips those registers are from any time later."""

    plt_alignment: int | None = None
    """The alignment of PLT stubs; None if the folder's `plt.py` cannot decode them."""
    plt_symbol: str | None = None
    """A regular expression for a linker's name for a stub. Its one group is the function called."""
    stub_sections: tuple[str, ...] = ()
    """The sections that hold a linker's stubs, besides those of the PLT."""
    function_descriptors: str | None = None
    """The section that function symbols point into, in an ABI where they do not point at code."""
    python_trampolines: tuple[bytes, ...] = ()
    """The code through which CPython's builds call each Python function under `-X perf`."""

    def python_trampoline(self, size: int) -> bytes | None:
        """A perf map gives a trampoline's size but not its code. No two builds have the same size."""
        return next((code for code in self.python_trampolines if len(code) == size), None)

    @property
    def status_offset(self) -> int:
        """Where the general register set starts in a core's NT_PRSTATUS note."""
        return 32 + 10 * self.address_size  # two signal sets and four times are made of longs

    @property
    def status_size(self) -> int:
        """The size of that note, which ends with one more word."""
        return self.status_offset + (len(self.status_registers) + 1) * self.word_size

    def kernel_page_with(self, code: bytes) -> str | None:
        """The name of a page that holds signal trampolines, as ARM kernels and qemu-user provide."""
        # Only the system call at the end is the same in qemu's trampolines as in the kernel's.
        calls = (steps[-2:] for frame in self.signal_frames for steps in frame.trampolines)
        return "[sigpage]" if any(b"".join(step.code for step in call) in code for call in calls) else None

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Arch {self.name}, {self.byte_order}-endian>"


def numbered(prefix: str, numbers: Iterable[int]) -> dict[str, int]:
    """Register names such as x0, x1, ... whose suffix is their DWARF number."""
    return {f"{prefix}{number}": number for number in numbers}


def name_run(prefix: str, first: int, last: int) -> str:
    """Consecutive register names, such as "r0 r1 r2"."""
    return " ".join(f"{prefix}{number}" for number in range(first, last + 1))


def unused(count: int) -> tuple[None, ...]:
    """Slots in a register set that a walk does not need."""
    return (None,) * count


def adjustments(
    byte_order: ByteOrder, *masked: tuple[int, int], size: int = 4, register: int | None = None
) -> tuple[StackAdjustment, ...]:
    """Makes a StackAdjustment of each pair of an instruction and its mask."""
    return tuple(
        StackAdjustment(size, code.to_bytes(size, byte_order), mask.to_bytes(size, byte_order), register)
        for code, mask in masked
    )


def low_bits(count: int) -> int:
    return (1 << count) - 1


def same_numbers(numbers: Iterable[int]) -> dict[int, int]:
    """Registers that perf and DWARF number alike."""
    return {number: number for number in numbers}
