"""Downloads, from elfutils' server and from servers that misbehave. All listen on loopback."""

import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from pydwfl.binaries.files import download
from pydwfl.binaries.files.finder import FileRequest, Finder

from support import program, pydwfl, run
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
from support.perf_writer import CHAIN_FIELDS, IN_USER, PerfData


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path / "cache"


@contextmanager
def mock_server(answer, headers=None):
    """Gives its address, and the paths asked of it. `answer` gives bytes, or yields them bit by bit."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if headers is not None:
                headers.append(self.headers)
            pieces = answer()
            with suppress(ConnectionError):
                self.wfile.writelines([pieces] if isinstance(pieces, bytes) else pieces)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def ok(body, size=None):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (size or len(body)) + body


def status(code, *headers):
    return "\r\n".join([f"HTTP/1.0 {code} Status", *headers, "", ""]).encode()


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
    # elfutils' client takes our note of the miss as its own, so it does not notice that the server is gone.
    command = [program("debuginfod-find"), "executable", OTHER_ID]
    assert "No such file" in subprocess.run(command, capture_output=True, text=True).stderr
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
        (lambda: status(200) + library()[:-9], "the download was cut off"),
        (lambda: status(200) + library()[:8000], "the download was cut off"),
        (lambda: status(200, "X-DEBUGINFOD-SIZE: 99999") + library(), "the download was cut off"),
        (
            lambda: status(200, "Transfer-Encoding: chunked") + b"ffff\r\n" + library(),
            "the download was cut off",
        ),
        (lambda: status(206) + library(), "HTTP status 206"),
        (lambda: status(406), "the file is larger than DEBUGINFOD_MAXSIZE"),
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


@pytest.mark.parametrize("start", [b"", b"HTTP/1.0 200 OK\r\nX-Slow: ", status(200)])
def test_the_time_limit_covers_silence_headers_and_body(monkeypatch, start):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "0")
    monkeypatch.setenv("DEBUGINFOD_MAXTIME", "1")
    done = threading.Event()

    def trickle():
        yield start
        while not done.wait(0.05):
            yield start[:1]

    with mock_server(trickle) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        lookup = find(debuginfod=True)
        done.set()
    assert problems(lookup) == ["failed (the download took longer than DEBUGINFOD_MAXTIME)"]


def test_the_time_limit_is_for_all_servers_together(monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_MAXTIME", "1")
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 60 * len(first_asked))  # it takes a minute
    monkeypatch.setattr(download, "time", clock)
    with mock_server(lambda: status(404)) as (first, first_asked), mock_server(bytes) as (second, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"{first} {second}")
        lookup = find(debuginfod=True)
    assert (problems(lookup)[-1], asked) == ("not asked, as other servers used up DEBUGINFOD_MAXTIME", [])


def test_a_silent_server_leaves_time_for_the_next(monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_MAXTIME", "10")
    done = threading.Event()
    with (
        mock_server(lambda: bytes(not done.wait(60))) as (silent, _),
        mock_server(lambda: ok(library())) as (good, _),
    ):
        monkeypatch.setenv("DEBUGINFOD_URLS", " ".join([silent, *(f"{good}/{n}" for n in range(9))]))
        lookup = find(debuginfod=True)
        done.set()
    assert contents(lookup.binary) == library()


def test_zero_is_no_limit(monkeypatch):
    def slowly():
        time.sleep(0.1)
        return ok(library()[:-1], 17 << 30)

    for name in "TIMEOUT", "MAXTIME", "MAXSIZE":
        monkeypatch.setenv(f"DEBUGINFOD_{name}", "0")
    with mock_server(slowly) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert problems(find(debuginfod=True)) == ["the download was cut off"]
        monkeypatch.delenv("DEBUGINFOD_MAXSIZE")
        assert problems(find(debuginfod=True)) == ["the file is larger than DEBUGINFOD_MAXSIZE"]


def test_a_cut_file_that_another_client_cached_is_downloaded_again(cache, monkeypatch):
    put(cache / ID / "executable", library()[:-9])
    with mock_server(lambda: status(200) + library()) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert contents(find(debuginfod=True).binary) == library()


def test_a_miss_is_remembered_for_cache_miss_s(cache, monkeypatch):
    def requests_after(seconds):
        os.utime(cache / ID / "executable", (time.time() - seconds,) * 2)
        asked.clear()
        find(debuginfod=True)
        return len(asked)

    with mock_server(lambda: status(404)) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"{url} {url}/")
        find(debuginfod=True)
        assert [requests_after(500), requests_after(700)] == [0, 1]
        assert "remove this file to ask again" in problems(find(debuginfod=True))[0]
        put(cache / "cache_miss_s", b"100\n")
        assert [requests_after(50), requests_after(500)] == [0, 1]


def test_headers_and_credentials_are_sent_but_not_to_another_server(tmp_path, monkeypatch):
    put(tmp_path / "headers", b"X-Team: a:b\r\n\nno header\n: x\nEmpty:\nuser-agent: mine\nCookie: c=1")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "headers"))
    seen = []
    with mock_server(lambda: ok(library()), seen) as (other, _):
        answers = [status(302, f"Location: {other}/file"), status(302, "Location: /moved")]
        with mock_server(answers.pop, seen) as (url, _):
            monkeypatch.setenv("DEBUGINFOD_URLS", url.replace("//", "//Aladdin:open%20sesame@"))
            assert contents(find(debuginfod=True).binary) == library()
    secrets = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==", "c=1"  # the example of RFC 7617
    assert [(each["Authorization"], each["Cookie"]) for each in seen] == [secrets, secrets, (None, None)]
    assert {(each["X-Team"], each["User-Agent"], each["Empty"]) for each in seen} == {("a:b", "mine", None)}


def test_a_refusal_of_a_debug_file_is_reported_without_the_password(tmp_path, cache, monkeypatch):
    data = PerfData()
    data.event("cycles", CHAIN_FIELDS)
    data.mmap(1, 0x10000, 0x10000, str(put(tmp_path / "app", stripped(library()))))
    data.sample(1, ip=0x11000, callchain=[IN_USER, 0x11000])
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "absent"))
    with mock_server(lambda: status(401)) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url.replace("//", "//me:secret@"))
        said = pydwfl("unwind", put(tmp_path / "perf.data", data.to_bytes())).stderr
    assert f"debuginfod at {url}: refused us (HTTP status 401)" in said
    assert "DEBUGINFOD_HEADERS_FILE cannot be read" in said
    assert "secret" not in said
    assert list(cache.iterdir()) == []


def test_the_stack_command_reports_a_refusal_too(monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with mock_server(lambda: status(403)) as (url, _), subprocess.Popen([program("cat")], **pipes) as cat:
        cat.stdin.write(b"ready\n")
        cat.stdout.readline()
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert f"debuginfod at {url}: refused us (HTTP status 403)" in pydwfl("stack", cat.pid).stderr


@pytest.fixture(params=["rsa:2048 sha1 DER", "ec sha256 PEM"])
def signed(request, tmp_path, monkeypatch):
    """Gives an answer with `body`, and a trusted signature of `library()` as evmctl lays it out."""
    kind, digest, form = request.param.split()
    key, certificate = tmp_path / "key", put(tmp_path / "keys" / f"ours.{form.lower()}", b"")
    curve = ["-pkeyopt", "ec_paramgen_curve:P-256"] if kind == "ec" else []
    outputs = "-keyout", key, "-out", certificate, "-outform", form
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=test", "-newkey", kind, *curve, *outputs)
    printed = run("openssl", "dgst", f"-{digest}", "-hex", "-sign", key, put(tmp_path / "file", library()))
    value = printed.split()[-1]
    signature = f"0302{'02' if digest == 'sha1' else '04'}12345678{len(value) // 2:04x}{value}"
    put(tmp_path / "keys/junk.pem", b"no key")
    monkeypatch.setenv("DEBUGINFOD_IMA_CERT_PATH", f"{tmp_path}/absent:{tmp_path}/keys:")
    return lambda body: status(200, f"X-DEBUGINFOD-IMASIGNATURE: {signature}") + body


def test_an_enforcing_servers_file_needs_a_good_signature(signed, cache, monkeypatch):
    answers = [signed(library()), signed(library(factor=5)), ok(library())]
    with mock_server(answers.pop) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing ima:unknown {url} ima:ignore {url}")
        assert problems(find(debuginfod=True)) == ["it sent no IMA signature, which ima:enforcing requires"]
        assert problems(find(debuginfod=True)) == [
            "its IMA signature matches no key in DEBUGINFOD_IMA_CERT_PATH"
        ]
        assert list(cache.iterdir()) == []
        assert contents(find(debuginfod=True).binary) == library()


@pytest.mark.parametrize("lack", ["DEBUGINFOD_IMA_CERT_PATH", "pydwfl[ima]"])
def test_an_enforcing_server_is_not_asked_if_nothing_could_be_verified(monkeypatch, lack):
    monkeypatch.delenv("DEBUGINFOD_IMA_CERT_PATH", raising=False)
    if lack == "pydwfl[ima]":
        monkeypatch.delattr("pydwfl.binaries.files.ima", raising=False)
        monkeypatch.setitem(sys.modules, "pydwfl.binaries.files.ima", None)
    with mock_server(lambda: ok(library())) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing {url}/strict ima:ignore {url}/lax")
        lookup = find(debuginfod=True)
    assert lack in problems(lookup)[0]
    assert (asked, contents(lookup.binary)) == ([f"/lax/buildid/{ID}/executable"], library())
