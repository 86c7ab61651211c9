"""Prints every thread's stack, of a running process or from a core file."""

import argparse
from collections.abc import Iterator

from pydwfl.cli import options
from pydwfl.cli.console import say, warn
from pydwfl.errors import UsageError
from pydwfl.live.core.open import Core, open_core
from pydwfl.live.process.attach import Process, attach
from pydwfl.model import Frame, Stack
from pydwfl.output.destination import destination
from pydwfl.output.text import printable

_REMEDY = "say where it is with --symfs or --search"
_EXPLANATIONS = {
    "truncated": "the rest of the stack could not be read",
    "other-stack": "the caller is on another stack, which could not be read",
    "missing-binary": "{module} was not found; {remedy}",
    "mismatched-binary": "the file at hand is not the {module} that was running; {remedy}",
    "no-unwind-info": "nothing in {module} says how to find the caller",
    "unmapped": "no code is mapped at the next address",
    "bad-frame": "the next frame makes no sense; the stack may be corrupt",
    "max-stack": "raise --max-stack to see more",
    "no-user-stack": "the thread's registers could not be read",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int, nargs="?", help="a running process")
    parser.add_argument("--core", metavar="FILE", help="a core file, of any supported CPU")
    parser.add_argument("--exe", metavar="FILE", help="the core's program, if it is not where the core says")
    parser.add_argument("--no-python", dest="python", action="store_false", help="only native frames")
    options.add_unwinder_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if (arguments.pid is None) == (arguments.core is None):
        raise UsageError("give either a PID or --core FILE")
    lines = _process_lines(arguments) if arguments.core is None else _core_lines(arguments)
    text = "".join(f"{printable(line)}\n" for line in lines)
    with destination(None) as out:
        out.write(text.encode())
    return 0


def _process_lines(arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.exe:
        raise UsageError("--exe goes with --core; a running process knows its own program")
    with attach(arguments.pid, python=arguments.python, **options.unwinder_keywords(arguments)) as process:
        yield f"Process {process.pid}"
        yield from _thread_lines(process, _REMEDY)


def _core_lines(arguments: argparse.Namespace) -> Iterator[str]:
    with open_core(
        arguments.core,
        executable=arguments.exe,
        python=arguments.python,
        **options.unwinder_keywords(arguments),
    ) as core:
        if core.missing_bytes:
            say(f"{arguments.core} lacks its last {core.missing_bytes} bytes; check `ulimit -c` and the disk")
        yield f"Process {core.pid}, {core.arch}" + (
            f", dumped on signal {core.signal}" if core.signal else ""
        )
        yield from _thread_lines(core, f"{_REMEDY}, or --exe for the program")


def _thread_lines(target: Process | Core, remedy: str) -> Iterator[str]:
    threads, names = target.threads(), target.thread_names()
    if target.python_problem:
        warn(f"Python frames are missing: {target.python_problem}")
    digits = len(f"{max((pc for thread in threads.values() for pc in thread.stack.pcs), default=0):x}")
    for tid, (stack, running, holds_gil) in threads.items():
        yield ""
        name = f' "{names[tid]}"' if tid in names else ""
        state = ", ".join(["running"] * bool(running) + ["holds the GIL"] * bool(holds_gil))
        yield f"Thread {tid}{name}" + (f" ({state})" if state else "")
        for number, frame in enumerate(stack.frames):
            if frame.via == "interpreter":
                yield f"  #{number:<3} {'':{digits + 2}} {frame.function}:{frame.line}"
            else:
                yield f"  #{number:<3} 0x{frame.pc:0{digits}x} {_describe(frame)}"
        yield f"  {_describe_end(stack, remedy)}"
    for note in target.notes:
        warn(note)


def _describe(frame: Frame) -> str:
    text = frame.function or "??"
    if frame.inlined:
        text += " (inlined)"
    elif frame.offset is not None:
        text += f"+{frame.offset:#x}"
    if frame.file:
        text += f" at {frame.file}" + (f":{frame.line}" if frame.line else "")
    if frame.module:
        text += f" in {frame.module}"
        if frame.function is None and frame.address is not None:
            text += f"+{frame.address:#x}"
    return text


def _describe_end(stack: Stack, remedy: str) -> str:
    if stack.end not in _EXPLANATIONS:
        return stack.end
    last = stack.frames[-1] if stack.frames else None
    module = (last and last.module) or "the code"
    if stack.end == "missing-binary" and module.startswith("["):
        return f"{stack.end}: the code of {module} is not to be had, and the stack does not show its caller"
    if last and last.build_id and stack.end.endswith("-binary"):
        module += f" (build id {last.build_id})"
    return f"{stack.end}: {_EXPLANATIONS[stack.end].format(module=module, remedy=remedy)}"
