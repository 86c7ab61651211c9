"""The interface of a CPU's instruction decoder, and of the file that it decodes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import STOP, Flow, Instruction
from pydwfl.arch.registry import cpu_module
from pydwfl.arch.rule import Rule
from pydwfl.model import ByteOrder

if TYPE_CHECKING:
    from pydwfl.arch.live_frame import LiveFrame


class Function(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def size(self) -> int: ...


class Image(Protocol):
    """An ELF file, by ELF address. Reads give fewer bytes than asked for, or none, where a segment ends."""

    flags: int

    @property
    def entry(self) -> int | None:
        """The entry point, if the file is a program or a dynamic linker."""

    @property
    def is_program(self) -> bool:
        """False for a dynamic linker or static PIE, which look like any library that needs no other."""

    def read(self, address: int, size: int) -> bytes: ...

    def code_around(self, address: int) -> range:
        """The stretch of code that holds an address; empty if none does."""

    def segment(self, kind: int) -> range:
        """The first segment of a type; empty if there is none."""

    def is_stub(self, address: int) -> bool:
        """Whether the address lies in a section of the linker's stubs."""

    def function_at(self, address: int) -> Function | None: ...

    def raw_symbols(self) -> Iterable[tuple[int, int, bytes]]:
        """The value with its mode bits, the size and the first two letters of each function and label."""


