"""Downloads, from elfutils' server and from servers that misbehave. All listen on loopback."""

import http.server
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest

from pydwfl.binaries.files.finder import FileRequest, Finder

from support import program
from support.elf_files import (
    ID,
    OTHER_ID,
    X86_64,
    contents,
    debug_only,
    find,
    library,
    problems,
    put,
    stripped,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path / "cache"


@contextmanager
def mock_server(answer):
    """Gives its address, and the paths asked of it."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(answer())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def ok(body, size=None):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (size or len(body)) + body


@contextmanager
def real_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Most versions of debuginfod have no option to keep them off the other interfaces.
    preload = put(folder.parent / "loopback.so", library(None, "-lc", source=_BIND_TO_LOOPBACK))
    command = [program("debuginfod"), "-F", "-d", ":memory:", "-p", str(port), folder]
    with subprocess.Popen(command, env={"LD_PRELOAD": preload}, stderr=subprocess.DEVNULL) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            for kind in "executable", "debuginfo":
                while not _serves(f"{url}/buildid/{ID}/{kind}"):
                    assert server.poll() is None
                    time.sleep(0.05)
            yield url
        finally:
            server.kill()


_BIND_TO_LOOPBACK = """
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *address, socklen_t size)
{
    struct sockaddr_in6 v6 = {AF_INET6, ((struct sockaddr_in *)address)->sin_port};
    struct sockaddr_in v4 = {AF_INET, v6.sin6_port, {htonl(INADDR_LOOPBACK)}};
    v6.sin6_addr.s6_addr32[2] = htonl(0xffff);
    v6.sin6_addr.s6_addr32[3] = v4.sin_addr.s_addr;
    const void *local = address->sa_family == AF_INET6 ? (void *)&v6 : (void *)&v4;
    return syscall(SYS_bind, fd, local, size);
}
"""


def _serves(url):
    with suppress(OSError), urlopen(url, timeout=10):
        return True
    return False


def test_elfutils_server_and_then_the_cache(tmp_path, monkeypatch):
    put(tmp_path / "served/app", stripped(library()))
    put(tmp_path / "served/app.debug", debug_only(library()))
    with real_server(tmp_path / "served") as url:
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        binary = find(debuginfod=True).binary
        assert (contents(binary), contents(binary.debug_file)) == (stripped(library()), debug_only(library()))
        assert (url, None) in find(build_id=OTHER_ID, debuginfod=True).tried
    monkeypatch.setenv("DEBUGINFOD_URLS", "")
    assert contents(find(debuginfod=True).binary.debug_file) == debug_only(library())


def test_no_request_unless_asked_or_for_a_file_that_is_here(tmp_path, monkeypatch):
    with mock_server(lambda: ok(library())) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert find().binary is None
        assert find(put(tmp_path / "here", library()), debuginfod=True).binary.debug_file is None
        assert find(build_id="../../metrics", debuginfod=True).binary is None
        assert asked == []


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (lambda: ok(library(OTHER_ID)), "it sent a file with another build id"),
        (lambda: ok(b"<html>Please log in</html>"), "not an ELF file"),
        (lambda: ok(library()[:-9], len(library())), "the download was cut off"),
        (lambda: ok(bytes(200_000)), "the file is larger than DEBUGINFOD_MAXSIZE"),
        (lambda: b"HTTP/1.0 503 Busy\r\n\r\n", "HTTP status 503"),
    ],
)
def test_a_bad_answer_is_not_kept_and_the_next_server_is_asked(cache, monkeypatch, answer, problem):
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "100000")
    with mock_server(answer) as (bad, _), mock_server(lambda: ok(library())) as (good, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", bad)
        assert problems(find(debuginfod=True)) == [problem]
        assert list(cache.iterdir()) == []
        monkeypatch.setenv("DEBUGINFOD_URLS", f"{bad} {good}/")
        assert contents(find(debuginfod=True).binary) == library()


def test_a_silent_server_is_waited_for_once(monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
    done = threading.Event()
    with mock_server(lambda: bytes(not done.wait(60))) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        finder = Finder(debuginfod=True)
        lookups = [finder.find(FileRequest("/gone", build_id), X86_64) for build_id in (ID, OTHER_ID)]
        done.set()
    assert [problems(lookup) for lookup in lookups] == [["failed (timed out)"]] * 2
    assert asked == [f"/buildid/{ID}/executable"]
