"""The public `AddressSpace`, which can also be read from a process."""

from typing import Self

from pydwfl.unwind import space


class AddressSpace(space.AddressSpace):
    """Which file's code lies where in a process. A new mapping replaces whatever it overlaps."""

    @classmethod
    def from_pid(cls, pid: int) -> Self:
        """What a running process has mapped now, with its vDSO, its perf map and its jitdump."""
        from pydwfl.live.process.spaces import fill_from_process

        filled = cls()
        fill_from_process(filled, pid)
        return filled
