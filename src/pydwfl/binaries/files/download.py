"""One request to a debuginfod server, within the limits that elfutils' settings give."""

import os
import re
import time
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import Future, wait
from email.message import Message
from http.client import HTTPException, IncompleteRead
from threading import Thread
from typing import IO, Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydwfl.elf.file import FileProblem

CUT_OFF = "the download was cut off"
_TOO_LARGE = "the file is larger than DEBUGINFOD_MAXSIZE"
_REFUSED = "refused us (HTTP status {}); give credentials in its URL or in DEBUGINFOD_HEADERS_FILE"
_STATUSES = {401: _REFUSED.format(401), 403: _REFUSED.format(403), 404: None, 406: _TOO_LARGE}
_LONGEST_WAIT = 2_000_000  # seconds; poll takes an int of milliseconds
_HEADER_LINE = re.compile(r"^([\w!#$%&'*+.^`|~-]+):[ \t]*(\S.*?)[ \t]*$", re.ASCII | re.MULTILINE)


class ServerDown(FileProblem):
    """A failure that the next request would wait for again."""


class Server:
    """A word of DEBUGINFOD_URLS. `url` lacks any credentials, so that it can be shown."""

    def __init__(self, word: str, is_enforcing: bool) -> None:
        scheme, _, rest = (word if "://" in word else f"http://{word}").partition("://")
        authority, slash, path = rest.partition("/")
        credentials, _, host = authority.rpartition("@")
        self.url = f"{scheme}://{host}{slash}{path}".rstrip("/")
        self.is_enforcing = is_enforcing
        self.headers = {}
        if credentials:
            pair = unquote_to_bytes(os.fsencode(credentials if ":" in credentials else f"{credentials}:"))
            self.headers["Authorization"] = f"Basic {b64encode(pair).decode()}"


class TimeLimit(NamedTuple):
    """DEBUGINFOD_MAXTIME is for a file, however many servers are asked for it."""

    deadline: float
    servers_left: int
    """With this one. elfutils asks them all at once, so a silent one must leave time for the others."""


class Downloader:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._timeout = _limit("DEBUGINFOD_TIMEOUT", 30, _LONGEST_WAIT)
        self.longest_time = _limit("DEBUGINFOD_MAXTIME", 1800, _LONGEST_WAIT)
        self._largest_size = _limit("DEBUGINFOD_MAXSIZE", 16 << 30, (1 << 63) - 1)
        self._headers = {"User-Agent": "pydwfl", "X-Debuginfod-Maxsize": str(self._largest_size)}
        if path := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
            try:
                self._headers |= _headers_in(path)
            except OSError as error:
                note(f"DEBUGINFOD_HEADERS_FILE cannot be read ({path}: {error.strerror}).")

    def download(self, server: Server, path: str, file: IO[bytes], limit: TimeLimit) -> Message:
        """Writes the body to `file` and returns the headers, or raises a FileProblem. Close `file` then."""
        if (seconds := limit.deadline - time.monotonic()) <= 0:
            raise FileProblem(server.url, "not asked, as other servers used up DEBUGINFOD_MAXTIME")
        timeout = (
            min(self._timeout, seconds / limit.servers_left) if limit.servers_left > 1 else self._timeout
        )
        answer = Future[Message]()

        def transfer() -> None:
            try:
                answer.set_result(self._transfer(server, path, file, timeout))
            except Exception as error:
                answer.set_exception(error)

        # A socket's timeout covers neither the name's look-up nor headers that trickle in, so a thread waits
        # for those. If it is left behind, it ends at its next timeout or its next write to the closed file.
        try:
            Thread(target=transfer, daemon=True).start()
        except RuntimeError as error:  # at a limit on memory or on threads
            raise FileProblem(server.url, f"not asked ({error})") from None
        if not wait([answer], seconds).done:
            raise ServerDown(server.url, "failed (the download took longer than DEBUGINFOD_MAXTIME)")
        return answer.result()

    def _transfer(self, server: Server, path: str, file: IO[bytes], timeout: float) -> Message:
        with _or_problem(server, lambda: self._open(server, path, timeout)) as response:
            headers: Message = response.headers
            if response.status not in (200, None):  # a file:// server has none
                raise FileProblem(server.url, f"HTTP status {response.status}")
            sizes = headers.get("Content-Length", ""), headers.get("X-Debuginfod-Size", "")
            promised = max(int(size[:20]) if size.isdecimal() else 0 for size in sizes)
            while chunk := _or_problem(server, lambda: response.read1(1 << 20)):
                if max(promised, file.tell() + len(chunk)) > self._largest_size:
                    raise FileProblem(server.url, _TOO_LARGE)
                file.write(chunk)
        if file.tell() < promised:
            raise FileProblem(server.url, CUT_OFF)
        return headers

    def _open(self, server: Server, path: str, timeout: float) -> Any:
        request = Request(f"{server.url}/{path}", headers=server.headers | self._headers)
        return build_opener(_Redirects).open(request, timeout=timeout)


class _Redirects(HTTPRedirectHandler):
    """Like curl, keeps credentials from any other scheme, host or port."""

    def redirect_request(self, req: Request, *arguments: Any, **keywords: Any) -> Request | None:
        following = super().redirect_request(req, *arguments, **keywords)
        if following and urlsplit(following.full_url)[:2] != urlsplit(req.full_url)[:2]:
            following.remove_header("Authorization")
            following.remove_header("Cookie")
        return following if following and following.type in ("http", "https") else None


def _or_problem(server: Server, call: Callable[[], Any]) -> Any:
    """Words the failure of a call that uses the network."""
    try:
        return call()
    except HTTPError as error:
        error.close()
        raise FileProblem(server.url, _STATUSES.get(error.code, f"HTTP status {error.code}")) from None
    except IncompleteRead:
        raise FileProblem(server.url, CUT_OFF) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, FileNotFoundError):  # a file:// server
            raise FileProblem(server.url, None) from None
        raise ServerDown(server.url, f"failed ({getattr(cause, 'strerror', None) or cause})") from None


def _limit(variable: str, default: int, most: int) -> int:
    """Zero or less is no limit, for which `most` stands."""
    try:
        value = int(os.environ.get(variable, default))
    except ValueError:
        return default
    return value if 0 < value < most else most


def _headers_in(path: str) -> dict[str, str]:
    """Lines of `Name: value`. Like elfutils, skips any others."""
    headers: dict[str, str] = {}
    with open(path, encoding="latin-1") as file:
        for name, value in _HEADER_LINE.findall(file.read(1 << 20)):
            earlier = headers.get(name.title())
            headers[name.title()] = f"{earlier}, {value}" if earlier else value
    return headers