class Decoder(ABC):
    """Decodes one file's instructions.

    Its addresses keep their mode bits (such as Thumb's bit 0), as a function pointer does. A "plain"
    address has them cleared.
    """

    call_sizes: tuple[int, ...] = (4,)
    """How far a return address may lie from the start of its call."""
    alignment = 4
    byte_order: ByteOrder = "little"
    direct_call: bytes = b"(?!)"
    """A pattern that matches at least at the start of each direct call."""
    frame_alignment = 1
    """The size of a frame that makes calls is a multiple of this."""

    def __init__(self, arch: Arch, image: Image) -> None:
        self.arch = arch
        self.image = image
        self._decoded: dict[int, Instruction] = {}

    @abstractmethod
    def decode(self, address: int) -> Instruction: ...

    @abstractmethod
    def clone_patterns(self) -> Iterable[tuple[bytes, int]]:
        """The bytes and mode bits of each instruction that loads the number of clone or clone3."""

    @staticmethod
    def vdso_rules(frame: LiveFrame) -> list[Rule]:
        """For a PC in a vDSO whose code we lack, the rules that the registers and the stack prove."""
        return []

    def at(self, address: int) -> Instruction:
        instruction = self._decoded.get(address)
        if instruction is None:
            plain = address & self.arch.pc_mask
            is_code = plain % self.alignment == 0 and plain in self.image.code_around(plain)
            instruction = self._decoded[address] = self.decode(address) if is_code else STOP
        return instruction

    def reachable(
        self,
        starts: list[int],
        most: int,
        within: Callable[[int], bool] = lambda _: True,
        *,
        passes_calls: bool = False,
    ) -> list[int]:
        """About `most` reachable addresses, nearest first. A path ends after a call or a system call."""
        found = list(filter(within, starts))
        for address in found:
            size, _, flow, target, conditional, _ = self.at(address)
            following = [target] if flow is Flow.JUMP and target is not None else []
            if flow is Flow.NEXT or conditional or (flow is Flow.CALL and passes_calls):
                following.append(address + size)
            if len(found) < most:
                found += [each for each in following if each not in found and within(each)]
        return found

    def number(self, address: int, size: int = 4) -> int:
        """The unsigned number at an address, in the code's byte order; zero outside the file."""
        return int.from_bytes(self.image.read(address, size), self.byte_order)

    def code_before(self, end: int, size: int) -> bytes:
        """The `size` bytes before `end`; fewer if the code starts within them."""
        start = max(end - size, self.image.code_around(end - 1).start)
        return self.image.read(start, end - start)

    def word_patterns(self, *words: int) -> list[tuple[bytes, int]]:
        return [(word.to_bytes(4, self.byte_order), 0) for word in words]

    def modes(self, pc: int) -> tuple[int, ...]:
        """The addresses to decode for a PC: one for each instruction set that it may be in."""
        return (pc,)

    def usual_mode(self, pc: int) -> int | None:
        """Chooses among several `modes` by the surrounding code; None if that is unclear."""
        return None

    def is_analysable(self, address: int) -> bool:
        """False if the frame here depends on state that we are not given, such as condition flags."""
        return True

    def is_constant(self, address: int) -> bool:
        """Whether a word among the code is known to be data."""
        return False

    def starts_constants(self, address: int) -> bool:
        """Whether data starts here, perhaps after padding."""
        return False

    def pops_arguments(self, address: int) -> bool:
        """Whether a return leaves SP higher than it was before the call."""
        return False

    def callee_overwrites_frame(self, call: int) -> bool:
        """Whether the callee is known to overwrite the registers that its caller has saved."""
        return False

    def first_case(self, jump: int) -> int | None:
        """Where a computed jump may go, if it is by a table of a known kind."""
        return None

    def fetches_pc(self, address: int) -> bool:
        """Whether an instruction that `decode` reports as no branch is a call, made only to learn the PC."""
        return False

    def calls_millicode(self, address: int) -> bool:
        """Whether this is a call of millicode, which `decode` replaces by the callee's effects."""
        return False

    def is_millicode(self, address: int) -> bool:
        """Whether the instruction is in a helper that a prologue calls to build its frame."""
        return False

    def millicode_rule(self, address: int) -> Rule | None:
        """The rule from millicode to its caller's state at the call."""
        return None

    def prologues(self, area: range) -> list[int]:
        """Likely function starts. Only for a CPU with no link register, whose saving would mark them."""
        return []

    def table_rule(self, call: int) -> tuple[Rule, int] | None:
        """The rule for a call from the CPU's own unwind table (EXIDX), and where its entry starts."""
        return None

    def uniform_area(self, address: int) -> tuple[range, int | None]:
        """Plain addresses around one that share its entry in that table, and its mode bits if those are sure.

        This and `is_peculiar` are asked only if the CPU has a `native_decoder`.
        """
        return range(address, address + 1), None

    def is_peculiar(self, area: range) -> bool:
        """Whether some instruction may mean more here than the `native_decoder` knows."""
        return True

    @staticmethod
    def index_entries(arch: Arch, segment_type: int, table: bytes, address: int) -> list[tuple[int, bool]]:
        """If a segment is the CPU's own unwind table: each entry's start, and if it describes a frame."""
        return []

    def call_before(self, return_address: int) -> int | None:
        """The call that returns to a plain address."""
        return self.call_ending_at(return_address)

    def call_ending_at(self, end: int) -> int | None:
        for size in self.call_sizes:
            instruction = self.at(end - size)
            is_call = instruction.flow is Flow.CALL and instruction.size == size
            if is_call and self._is_whole(end - size, size):
                return end - size
        return None

    def _is_whole(self, address: int, size: int) -> bool:
        """False if the bytes span two functions, and so only happen to read as an instruction."""
        start = address & self.arch.pc_mask
        function = self.image.function_at(start + size - 1)
        return function is None or function.start <= start

    def call_targets(self, area: range) -> Iterator[int]:
        """The functions that an area of code calls directly."""
        for call in map(self.call_candidate, self.possible_calls(area)):
            if call.flow is Flow.CALL and call.target is not None:
                yield call.target

    def possible_calls(self, area: range) -> Iterator[int]:
        """The addresses at which `direct_call` matches."""
        search, code = re.compile(self.direct_call, re.DOTALL).search, self.image.read(area.start, len(area))
        offset = -1
        while match := search(code, offset + 1):  # matches may overlap
            if (address := area.start + (offset := match.start())) % self.alignment == 0:
                yield address

    def call_candidate(self, address: int) -> Instruction:
        """Decodes a match of `direct_call`, which need not be the start of an instruction."""
        return self.decode(address)


def decoder_class(arch: Arch) -> type[Decoder]:
    """Imports the CPU's decoder."""
    found: type[Decoder] = cpu_module(arch.folder, "decoder").DECODER
    return found
