"""A denied attach says why, and what to do."""

import os
import sys

import pytest

import pydwfl
from pydwfl.live.process.permission import Privileges

from support import program, run
from support.targets import started

USER = Privileges(uid=1000, gid=1000, may_trace_all=False, yama_scope=0, has_seccomp_filter=False)
OWN_PROCESS = {"Uid": "1000 1000 1000 1000", "Gid": "1000 1000 1000 1000", "TracerPid": "0"}
COMPLAIN = """
import pydwfl, sys
try:
    pydwfl.attach(int(sys.argv[1])).stacks()
except pydwfl.Error as error:
    print(error)
"""


def without_capabilities():
    return [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def test_a_process_that_is_already_traced(restless):
    with started(restless, "traced") as child, pydwfl.attach(child.pid) as process:
        [tracer] = child.status("TracerPid")
        with pytest.raises(pydwfl.Error, match=f"process {tracer} is already tracing it; detach"):
            process.stacks()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_a_process_of_another_user():
    with started("sh", "-c", "echo ready; read line", user=65534) as child:
        complaint = run(*without_capabilities(), sys.executable, "-c", COMPLAIN, child.pid)
    assert f"cannot attach to process {child.pid}: it belongs to another user (uid 65534)" in complaint


@pytest.mark.skipif(Privileges.current().yama_scope > 0, reason="Yama would refuse first")
def test_a_process_that_is_not_dumpable(restless):
    with started(*without_capabilities(), restless, "secret") as child:
        assert "non-dumpable" in run(*without_capabilities(), sys.executable, "-c", COMPLAIN, child.pid)


@pytest.mark.parametrize(
    ("ours", "advice"),
    [
        (USER._replace(yama_scope=1), "start the target from this program"),
        (USER._replace(yama_scope=2), "reserves tracing for root; run this as root"),
        (USER._replace(yama_scope=3, may_trace_all=True), "until the next boot"),
        (USER._replace(gid=5), "another group (gid 1000)"),
        (USER._replace(uid=0), "--cap-add SYS_PTRACE"),
        (USER._replace(has_seccomp_filter=True), "seccomp"),
        (USER._replace(may_trace_all=True, yama_scope=1), "security module"),
    ],
)
def test_settings_that_a_test_cannot_change(ours, advice):
    assert advice in ours.explain_denial(OWN_PROCESS)
