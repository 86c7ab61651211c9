"""A debuginfod client, with the settings and the cache of elfutils' own."""

import os
import tempfile
import time
from contextlib import suppress
from http.client import HTTPException
from typing import IO, Literal
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from pydwfl.elf.file import Elf, FileProblem, same_build_id

Kind = Literal["executable", "debuginfo"]


class Debuginfod:
    def __init__(self) -> None:
        urls = os.environ.get("DEBUGINFOD_URLS", "").split()
        # Words such as "ima:enforcing" are policies for elfutils' client.
        self.servers = [
            (url if "://" in url else f"http://{url}").rstrip("/")
            for url in urls
            if not url.startswith("ima:")
        ]
        self._cache = _cache_folder()
        self._timeout = _setting("DEBUGINFOD_TIMEOUT", 30)
        self._longest_time = _setting("DEBUGINFOD_MAXTIME", 1800)
        self._largest_size = _setting("DEBUGINFOD_MAXSIZE", 16 << 30)
        self._unreachable: dict[str, str] = {}

    def cache_path(self, build_id: str, kind: Kind) -> str:
        return os.path.join(self._cache, build_id, kind)

    def download(self, server: str, build_id: str, kind: Kind) -> None:
        """Puts the file at its `cache_path`, or raises a FileProblem."""
        if server in self._unreachable:
            raise FileProblem(server, self._unreachable[server])
        target = self.cache_path(build_id, kind)
        try:
            os.makedirs(self._cache, exist_ok=True)
            # It enters the cache only when whole and right: other processes read there too.
            fd, partial = tempfile.mkstemp(dir=self._cache)
            try:
                with open(fd, "wb") as file:
                    self._request(server, f"{server}/buildid/{build_id}/{kind}", file)
                if not same_build_id(Elf.open(partial).build_id or "", build_id):
                    raise FileProblem(server, "it sent a file with another build id")
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(partial, target)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(partial)
        except OSError as error:
            raise FileProblem(server, f"cannot write to the cache {self._cache} ({error.strerror})") from None

    def _request(self, server: str, url: str, file: IO[bytes]) -> None:
        deadline = time.monotonic() + self._longest_time
        try:
            with urlopen(Request(url, headers={"User-Agent": "pydwfl"}), timeout=self._timeout) as response:
                while chunk := response.read1(1 << 20):
                    if file.tell() + len(chunk) > self._largest_size:
                        raise FileProblem(server, "the file is larger than DEBUGINFOD_MAXSIZE")
                    if time.monotonic() > deadline:
                        raise TimeoutError("the download took longer than DEBUGINFOD_MAXTIME")
                    file.write(chunk)
                if file.tell() < int(response.headers.get("Content-Length", 0)):
                    raise FileProblem(server, "the download was cut off")
        except HTTPError as error:
            error.close()
            raise FileProblem(server, None if error.code == 404 else f"HTTP status {error.code}") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, FileNotFoundError):  # a file:// server
                raise FileProblem(server, None) from None
            self._unreachable[server] = f"failed ({getattr(cause, 'strerror', None) or cause})"
            raise FileProblem(server, self._unreachable[server]) from None


def _setting(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return (int(value) if value.isdecimal() else 0) or default


def _cache_folder() -> str:
    if folder := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return folder
    if os.path.isdir(former := os.path.expanduser("~/.debuginfod_client_cache")):
        return former
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client"
    )
