"""docs/api.md as released."""

import gzip
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl

from support.recordings import CASES, DEMO
from support.targets import PARKED_CHAINS, own_chains

MIXED = CASES["aarch64-and-arm"]
OUTER_FRAMES = ["render_row", "render_image", "main", "_start"]  # by raytracer.c


@pytest.fixture
def keywords(tmp_path):
    """Every keyword that all the entry points take."""
    files = {"symfs": DEMO.sysroot, "buildid_dir": tmp_path, "search": [tmp_path], "debuginfod": False}
    return files | {"inline": True, "demangle": True, "cache": True, "lines": True, "max_stack": 1024}


def read(source=MIXED.perf_data, **keywords):
    with pydwfl.open(source, search=MIXED.sysroot, **keywords) as recording:
        return list(recording)


def folded(profile, folder):
    pydwfl.write_profile(profile, folder / "out.folded")
    return (folder / "out.folded").read_text()


def test_samples_frames_and_the_summary(keywords):
    recording = pydwfl.open(source=DEMO.perf_data, kallsyms=None, vmlinux=None, by_function=False, **keywords)
    assert isinstance(recording, pydwfl.Recording)
    sample, *rest = recording
    recording.close()
    assert isinstance(sample, pydwfl.Sample)
    assert (sample.comm, sample.pid, sample.tid, sample.cpu) == ("raytracer", 120, 120, None)
    assert (sample.event, sample.arch, sample.end) == ("cpu-clock:u", "aarch64", "complete")
    assert sample.period > 0
    assert sample.time < rest[0].time

    main = sample.frames[-2]
    assert isinstance(main, pydwfl.Frame)
    assert (main.function, main.symbol, main.module, main.via) == ("main", "main", "/opt/raytracer", "cfi")
    assert not (main.is_activation or main.inlined or main.kernel)
    assert (main.pc - 1 - main.address) % 4096 == 0
    assert 0 < main.offset < main.address
    assert main.file.endswith("raytracer.c")
    assert "render_image" in (DEMO.folder / "raytracer.c").read_text().splitlines()[main.line - 1]

    summary, count = recording.summary, 1 + len(rest)
    assert (summary.name, summary.samples, summary.ends) == (str(DEMO.perf_data), count, {"complete": count})
    assert (summary.lost, summary.damage, summary.advice) == (0, [], [])
    [file] = summary.files
    assert (file.path, file.build_id, file.status, file.stacks_cut) == (
        main.module,
        main.build_id,
        "found",
        0,
    )
    assert file.found_at == str(DEMO.sysroot / "opt/raytracer")


def test_sources(monkeypatch):
    with MIXED.perf_data.open("rb") as file:
        samples = read(file)
    assert [sample.tid for sample in samples] == [sample["tid"] for sample in MIXED.samples]
    monkeypatch.chdir(MIXED.folder)
    with pydwfl.open(symfs="sysroot") as recording:
        assert list(recording) == samples
    with pytest.raises(pydwfl.Error):
        pydwfl.open("absent.data")


@pytest.mark.parametrize("name", ["pid", "tid", "comm", "event"])
def test_selecting_by_one_value_several_or_text(name):
    samples = read()
    value = getattr(samples[-1], name)
    kept = [sample for sample in samples if getattr(sample, name) == value]
    assert read(**{name: value}) == read(**{name: [value]}) == read(**{name: f"{value},99999"}) == kept
    assert read(**{name: "99999"}) == []


def test_selecting_by_time():
    samples = read()
    time = samples[3].time
    assert read(time=(None, time)) == samples[:4]
    assert read(time=(time, None)) == read(time=f"{time // 10**9}.{time % 10**9:09},") == samples[3:]


def test_profiles_add_up_merge_and_pickle(tmp_path):
    by_hand = pydwfl.Profile()
    for s in read():
        by_hand.add_stack(s, event=s.event, comm=s.comm, pid=s.pid, tid=s.tid, period=s.period)
    with pydwfl.open(MIXED.perf_data, symfs=MIXED.sysroot, by_function=True) as recording:
        profile = recording.profile()
    assert profile.events == [s.event]
    assert folded(profile, tmp_path) == folded(by_hand, tmp_path)

    profile.merge(pickle.loads(pickle.dumps(by_hand)))
    periods = [int(line.split()[-1]) for line in folded(profile, tmp_path).splitlines()]
    assert sum(periods) == 2 * sum(sample.period for sample in read())


