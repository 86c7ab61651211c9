"""Names the frames of a sample that some other tool took: its registers, stack bytes and mappings.

python examples/own_samples.py [SAMPLE.json SYSROOT]
"""

import json
import sys
from pathlib import Path

import pydwfl

HERE = Path(__file__).parent
sample_path, sysroot = sys.argv[1:] or (HERE / "one_sample.json", HERE / "demo/sysroot")
sample = json.loads(Path(sample_path).read_text())

# One AddressSpace for each process, kept up to date as it maps and unmaps code.
space = pydwfl.AddressSpace()
mapping = sample["mapping"]
start, end, offset = (int(mapping[key], 16) for key in ("start", "end", "offset"))
space.map(start, end, offset, mapping["path"], build_id=mapping["build_id"])

values = {name: int(value, 16) for name, value in sample["registers"].items()}
registers = pydwfl.Registers(sample["arch"], **values)
memory = pydwfl.StackCopy(values["sp"], bytes.fromhex("".join(sample["stack"])))

# One Unwinder for the whole run: it keeps the files open and remembers every step.
with pydwfl.Unwinder(symfs=sysroot, lines=True) as unwinder:
    stack = unwinder.unwind(space, registers, memory)
    for frame in stack.frames:
        note = " (inlined)" if frame.inlined else ""
        place = f"{frame.file}:{frame.line}" if frame.line else frame.module
        print(f"{frame.pc:#x}  {frame.function}{note}  {place}")
    print(stack.end)
