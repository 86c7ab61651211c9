"""`jsonl` and `script` for a `Sample` that comes from no recording, and so has no batch for C to render."""

import json

from pydwfl.model import Frame, Sample
from pydwfl.output.text import printable


def jsonl_text(sample: Sample) -> str:
    return json.dumps(sample._asdict() | {"frames": [frame._asdict() for frame in sample.frames]}) + "\n"


def script_text(sample: Sample) -> str:
    """A sample with the fields that `perf script` prints by default, and the pid."""
    seconds, nanoseconds = divmod(sample.time or 0, 10**9)
    ids, time = f"{sample.pid:7}/{sample.tid:<7}", f"{seconds:5}.{nanoseconds // 1000:06}"
    heading = f"{printable(sample.comm or '')} {ids} {time}: {sample.period:10} {sample.event}: \n"
    return heading + "".join(map(_frame_text, sample.frames)) + "\n"


def _frame_text(frame: Frame) -> str:
    name = printable(frame.function or "[unknown]") + ("" if frame.offset is None else f"+{frame.offset:#x}")
    module = "inlined" if frame.inlined else printable(frame.module or "[unknown]")
    source = f"\n  {printable(frame.file.rpartition('/')[2])}:{frame.line or 0}" if frame.file else ""
    return f"\t{frame.pc:16x} {name} ({module}){source}\n"


SAMPLE_TEXTS = {"script": script_text, "jsonl": jsonl_text}