def test_writing_profiles(tmp_path):
    profile = pydwfl.Profile()
    profile.add_stack(read(DEMO.perf_data, symfs=DEMO.sysroot)[0])
    assert profile.events == ["cpu-clock:u"]  # the release lost a Sample's own event, and said "samples"
    for name, format in [("a.folded", "folded"), ("a.html", "flamegraph"), ("a.pb.gz", "pprof")]:
        pydwfl.write_profile(profile, tmp_path / name)
        by_suffix = (tmp_path / name).read_bytes()
        pydwfl.write_profile(profile=profile, path=tmp_path / name, format=format)
        assert (tmp_path / name).read_bytes() == by_suffix
    assert ";_start;main;" in (tmp_path / "a.folded").read_text()
    assert "<html" in (tmp_path / "a.html").read_text()
    assert b"render_image" in gzip.decompress((tmp_path / "a.pb.gz").read_bytes())


def test_many_files(tmp_path):
    paths, seen = [MIXED.perf_data, tmp_path / "absent.data", MIXED.perf_data], []
    merged = pydwfl.profile_files(paths, jobs=2, on_file=seen.append, symfs=MIXED.sysroot)
    assert seen == merged.files
    assert [file.path for file in seen] == list(map(str, paths))
    assert (seen[0].summary.samples, seen[0].error) == (len(MIXED.samples), None)
    assert seen[1].summary is None
    assert "absent.data" in seen[1].error
    with ThreadPoolExecutor(2) as executor:
        other = pydwfl.profile_files(paths=paths, executor=executor, symfs=MIXED.sysroot)
    assert folded(other.profile, tmp_path) == folded(merged.profile, tmp_path) != ""


def test_running_a_script(tmp_path, capsys):
    handler = tmp_path / "handler.py"
    handler.write_text("import sys\ndef process_event(event): print(sys.argv[1], event['sample']['tid'])")
    summary = pydwfl.run_script(handler=handler, source=MIXED.perf_data, args=["tid"], symfs=MIXED.sysroot)
    assert summary.samples == len(MIXED.samples)
    assert capsys.readouterr().out.splitlines() == [f"tid {sample['tid']}" for sample in MIXED.samples]


def test_a_process_and_its_core(target, keywords):
    keywords["symfs"] = None
    with pydwfl.attach(pid=target.pid, **keywords) as process:
        assert own_chains(process.stacks()) == PARKED_CHAINS
    with pydwfl.open_core(path=target.core, executable=target.program, **keywords) as core:
        stacks = core.stacks()
    assert own_chains(stacks) == PARKED_CHAINS
    assert isinstance(stacks[target.pid], pydwfl.Stack)


def test_own_samples(sample, keywords):
    space = pydwfl.AddressSpace()
    start, end, offset, path = sample.mapping
    space.map(start=start, end=end, offset=offset, path=path, build_id=sample.build_id, image=None)
    emptied = space.copy()
    emptied.unmap(start=start, end=end)
    registers = pydwfl.Registers("aarch64", pc=sample.pc, sp=sample.sp, lr=sample.x30)
    assert (registers.arch, registers.pc, registers.sp) == ("aarch64", sample.pc, sample.sp)
    memory = pydwfl.StackCopy(sp=sample.sp, data=sample.stack)
    with pydwfl.Unwinder(**keywords) as unwinder:
        stack = unwinder.unwind(space=space, registers=registers, memory=memory)
        assert unwinder.unwind(emptied, registers, memory).end == "unmapped"
    assert (stack.pcs[0], stack.end) == (sample.pc, "complete")
    assert [frame.function for frame in stack.frames[-4:]] == OUTER_FRAMES
    assert pickle.loads(pickle.dumps(stack)).frames == stack.frames


def test_own_samples_from_an_image_perf_registers_and_any_memory(sample):
    class Memory:
        def read(self, address, size):
            return pydwfl.StackCopy(sample.sp, sample.stack).read(address, size)

    class BrokenMemory:
        def read(self, address, size):
            raise KeyError(address)

    space, image = pydwfl.AddressSpace(), (DEMO.sysroot / "opt/raytracer").read_bytes()
    space.map(*sample.mapping, bytes.fromhex(sample.build_id), image)
    values = [sample.x30, sample.sp, sample.pc]
    registers = pydwfl.Registers.from_perf(arch="aarch64", mask=0b111 << 30, values=values)
    unwinder = pydwfl.Unwinder()
    stack = unwinder.unwind(space, registers, Memory())
    with pytest.raises(KeyError):
        unwinder.unwind(space, registers, BrokenMemory())
    unwinder.close()
    assert [frame.function for frame in stack.frames[-4:]] == OUTER_FRAMES
