"""Whether the system lets us trace a process, and why not."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from pydwfl.live.process.procfs import parse_status

_CAP_SYS_PTRACE = 19
_AS_ROOT = "run this as root (sudo)"


class Privileges(NamedTuple):
    """What this process may trace."""

    uid: int
    gid: int
    may_trace_all: bool
    yama_scope: int
    has_seccomp_filter: bool

    @classmethod
    def current(cls) -> Self:
        with open("/proc/self/status", "rb") as file:
            status = parse_status(file.read())
        try:
            with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as file:
                yama_scope = int(file.read())
        except OSError:
            yama_scope = 0
        return cls(
            uid=int(status["Uid"].split()[0]),
            gid=int(status["Gid"].split()[0]),
            may_trace_all=bool(int(status["CapEff"], 16) >> _CAP_SYS_PTRACE & 1),
            yama_scope=yama_scope,
            has_seccomp_filter=status.get("Seccomp") == "2",
        )

    @property
    def traces_only_descendants(self) -> bool:
        return self.yama_scope == 1 and not self.may_trace_all

    def explain_denial(self, target: Mapping[str, str]) -> str:
        """The likeliest reason and its remedy, given the fields of the target's /proc/PID/status."""
        if tracer := int(target.get("TracerPid", 0)):
            return f"process {tracer} is already tracing it; detach that debugger or strace first"
        if self.yama_scope >= 3:
            return (
                "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot; "
                "record it with perf, or read a core file"
            )
        if not self.may_trace_all:
            return self._explain_lack_of_privilege(target)
        return (
            "a seccomp filter, a security module or a user namespace forbids ptrace; "
            "see the audit log, or run this outside the sandbox"
        )

    def _explain_lack_of_privilege(self, target: Mapping[str, str]) -> str:
        as_root = _AS_ROOT if self.uid else "give the container CAP_SYS_PTRACE (--cap-add SYS_PTRACE)"
        for field, kind, ours in ("Uid", "user", self.uid), ("Gid", "group", self.gid):
            if others := set(map(int, target.get(field, "").split())) - {ours}:
                return f"it belongs to another {kind} ({field.lower()} {min(others)}); {as_root}"
        if self.yama_scope == 2:
            return f"kernel.yama.ptrace_scope is 2, which reserves tracing for root; {as_root}"
        if self.yama_scope == 1:
            return (
                "kernel.yama.ptrace_scope is 1, which lets a process trace only its descendants; "
                f"start the target from this program, {as_root}, or `sysctl kernel.yama.ptrace_scope=0`"
            )
        sandbox = ", or a seccomp filter forbids ptrace" if self.has_seccomp_filter else ""
        return f"it holds capabilities or has made itself non-dumpable{sandbox}; {as_root}"
