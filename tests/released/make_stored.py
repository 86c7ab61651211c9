"""Writes stored/: the files that a user of a release may have kept, and what that release read in them.

Run it only with the release itself, 0.1.0 (commit a09725c): PYTHONPATH=RELEASE/src python make_stored.py
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pydwfl

STORED = Path(__file__).with_name("stored")
DEMO = Path(__file__).resolve().parents[2] / "examples/demo"
FIRST_SAMPLES = ",5.0"

options = {"symfs": DEMO / "sysroot", "lines": True}
with pydwfl.open(DEMO / "perf.data", time=FIRST_SAMPLES, **options) as recording:
    profile = recording.profile()

sample = json.loads((DEMO.parent / "one_sample.json").read_text())
values = {name: int(value, 16) for name, value in sample["registers"].items()}
space = pydwfl.AddressSpace()
space.map(*(int(sample["mapping"][key], 16) for key in ("start", "end", "offset")), sample["mapping"]["path"])
memory = pydwfl.StackCopy(values["sp"], bytes.fromhex("".join(sample["stack"])))
stack = pydwfl.Unwinder(**options).unwind(space, pydwfl.Registers(sample["arch"], **values), memory)
for _ in range(3):
    profile.add_stack(stack, event="by hand", pid=7, tid=8, period=1 << 40)

(STORED / "profile.pickle").write_bytes(pickle.dumps(profile))
(STORED / "stack.pickle").write_bytes(pickle.dumps(stack))
unwind = [sys.executable, "-m", "pydwfl", "unwind", DEMO / "perf.data", "--symfs", DEMO / "sysroot"]
subprocess.run([*unwind, "--time", FIRST_SAMPLES, "-o", STORED / "chains.data"], check=True)

with pydwfl.open(STORED / "chains.data", **options) as recording:
    samples = [[*each[:-1], [[frame.pc, frame.function] for frame in each.frames]] for each in recording]
contents = {
    "locations": profile.locations,
    "entries": [[context, list(chain), count, period] for context, chain, count, period in profile],
    "stack": [stack.pcs, stack.end, stack.frames],
    "samples": samples,
}
(STORED / "contents.json").write_text(json.dumps(contents) + "\n")
