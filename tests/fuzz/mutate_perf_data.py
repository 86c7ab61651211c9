"""Corrupts recordings, and checks that every output survives them within a time and a memory cap.

    python tests/fuzz/mutate_perf_data.py --seconds 600 [--sanitize] [--keep failures] [MORE.data ...]

An exception is reported with its seed. A crash or a hang ends the run, and leaves its input as
current.data in the folder that --keep names.
"""

import argparse
import contextlib
import faulthandler
import gc
import gzip
import importlib.util
import io
import itertools
import lzma
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
MOST_MEGABYTES = 2048
MOST_SECONDS = 30
SAMPLES_KEPT = 8
TELLING_VALUES = [0, 1, 7, 8, 9, 16, 64, 0xFF, 0x1000, 0xFFF8, 0xFFFF]
TELLING_VALUES += [2**31 - 1, 2**31, 2**32 - 1, 2**61, 2**63]
TELLING_VALUES += [2**64 - n for n in (1, 8, 128, 512, 640, 4096)]
RECORD_TYPES = [1, 2, 3, 4, 7, 9, 10, 13, 17, 22, 64, 65, 66, 67, 68, 71, 78, 80, 81, 83, 32774]
COMMANDS = [
    *(["unwind", "--format", name] for name in ("script", "jsonl", "folded", "flamegraph", "pprof", "perf")),
    ["unwind", "--lines", "--no-cache"],
    ["info"],
    ["info", "--json"],
]


