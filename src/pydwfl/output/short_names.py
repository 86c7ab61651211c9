"""Shortens C++, Rust and Python names, so that the function's own name shows in little room."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

from pydwfl.binaries.jit.formats import PYTHON_PREFIX

_CLOSERS = {"<": ">", "(": ")", "{": "}", "[": "]"}
# An operator's brackets and spaces are part of its name. In `operator<<char>`, the second < opens a list.
_OPERATOR = r"operator\b(?:\(\)|\[]|<=>|<<(?![\w>])=?|<=?|[-+*/%^&|~!=,>]+| [^(<]+)?(?: (?=<))?"
_COMPARISON = r" (?:<[<=]?|>=) |(?<=\))<[<=]?\([^()]*\)"  # in a template's argument, as LLVM and GNU write it
_TOKEN = re.compile(rf"{_OPERATOR}|{_COMPARISON}|->|(?:(?!\boperator\b)[\w:])+|.", re.DOTALL)
_END_OF_NAME = re.compile(r"^operator|[\w'>\]}]$")
_QUALIFIERS = re.compile(r"(?<=\))(?: (?:const|volatile|&&?))+|\[abi:\w+\]")
_RUST_TRAIT = re.compile(r"^impl (?:.* for )?| as .*")
_JAVA_NAMES = ("<init>", "<clinit>")
_PYTHON_FOLDERS = re.compile(r"(?<=:)[^:]*/")


def short_name(name: str) -> str:
    """`name` without return type, parameters and template arguments; a Python function's without folders."""
    if name.startswith(PYTHON_PREFIX):
        return _PYTHON_FOLDERS.sub("", name)
    if "(" not in name and "<" not in name:
        return name
    parts = list(_parts(_QUALIFIERS.sub("", name)))
    kept: list[str] = []
    word_start = name_start = 0
    for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
        follows_name = _END_OF_NAME.search(before)
        if part == " ":
            word_start = len(kept) + 1
        elif part[0] == "(" and follows_name:
            name_start = word_start
            continue
        elif part[0] == "<" and (not before or part.startswith("<impl ")) and after.startswith("::"):
            part = _RUST_TRAIT.sub("", _without_arguments(part[1:-1]))  # <Type as Trait>::method
        elif part[0] == "<" and part not in _JAVA_NAMES and (follows_name or before.endswith("::")):
            part = "<…>"
        elif part.startswith("{lambda("):
            part = "{lambda" + part.rpartition(")")[2]
        kept.append(part)
    return "".join(kept[name_start:]).replace("::<…>", "<…>")


def columns(text: str) -> int:
    """How wide printable `text` is in a terminal."""
    return len(text) if text.isascii() else sum(map(_columns_of, text))


def clipped(text: str, room: int) -> str:
    """`text` in at most `room` columns, cut at its end."""
    if columns(text) <= room:
        return text
    return text[: sum(end < room for end in accumulate(map(_columns_of, text)))] + "…"


def fitted(name: str, room: int) -> str:
    """`name` in at most `room` columns. Its scopes go first, from the outermost."""
    scopes = name.split("::")
    length = columns(name)
    dropped = 0
    while length > room and dropped < len(scopes) - 1:
        length -= columns(scopes[dropped]) + (1 if dropped == 0 else 2)
        dropped += 1
    return clipped(("…" if dropped and length <= room else "") + "::".join(scopes[dropped:]), room)


def _columns_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):  # a mark on the character before
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _without_arguments(text: str) -> str:
    return "".join("<…>" if part[0] == "<" else part for part in _parts(text))


def _parts(text: str) -> Iterator[str]:
    """The tokens of `text`, where all between two brackets is one. A bracket never closed takes the rest."""
    closers: list[str] = []
    start = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if closers and token == closers[-1]:
            closers.pop()
        elif token in _CLOSERS and not (token == "<" and closers[-1:] == [")"]):  # there it may be less-than
            closers.append(_CLOSERS[token])
        if not closers:
            yield text[start : match.end()]
            start = match.end()
    if text[start:]:
        yield text[start:]
