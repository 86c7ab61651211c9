"""Recordings of packaged programs, as they are installed, with perf's default 8 KB of stack."""

import functools
import glob
import os
import shutil
import sys
import tempfile

import pytest

from benchmarks.workloads import PROGRAMS, kept, record

from support import program, run

_record = functools.partial(record, event="cpu-clock:u", per_second=999)


@kept
def packaged_postgres(folder):
    """In single-user mode, which opens no socket. It refuses to run as root."""
    tools = max(glob.glob("/usr/lib/postgresql/*/bin"), default="")
    as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.getuid() == 0 else []
    with tempfile.TemporaryDirectory() as data, open(PROGRAMS / "sales.sql") as queries:
        if as_user:
            shutil.chown(data, "nobody")
        run(*as_user, program(os.path.join(tools, "initdb")), "--no-sync", data, cwd=data)
        _record(
            folder,
            *as_user,
            os.path.join(tools, "postgres"),
            "--single",
            "-FD",
            data,
            "postgres",
            stdin=queries,
        )


@kept
def packaged_gofmt(folder):
    sources = os.path.join(run("go", "env", "GOROOT").strip(), "src")
    _record(folder, program("gofmt"), "-l", f"{sources}/net/", f"{sources}/crypto/", f"{sources}/math/")


@kept
def packaged_node(folder):
    _record(folder, program("node"), PROGRAMS / "orders.js")


@kept
def packaged_java(folder):
    _record(folder, program("java"), "-XX:+PreserveFramePointer", PROGRAMS / "Words.java")


@kept
def packaged_pandas(folder):
    pytest.importorskip("pandas")
    _record(folder, sys.executable, PROGRAMS / "frames.py")


@kept
def packaged_clang(folder):
    _record(folder, program("clang++"), "-O2", "-c", PROGRAMS / "word_index.cpp", per_second=499)


@kept
def packaged_openssl(folder):
    ciphers = "sha256", "sha512", "aes-128-cbc", "rsa2048", "ecdsap256"
    _record(folder, program("openssl"), "speed", "-seconds", 1, "-bytes", 16384, *ciphers)


RECORDINGS = {
    "PostgreSQL": packaged_postgres,
    "gofmt, stripped": packaged_gofmt,
    "node, no flags": packaged_node,
    "Java, frame pointers": packaged_java,
    "pandas": packaged_pandas,
    "clang++": packaged_clang,
    "openssl speed": packaged_openssl,
}
