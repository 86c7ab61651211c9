"""Unwind native stacks recorded on any CPU, on any host, with elfutils' libdw."""

from importlib import import_module
from typing import TYPE_CHECKING

from pydwfl import locks  # noqa: F401 (a fork must wait for the imports below)
from pydwfl.errors import Error as Error

if TYPE_CHECKING:
    from pydwfl.fleet import profile_files as profile_files
    from pydwfl.live.core.open import Core as Core
    from pydwfl.live.core.open import open_core as open_core
    from pydwfl.live.process.address_space import AddressSpace as AddressSpace
    from pydwfl.live.process.attach import Process as Process
    from pydwfl.live.process.attach import attach as attach
    from pydwfl.live.process.own_thread import capture as capture
    from pydwfl.live.target import Thread as Thread
    from pydwfl.model import End as End
    from pydwfl.model import Frame as Frame
    from pydwfl.model import Sample as Sample
    from pydwfl.model import Stack as Stack
    from pydwfl.model import Via as Via
    from pydwfl.output.formats import write_profile as write_profile
    from pydwfl.perf.recording import Recording as Recording
    from pydwfl.perf.recording import open as open
    from pydwfl.profile import Profile as Profile
    from pydwfl.profile import ProfileFrame as ProfileFrame
    from pydwfl.profile import ProfileStack as ProfileStack
    from pydwfl.scripting.runner import run_script as run_script
    from pydwfl.unwind.memory import Memory as Memory
    from pydwfl.unwind.memory import StackCopy as StackCopy
    from pydwfl.unwind.registers import Registers as Registers
    from pydwfl.unwind.unwinder import Unwinder as Unwinder

    __version__: str

# Loaded on first use, so that a command pays only for what it needs and a missing libdw is a plain error.
_HOMES = {
    "AddressSpace": "live.process.address_space",
    "Core": "live.core.open",
    "End": "model",
    "Frame": "model",
    "Memory": "unwind.memory",
    "Process": "live.process.attach",
    "Profile": "profile",
    "ProfileFrame": "profile",
    "ProfileStack": "profile",
    "Recording": "perf.recording",
    "Registers": "unwind.registers",
    "Sample": "model",
    "Stack": "model",
    "StackCopy": "unwind.memory",
    "Thread": "live.target",
    "Unwinder": "unwind.unwinder",
    "Via": "model",
    "attach": "live.process.attach",
    "capture": "live.process.own_thread",
    "open": "perf.recording",
    "open_core": "live.core.open",
    "profile_files": "fleet",
    "run_script": "scripting.runner",
    "write_profile": "output.formats",
}


def _load(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("pydwfl")
    if name not in _HOMES:
        raise AttributeError(f"module 'pydwfl' has no attribute {name!r}")
    return getattr(import_module(f"pydwfl.{_HOMES[name]}"), name)


# Hidden from type checkers, which would accept any misspelt name, and cannot read such an __all__.
if not TYPE_CHECKING:
    __all__ = ["Error", *_HOMES]

    def __getattr__(name):
        globals()[name] = value = _load(name)
        return value

    def __dir__():
        return sorted([*__all__, "__version__"])
