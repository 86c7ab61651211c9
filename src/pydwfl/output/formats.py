"""The registry of output formats. A new format is a file with its writer, and an entry in `FORMATS`."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO

from pydwfl.errors import UsageError, checked_path
from pydwfl.output.destination import destination
from pydwfl.profile import Profile

if TYPE_CHECKING:
    from pydwfl.perf.recording import Recording


class Format:
    def __init__(
        self,
        name: str,
        writer: str,
        suffixes: tuple[str, ...] = (),
        keywords: Mapping[str, bool] = {},
        settings: tuple[str, ...] = (),
        adds_up: bool = False,
        is_binary: bool = False,
    ) -> None:
        self.name = name
        self.writer = writer
        """MODULE.FUNCTION in this package, imported only when it is used. It takes a source and a file."""
        self.suffixes = suffixes
        self.keywords = keywords
        """Those of `pydwfl.open` that the format implies, such as to skip work that it does not show."""
        self.settings = settings
        """The writer's own keywords."""
        self.adds_up = adds_up
        """Whether the source is a Profile of all the recordings, rather than each Recording in turn."""
        self.is_binary = is_binary

    def write(self, source: "Profile | Recording", out: BinaryIO, **settings: object) -> None:
        """Calls the writer, with those of the `settings` that it takes."""
        module, function = self.writer.split(".")
        writer = getattr(import_module(f"pydwfl.output.{module}"), function)
        writer(source, out, **{name: settings[name] for name in self.settings if name in settings})


ADDRESSES_ONLY = {"inline": False, "lines": False, "demangle": False}
_BY_FUNCTION = {"by_function": True}
_BY_NAME = _BY_FUNCTION | {"by_thread": False}

FORMATS = {
    format.name: format
    for format in (
        Format("script", "script.write_script", (), {"like_perf": True}, ("field_lists", "nanoseconds")),
        Format("jsonl", "jsonl.write_jsonl", (".jsonl", ".ndjson", ".json")),
        Format("perf", "perf_data.write_perf_data", (".data",), ADDRESSES_ONLY, is_binary=True),
        Format("folded", "folded.write_folded", (".folded", ".collapsed"), _BY_NAME, adds_up=True),
        Format(
            "flamegraph",
            "flamegraph.write_flamegraph",
            (".html", ".htm"),
            _BY_FUNCTION | {"timeline": True},
            ("title", "base", "advice"),
            adds_up=True,
        ),
        Format("svg", "flamegraph_svg.write_svg", (".svg",), _BY_FUNCTION, ("title", "base"), adds_up=True),
        Format(
            "pprof",
            "pprof.write_pprof",
            (".pb.gz", ".pb", ".pprof", ".pprof.gz", ".prof"),
            adds_up=True,
            is_binary=True,
        ),
    )
}
PROFILE_FORMATS = tuple(name for name, format in FORMATS.items() if format.adds_up)


def format_for(path: str | None) -> str | None:
    """The name of the format that a file name's suffix stands for."""
    path = (path or "").lower()
    return next((name for name, format in FORMATS.items() if path.endswith(format.suffixes)), None)


def chosen_format(name: str | None, path: str | None) -> Format:
    """By --format and -o."""
    by_suffix = format_for(path)
    return FORMATS["svg" if (name, by_suffix) == ("flamegraph", "svg") else name or by_suffix or "script"]


def write_profile(profile: Profile, path: str | os.PathLike[str], format: str | None = None) -> None:
    """Writes "folded", "flamegraph", "svg" or "pprof"; by default as the suffix says, such as .html."""
    path = checked_path("the output", path)
    format = format or format_for(path)
    if format not in PROFILE_FORMATS:
        raise UsageError(
            f"name the file .folded, .html, .svg or .pb.gz, or pass one of the formats {PROFILE_FORMATS}"
        )
    with destination(path) as out:
        FORMATS[format].write(profile.snapshot(), out, title=os.path.basename(path))
