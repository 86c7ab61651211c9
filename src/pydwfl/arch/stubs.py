"""What the decoders of PLT stubs share."""

from typing import NamedTuple, Protocol

from pydwfl.arch.descriptor import Arch


class Code(NamedTuple):
    data: bytes | memoryview
    address: int
    plt_got: int | None
    """The address that DT_PLTGOT gives."""
    got: int | None
    """The address of the .got section."""

    def words(self) -> list[int]:
        """The little-endian 32-bit instructions, then zeros so that a decoder may look ahead."""
        return [int.from_bytes(self.data[offset : offset + 4], "little") for offset in range(0, 32, 4)]


class Jump(NamedTuple):
    start: int
    size: int
    slot: int


class StubDecoder(Protocol):
    """A module of this package."""

    ALIGNMENT: int

    def decode(self, arch: Arch, code: Code) -> Jump | None:
        """The stub that starts exactly where `code` does."""
