"""What unwinding yields: frames, stacks and samples.

Stored pickles name Stack, Frame, Location and InlinedCall by this module, and give their fields in order. So
those keep their names, and a new field goes last, with a default.
"""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer as Buffer  # type checkers bring their own
else:
    Buffer = object

ByteOrder: TypeAlias = Literal["little", "big"]
End: TypeAlias = Literal[
    "complete",
    "truncated",
    "missing-binary",
    "mismatched-binary",
    "no-unwind-info",
    "unmapped",
    "bad-frame",
    "max-stack",
    "recorded",
    "no-user-stack",
    "other-stack",
    "skid",
    "stitched",
]
"""Why a stack ends."""
Via: TypeAlias = Literal[
    "registers", "cfi", "exidx", "signal", "stub", "frame-pointer", "recorded", "stitched", "interpreter"
]
"""How a frame was found."""
LAST_ADDRESS = (1 << 64) - 1
STRUCT_PREFIX = {"little": "<", "big": ">"}


def struct_format(fields: str, byte_order: ByteOrder, word_size: int) -> str:
    """A target's format for the `struct` module, from `fields` in which W stands for a word."""
    return STRUCT_PREFIX[byte_order] + fields.replace("W", "Q" if word_size == 8 else "I")


def as_unix_text(text: bytes) -> bytes:
    """Undoes what a Windows shell or editor does to the likes of `adb shell cat /proc/kallsyms > file`."""
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = text.decode("utf-16", "replace").encode()
    text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def decode_text(raw: bytes) -> str:
    r"""Text from a recording or a binary; bytes that are not UTF-8 become \xNN."""
    return raw.decode("utf-8", "backslashreplace")


def path_text(path: str) -> str:
    """Like `decode_text`, for a path in the file system's encoding."""
    return path if path.isascii() else decode_text(os.fsencode(path))


class InlinedCall(NamedTuple):
    """A function inlined at some address, and the line reached inside it."""

    function: str | None
    symbol: str | None
    file: str | None
    line: int | None


class Location(NamedTuple):
    """Everything known about one code address, whichever process ran it."""

    module: str | None
    build_id: str | None
    file_offset: int
    """The looked-up address as an offset in the mapped file; the run-time address if there is no file."""
    address: int | None = None
    function: str | None = None
    symbol: str | None = None
    offset: int | None = None
    kernel: bool = False
    file: str | None = None
    line: int | None = None
    inlined: tuple[InlinedCall, ...] = ()
    """Innermost first."""
    start: int | None = None
    """Where a function without a name starts, as an ELF address."""

    def moved(self, distance: int) -> "Location":
        """The Location of the address `distance` bytes on, given that it has the same function and line."""
        module, build_id, file_offset, address, function, symbol, offset, *rest = self
        address = None if address is None else address + distance
        offset = None if offset is None else offset + distance
        row = module, build_id, file_offset + distance, address, function, symbol, offset, *rest
        return tuple.__new__(Location, row)  # a third of the constructor's cost


class SharedLocations(NamedTuple):
    """The Locations of many addresses. Addresses with the same function and line share one; see `moved`."""

    shared: list[Location]
    anchors: Sequence[int]
    """The address that each of `shared` describes exactly."""
    positions: Sequence[int]
    """For each address, the index of its Location in `shared`."""

    @classmethod
    def unshared(cls, addresses: Sequence[int], locations: list[Location]) -> "SharedLocations":
        return cls(locations, addresses, range(len(addresses)))


class Frame(NamedTuple):
    """One function activation. An inlined function is a frame of its own, listed before its caller."""

    pc: int
    is_activation: bool
    module: str | None
    build_id: str | None
    address: int | None
    function: str | None
    symbol: str | None
    offset: int | None
    file: str | None
    line: int | None
    inlined: bool
    kernel: bool
    via: Via


class NamelessFrame(Frame):
    """Carries `Location.start` back to a Profile. As a field, it would break code that unpacks a Frame."""

    start: int


def frames_at(location: Location, pc: int, is_activation: bool, via: Via) -> list[Frame]:
    """The inlined frames at `location`, then the physical one."""
    module, build_id, _, address, function, symbol, offset, kernel, file, line, inlined, start = location
    new, frames = tuple.__new__, []  # a third of the constructor's cost
    for name, label, path, row in inlined:
        call = pc, is_activation, module, build_id, address, name, label, None, path, row, True, kernel, via
        frames.append(new(Frame, call))
    own = (
        pc,
        is_activation,
        module,
        build_id,
        address,
        function,
        symbol,
        offset,
        file,
        line,
        False,
        kernel,
        via,
    )
    frames.append(new(Frame, own))
    if start is not None:
        frames[-1] = nameless = new(NamelessFrame, own)
        nameless.start = start
    return frames


class Stack:
    """A call chain, innermost first, and why it ends where it does."""

    __slots__ = ("_frames", "end", "pcs", "sps")

    def __init__(
        self, pcs: list[int], end: End, name_frames: Callable[[], list[Frame]], sps: list[int] | None = None
    ) -> None:
        self.pcs = pcs
        self.sps = [] if sps is None else sps
        """Each physical frame's stack pointer. Empty in a pickle of release 0.1.0."""
        self.end = end
        self._frames: list[Frame] | Callable[[], list[Frame]] = name_frames

    @property
    def frames(self) -> list[Frame]:
        """The named frames, looked up on first use."""
        frames = self._frames  # read once, since another thread may replace it
        if not isinstance(frames, list):
            frames = self._frames = frames()
        return frames

    def __reduce__(self) -> tuple[type["Stack"], tuple[object, ...]]:
        return Stack, (self.pcs, self.end, self.frames.copy, self.sps)

    def __repr__(self) -> str:
        return f"Stack(pcs=[{', '.join(map(hex, self.pcs))}], end={self.end!r})"


class Sample(NamedTuple):
    """One sample of a recording. What was not recorded is None; `time` is in nanoseconds."""

    comm: str | None
    pid: int | None
    tid: int | None
    time: int | None
    cpu: int | None
    event: str
    period: int
    arch: str | None
    end: End
    frames: list[Frame]
