"""How a script starts, fails and ends, from the command line and from Python."""

import os
import signal
import subprocess
import sys

import pytest

import pydwfl as library

from support import pydwfl
from support.handlers import script
from support.perf_writer import PerfData
from support.recordings import CASES

CASE = CASES["aarch64"]
COUNTING = """
import sys
count = 0
def trace_begin(): print("begin", __name__, *sys.argv[1:])
def process_event(p):
    global count
    count += 1
def trace_end(): print("end", count)
"""


def command(folder, text):
    words = "script", script(folder, text), "-i", *CASE.arguments
    return [sys.executable, "-m", "pydwfl", *map(str, words)]


def run(folder, text, *words, **options):
    return pydwfl("script", script(folder, text), "-i", *CASE.arguments, *words, **options)


def test_handlers_run_in_order_with_their_arguments(tmp_path):
    done = run(tmp_path, COUNTING, "plain", "--", "-i", "--", "--help")
    assert done.stdout == f"begin __main__ plain -i -- --help\nend {len(CASE.samples)}\n"
    assert f"{len(CASE.samples)} samples" in done.stderr
    assert run(tmp_path, COUNTING, "--quiet").stderr == ""


def test_strict_notices_a_missing_binary(tmp_path):
    pydwfl("script", script(tmp_path, COUNTING), "-i", CASE.perf_data, "--strict", status=3)


def test_a_script_may_spoil_what_it_is_given(tmp_path):
    text = """
def process_event(p):
    for entry in p["callchain"]:
        if "sym" in entry:
            print(entry["sym"].pop("name"), entry.pop("dso"))
    assert p["sample"].pop("values").pop() and not p["brstack"]
    p["brstack"].append(p.pop("comm"))
"""
    assert len(run(tmp_path, text).stdout.splitlines()) > len(CASE.samples)


def test_a_script_may_change_folder(tmp_path):
    text = "import os\nos.chdir('/')\ndef process_event(p): print(p.get('symbol'))"
    output = pydwfl("script", script(tmp_path, text), "--symfs", "sysroot", cwd=CASE.folder).stdout
    assert set(output.split()) - {"None"}


@pytest.mark.parametrize("error", ["KeyError(1)", "OSError(2, 'x')", "BrokenPipeError()"])
@pytest.mark.parametrize("place", ["if True", "def trace_begin()", "def process_event(p)", "def trace_end()"])
def test_an_exception_shows_only_the_scripts_frames(tmp_path, place, error):
    done = subprocess.run(command(tmp_path, f"{place}:\n  raise {error}"), capture_output=True, text=True)
    assert done.returncode == 1
    frames = [line for line in done.stderr.splitlines() if line.startswith("  File")]
    assert len(frames) == 1
    assert 'handler.py", line 2' in frames[0]
    assert done.stderr.splitlines()[-1].startswith(("KeyError", "FileNotFoundError", "BrokenPipeError"))


def test_an_unusable_script_gets_one_line(tmp_path):
    for path, cause in {
        tmp_path / "absent.py": "No such file",
        tmp_path: "Is a directory",
        CASE.perf_data: "not a Python script",
        script(tmp_path, "\nprint 'old'\n"): "line 2: SyntaxError",
    }.items():
        (line,) = pydwfl("script", path, "-i", CASE.perf_data, status=1).stderr.splitlines()
        assert str(path) in line
        assert cause in line


def test_exit_sets_the_status(tmp_path):
    text = "import sys\ndef process_event(p):\n  print('once')\n  sys.exit(7)"
    assert run(tmp_path, text, status=7).stdout == "once\n"


def test_open_files_are_written_out_after_the_scripts_exit_handlers(tmp_path):
    text = """
import atexit, csv, sys
table = csv.writer(open("out.csv", "w"))
atexit.register(lambda: table.writerow(["last"]))
def trace_end():
    table.writerow(["first"])
    sys.stdout.close()
"""
    run(tmp_path, text, cwd=tmp_path)
    assert (tmp_path / "out.csv").read_text().split() == ["first", "last"]


@pytest.mark.parametrize("interrupts", [False, True], ids=["closed-pipe", "ctrl-c"])
def test_being_stopped_is_quiet(tmp_path, interrupts):
    endless = command(tmp_path, "def process_event(p):\n  while True: print('line')")
    with subprocess.Popen(endless, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if interrupts:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130 if interrupts else 0)


def test_tracepoint_handlers_are_said_to_be_unsupported(tmp_path):
    handler = "def sched__sched_switch(*fields): pass\n"
    for done in run(tmp_path, handler, status=1), run(tmp_path, handler + COUNTING):
        assert "tracepoint handlers are not supported" in done.stderr
        assert "sched__sched_switch" in done.stderr


def test_tracepoint_samples_are_left_out_with_a_warning(tmp_path):
    data = PerfData()
    data.event("sched:sched_switch", type=2)
    data.sample(7)
    done = pydwfl("script", script(tmp_path, COUNTING), "-i", data.write(tmp_path / "perf.data"))
    assert done.stdout.endswith("end 0\n")
    assert "sched:sched_switch: 1 left out" in done.stderr


def test_the_function_runs_a_script_afresh_each_time(tmp_path, capsys):
    text = COUNTING + "from EventClass import *\nprint(create_event('', '', '', '', b'').event_num)"
    for _ in range(2):
        summary = library.run_script(script(tmp_path, text), CASE.perf_data, ["-x"], symfs=CASE.sysroot)
        assert capsys.readouterr().out == f"1\nbegin __main__ -x\nend {len(CASE.samples)}\n"
        assert summary.samples == len(CASE.samples)


@pytest.mark.parametrize(("ending", "error"), [("1 / 0", ZeroDivisionError), ("sys.exit(2)", SystemExit)])
def test_the_function_leaves_the_interpreter_as_it_was(tmp_path, monkeypatch, ending, error):
    def state():
        return list(sys.argv), list(sys.path), dict(sys.modules), dict(os.environ)

    library.run_script(script(tmp_path, COUNTING), CASE.perf_data, symfs=CASE.sysroot)  # loads pydwfl itself
    monkeypatch.setenv("KEPT", "1")
    script(tmp_path, "", "sibling.py")
    text = f"""
import os, sys, sibling, Core, Util
log = open(sys.argv.pop(), "w")
log.write("flushed")
sys.path.append("/added")
sys.modules["made_up"] = type(sys)("made_up")
os.environ["ADDED"] = os.environ.pop("KEPT")
def trace_end(): {ending}
"""
    before = state()
    with pytest.raises(error):
        library.run_script(script(tmp_path, text), CASE.perf_data, [tmp_path / "log"], symfs=CASE.sysroot)
    assert state() == before
    assert (tmp_path / "log").read_text() == "flushed"


def test_the_function_refuses_one_string_as_arguments(tmp_path):
    with pytest.raises(library.Error, match="list of words"):
        library.run_script(script(tmp_path, COUNTING), CASE.perf_data, "--flag")
