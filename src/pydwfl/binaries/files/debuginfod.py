"""A debuginfod client, with the settings and the cache of elfutils' own."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydwfl.atomic import replacement
from pydwfl.binaries.files.download import CUT_OFF, Downloader, Server, ServerDown, TimeLimit
from pydwfl.elf.file import SHT_NOBITS, Elf, FileProblem, same_build_id

Kind = Literal["executable", "debuginfo"]

_RETRY_AFTER = 600  # seconds; for a server that is down, and by default for a file that none had


class Debuginfod:
    """`note` is told of each failure, other than a file that a server does not have."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._servers = _servers(os.environ.get("DEBUGINFOD_URLS", ""))
        self._cache = _cache_folder()
        self._downloader = Downloader(note)
        self._down: dict[Server, tuple[float, FileProblem]] = {}

    def fetch(self, build_id: str, kind: Kind) -> Iterator[str | FileProblem]:
        """The file's path in the cache, or why a place lacks it. Taking the next may start a download."""
        path = os.path.join(self._cache, build_id, kind)
        if self._servers and self._was_missed_lately(path):
            yield FileProblem(path, "no server had it a moment ago; remove this file to ask again")
            return
        with suppress(FileProblem):
            if not _is_cut_off(Elf.open(path)):  # other clients keep such downloads
                yield path
        misses, deadline = 0, time.monotonic() + self._downloader.longest_time
        for index, server in enumerate(self._servers):
            try:
                self._download(server, build_id, kind, path, TimeLimit(deadline, len(self._servers) - index))
            except FileProblem as error:
                if error.problem:
                    self._note(f"debuginfod at {server.url}: {error.problem}.")
                else:
                    misses += 1
                yield FileProblem(server.url, error.problem)
            else:
                yield path
        if misses and misses == len(self._servers):
            self._note_miss(path)

    def _was_missed_lately(self, path: str) -> bool:
        """An empty file records a miss, for as many seconds as the cache's `cache_miss_s` says."""
        try:
            status = os.stat(path)
        except OSError:
            return False
        lifetime = _RETRY_AFTER
        with suppress(OSError, ValueError):
            lifetime = int(Path(self._cache, "cache_miss_s").read_bytes())
        return not status.st_size and time.time() - status.st_mtime < lifetime

    def _note_miss(self, path: str) -> None:
        with suppress(OSError):
            os.makedirs(self._cache, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            if os.path.exists(path) and not os.path.getsize(path):
                os.unlink(path)
            Path(path).touch(exist_ok=False)

    def _download(self, server: Server, build_id: str, kind: Kind, path: str, limit: TimeLimit) -> None:
        """Puts the file at `path` if it is whole and right, since other programs trust the cache."""
        if (down := self._down.get(server)) and time.monotonic() < down[0]:
            raise FileProblem(server.url, down[1].problem)
        check_signature = _signature_check(server)
        try:
            os.makedirs(self._cache, 0o700, exist_ok=True)
            with replacement(path, self._cache, 0o600) as (fd, partial):
                with open(fd, "wb", closefd=False) as file:
                    headers = self._downloader.download(server, f"buildid/{build_id}/{kind}", file, limit)
                signature = headers.get("X-Debuginfod-Imasignature")
                if problem := check_signature(partial, signature) or _flaw(Elf.open(partial), build_id):
                    raise FileProblem(server.url, problem)
                os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        except ServerDown as error:
            self._down[server] = time.monotonic() + _RETRY_AFTER, error
            raise
        except OSError as error:
            problem = f"cannot write to the cache {self._cache} ({error.strerror})"
            raise FileProblem(server.url, problem) from None


def _flaw(elf: Elf, build_id: str) -> str | None:
    if _is_cut_off(elf):  # the only sign, if the server gave no length
        return CUT_OFF
    return None if same_build_id(elf.build_id or "", build_id) else "it sent a file with another build id"


def _is_cut_off(elf: Elf) -> bool:
    """Judges by the file's sections if it has any, since a debug file's segments describe another file."""
    (section_table,) = elf.layout("24xWWW").unpack_from(elf.data)[2:]
    if not section_table:
        return any(s.offset + s.file_size > len(elf.data) for s in elf.loads)
    ends = [s.offset + s.size for s in elf.sections if s.size and s.type != SHT_NOBITS]
    return not ends or max(ends) > len(elf.data)


def _signature_check(server: Server) -> Callable[[str, str | None], str | None]:
    """What finds fault with a file's signature. Raises if no file could pass, to spare the download."""
    if not server.is_enforcing:
        return lambda path, signature: None
    try:
        from pydwfl.binaries.files import ima
    except ImportError:
        raise FileProblem(
            server.url, "not asked, as ima:enforcing needs `pip install 'pydwfl[ima]'`"
        ) from None
    if not (keys := ima.trusted_keys()):
        raise FileProblem(server.url, "not asked, as ima:enforcing needs a key in DEBUGINFOD_IMA_CERT_PATH")
    return lambda path, signature: ima.signature_problem(path, signature, keys)


def _servers(words: str) -> list[Server]:
    """A policy holds for the URLs that follow it. A URL counts once, under its first policy."""
    servers: dict[str, Server] = {}
    is_enforcing = False
    for word in words.split():
        if word.startswith("ima:"):
            is_enforcing = {"ima:enforcing": True, "ima:ignore": False}.get(word, is_enforcing)
        else:
            server = Server(word, is_enforcing)
            servers.setdefault(server.url, server)
    return list(servers.values())


def _cache_folder() -> str:
    if folder := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return folder
    if os.path.isdir(former := os.path.expanduser("~/.debuginfod_client_cache")):
        return former
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client"
    )