def corrupt(data, rng, places):
    """Changes a few fields, most of them soon after one of `places`."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 12]) if data else 0):
        width = rng.choice([1, 2, 4, 8, 8])
        distance = rng.randrange(rng.choice([8, 64, 400])) // width * width
        at = (rng.choice(places) + distance if rng.random() < 0.9 else rng.getrandbits(32)) % len(data)
        order = rng.choice(["little", "little", "big"])
        old = int.from_bytes(data[at : at + width], order)
        value = rng.choice(
            [
                rng.choice(TELLING_VALUES),
                rng.choice(RECORD_TYPES),
                old + rng.randint(-9, 9),
                old ^ 1 << rng.randrange(8 * width),
                rng.getrandbits(64),
            ]
        )
        data[at : at + width] = (value % 256**width).to_bytes(width, order)
    return bytes(data)


def made_up(rng):
    """A recording that uses every kind of record, corrupted before it is framed or compressed."""
    from support import perf_writer as writer

    data = writer.PerfData(rng.choice(["little", "big"]), rng.choice(["x86_64", "aarch64", "s390x", None]))
    for name, config in (("cpu-clock", 0), ("offcpu-time", 10), (rng.choice(["dummy", None]), 9)):
        data.event(
            name,
            ["identifier", *(field for field in writer.FIELD_BITS if rng.random() < 0.75)],
            config=config,
            flags=[flag for flag in writer.FLAG_BITS if rng.random() < 0.8],
            read_format=rng.randrange(32),
            branch_sample_type=rng.getrandbits(20),
            user_register_mask=rng.choice([0xFF0FFF, 2**33 - 1, rng.getrandbits(64)]),
        )
    data.build_id("/bin/true", "ab" * 20)
    data.comm(1, "fuzz", is_exec=True)
    data.mmap(1, 0x1000, 0x8000, "/bin/true", old=rng.random() < 0.5)
    data.mmap(-1, 2**63, 2**20, "[kernel.kallsyms]_text", 2**63, mode=writer.KERNEL)
    data.fork(2, 1)
    data.kernel_symbol(2**63 + 2**21, 64, "bpf_prog")
    data.lost(3)
    data.add(71, data.words([16, 0, 0, 0, 0]), payload=bytes(16))
    for cookie in range(SAMPLES_KEPT):
        event = rng.choice(data.events)
        data.sample(
            rng.randint(1, 2),
            event=event,
            time=rng.randrange(20_000),
            mode=rng.randint(0, 5),
            ip=0x2000,
            callchain=[writer.IN_KERNEL, 2**63, rng.choice([writer.IN_USER, writer.DEFERRED]), cookie],
            raw=data.words([1, 5, 2, writer.IN_USER, 0x2000, 0]),
            branches=[(0x2000, 0x3000)] * rng.randrange(3),
            registers=[0x2000] * event.user_register_mask.bit_count(),
            stack=rng.randbytes(64),
        )
        data.deferred_chain(1, cookie, [0x2000, 0x3000], event=event)
        data.finish_round()
    data.exit(2)
    for index in rng.sample(range(len(data.records)), rng.randrange(4)):
        data.records[index] = corrupt(data.records[index], rng, [0, 8, 64])
    form = {"pipe": rng.random() < 0.5, "compressed": rng.choice([None, None, 81, 83])}
    whole = data.to_bytes(**form, chunk=rng.choice([20, 4000]), killed=rng.random() < 0.1)
    return corrupt(whole, rng, [*range(0, 700, 8), len(whole) - 700]) if rng.random() < 0.6 else whole


def from_real(path, rng):
    """A real recording with most of its samples turned into records that are skipped."""
    data = bytearray(path.read_bytes())
    order = "big" if data.startswith(b"2ELIFREP") else "little"
    is_pipe = int.from_bytes(data[8:16], order) == 16
    at, places, samples = 16 if is_pipe else int.from_bytes(data[40:48], order), [], []
    while 0 < (kind := int.from_bytes(data[at : at + 4], order)) < 2**16:
        (samples if kind == 9 else places).append(at)
        at += max(int.from_bytes(data[at + 6 : at + 8], order), 8)
    rng.shuffle(samples)
    for start in samples[SAMPLES_KEPT:]:
        data[start : start + 4] = (200).to_bytes(4, order)
    groups = [places, samples[:SAMPLES_KEPT], range(0, 400, 8), range(at, len(data), 8)]
    return corrupt(data, rng, rng.choice([group for group in groups if group]))


def make_input(seed, recordings):
    """Gives its bytes, and the sysroot that goes with them."""
    rng = random.Random(seed)
    path = rng.choice(recordings)
    data = made_up(rng) if rng.random() < 0.6 else from_real(path, rng)
    if rng.random() < 0.05:
        data = corrupt(rng.choice([gzip.compress, lzma.compress])(data[:20_000]), rng, range(0, 4000, 8))
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data, path.parent / "sysroot"


def read_from_the_heap(path):
    """Parses copies of exactly the right size, since a sanitizer sees no overrun inside a mapping."""
    from pydwfl.native import ffi, lib
    from pydwfl.native.records.buffer import Buffer
    from pydwfl.perf.format.buffers import Buffers
    from pydwfl.perf.format.fields import sample_fields
    from pydwfl.perf.format.stream import RecordStream

    kept = []

    def heap_copy(data):
        kept.append(ffi.from_buffer(data))
        return ffi.cast("uint8_t *", kept[-1])

    def map_file(_buffers, file):
        data = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
        buffer = Buffer.__new__(Buffer)
        buffer.size = len(data)
        buffer.native = ffi.new("pd_buffer *", {"data": heap_copy(data), "size": len(data)})
        kept.append(buffer)
        return buffer

    record, sample = ffi.new("pd_record *"), ffi.new("pd_sample *")
    with mock.patch.object(Buffers, "map_file", map_file), contextlib.closing(RecordStream(path)) as stream:
        while stream.advance():
            while lib.pd_records_next(stream.queue.native, record):
                raw = ffi.buffer(record.data, record.size)[:]
                record.data = heap_copy(raw)
                if record.type == 9 and lib.pd_records_parse_sample(stream.queue.native, record, sample):
                    assert ffi.buffer(sample.stack, sample.stack_size)[:] in raw
                    sample_fields(raw, stream.events[record.event], stream.byte_order)


def run_command(words):
    from pydwfl import cli

    out, messages = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO())
    with mock.patch.multiple(sys, argv=["pydwfl", *map(str, words)], stdout=out, stderr=messages):
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code
    gc.unfreeze()  # the command line expects to exit now, and has all but turned collections off
    gc.collect()
    messages.seek(0)
    said = messages.read()
    assert status in (0, 1) and "out of memory" not in said, said


def exercise(path, sysroot, seed):
    import pydwfl
    from pydwfl.errors import InputError, OutputError
    from pydwfl.output.perf_data import write_perf_data

    from support.perf_writer import Trickle

    with contextlib.suppress(InputError):
        read_from_the_heap(path)
    piped = Trickle(path.read_bytes(), [61, 4096, 65536][seed % 3])
    with (
        contextlib.suppress(InputError, OutputError),
        pydwfl.open(piped, symfs=sysroot) as recording,
    ):
        if seed % 2:
            list(recording)
        else:
            write_perf_data(recording, mock.Mock(seekable=lambda: False))
    run_command([*COMMANDS[seed // 6 % len(COMMANDS)], path, "--symfs", sysroot])


def fuzz(seeds, seconds, recordings, folder):
    runs = failures = 0
    current, deadline = folder / "current.data", time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
        data, sysroot = make_input(seed, recordings)
        current.write_bytes(data)
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        try:
            exercise(current, sysroot, seed)
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
            current.rename(folder / f"{seed}.data")
        faulthandler.cancel_dump_traceback_later()
        runs += 1
    print(f"{runs} runs, {failures} failures")
    return bool(failures)


def run_sanitized(folder):
    """Builds the C with ASan and UBSan, and runs this script again on that build."""
    flags = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
    core = folder / "_core.abi3.so"
    subprocess.run(
        [sys.executable, ROOT / "build_dwfl.py", core], env=os.environ | {"CFLAGS": flags}, check=True
    )
    compiler = os.environ.get("CC", "cc").split()
    # ASan's hook for C++ exceptions, which the demanglers throw, needs libstdc++ from the start.
    libraries = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    settings = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": f"detect_leaks=0:hard_rss_limit_mb={MOST_MEGABYTES}",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PYTHONMALLOC": "malloc",
    }
    return subprocess.run([sys.executable, *sys.argv, "--core", core], env=os.environ | settings).returncode


def load_core(path):
    spec = importlib.util.spec_from_file_location("pydwfl.native._core", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recordings", nargs="*", type=Path, help="besides those in tests/recordings")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=sys.maxsize, help="stop after this many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--sanitize", action="store_true", help="build the C with ASan and UBSan")
    parser.add_argument("--keep", type=Path, help="a folder for the inputs that fail")
    parser.add_argument("--core", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.core:
            load_core(arguments.core)
        elif arguments.sanitize:
            return run_sanitized(Path(scratch))
        else:
            resource.setrlimit(resource.RLIMIT_AS, (MOST_MEGABYTES << 20,) * 2)
            faulthandler.enable()
        sys.path.insert(0, str(ROOT / "tests"))
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        recordings = [*sorted(ROOT.glob("tests/recordings/*/perf.data")), *arguments.recordings]
        return fuzz(seeds, arguments.seconds, recordings, folder)


if __name__ == "__main__":
    sys.exit(main())
