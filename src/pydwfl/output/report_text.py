"""Lays a report out as tables that fit a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from pydwfl.output.amounts import percent, weight_text
from pydwfl.output.report import Link, Neighbourhood, Report, Row, Subject
from pydwfl.output.short_names import clipped, columns, fitted, short_name
from pydwfl.output.text import printable

_NARROWEST, _GAP = 40, "  "
_NOTE_HEADINGS = {"function": "Module", "line": "Function"}
_NOTE_SHARE = 0.25
"""Of the room for text, the most that the last column takes from the names."""
_Line = tuple[list[str], Subject]
"""The numbers of a table's line, and what they are about."""


class ReportText:
    def __init__(self, report: Report, width: int, limit: int | None) -> None:
        self._report, self._width, self._limit = report, max(width, _NARROWEST), limit

    def overview(self) -> Iterator[str]:
        """The heaviest rows, or against a base those that grew and shrank most."""
        report, rows = self._report, self._report.rows()
        yield from self._heading()
        if not report.has_base:
            yield from self._table(["Self", "Total", "Weight"], [self._weights(row) for row in rows])
        for title, sign in (("Grew", 1), ("Shrank", -1)) if report.has_base else ():
            # A caller whose own weight is the same has grown or shrunk by its total.
            changes = [((sign * (r.self - r.base_self), sign * (r.total - r.base_total)), r) for r in rows]
            changes.sort(key=lambda change: change[0], reverse=True)
            lines = [self._changes(row) for change, row in changes if change > (0, 0)]
            yield from ("", title if lines else f"Nothing {title.lower()}.")
            yield from self._table(["Δ self", "Δ total", "Base self", "Self"], lines, after_gap=False)
        yield from self._caveat()

    def neighbourhoods(self, found: Sequence[Neighbourhood], unshown: int) -> Iterator[str]:
        yield from self._heading()
        for row, callers, callees in found:
            if self._report.has_base:
                yield from self._table(["Δ self", "Δ total", "Base self", "Self"], [self._changes(row)])
            else:
                yield from self._table(["Self", "Total", "Weight"], [self._weights(row)])
            for title, links in (("Called by", callers), ("Calls", callees)):
                headings = ["Total", "Δ total" if self._report.has_base else "Share", "Weight"]
                yield from self._table(headings, [self._link(link, row) for link in links], title)
        if unshown:
            yield from ("", *self._wrapped(f"{unshown} more functions match: give more of the name."))
        yield from self._caveat()

    def _heading(self) -> Iterator[str]:
        report = self._report
        now, base = report.tally, report.base
        text = f"{report.event}: {now.samples:,} sample{'s' * (now.samples != 1)}, {self._weight(now.weight)}"
        if report.has_base:
            text += f"; {self._change(now.weight - base.weight)} from the base's {self._weight(base.weight)}"
        if report.hides_kernel:
            text += "; kernel frames are left out"
        if report.has_folded:
            text += "; the interpreter's time counts for its callers"
        yield from self._wrapped(text)

    def _caveat(self) -> Iterator[str]:
        report = self._report
        for whose, tally in (("the", report.tally), ("the base's", report.base)):
            if tally.incomplete and report.sort != "thread":
                share = percent(tally.incomplete.total(), tally.weight)
                ends = ", ".join(end for end, _ in tally.incomplete.most_common())
                text = f"{share} of {whose} weight is in incomplete stacks ({ends})"
                yield from ("", *self._wrapped(f"{text}, so the totals of outer callers are too low."))

    def _weights(self, row: Row) -> _Line:
        whole = self._report.tally.weight
        return [percent(row.self, whole), percent(row.total, whole), self._weight(row.self)], row.subject

    def _changes(self, row: Row) -> _Line:
        changes = self._change(row.self - row.base_self), self._change(row.total - row.base_total)
        return [*changes, self._weight(row.base_self), self._weight(row.self)], row.subject

    def _link(self, link: Link, row: Row) -> _Line:
        report = self._report
        part = (
            self._change(link.total - link.base_total) if report.has_base else percent(link.total, row.total)
        )
        return [percent(link.total, report.tally.weight), part, self._weight(link.total)], link.subject

    def _weight(self, weight: int) -> str:
        return weight_text(weight, self._report.event if self._report.tally.period else "samples")

    def _change(self, change: int) -> str:
        """Writes a change as a share of the base's whole weight, as pprof does."""
        return ("+" if change > 0 else "-" * (change < 0)) + percent(abs(change), self._report.base.weight)

    def _wrapped(self, text: str) -> list[str]:
        return textwrap.wrap(printable(text), self._width)

    def _table(
        self, headings: list[str], lines: list[_Line], title: str | None = None, after_gap: bool = True
    ) -> Iterator[str]:
        if not lines:
            return
        shown, sort = lines[: self._limit], self._report.sort
        numbers = [headings, *(cells for cells, _ in shown)]
        widths = [max(7, *map(len, column)) for column in zip(*numbers, strict=True)]
        while sum(widths) + len(_GAP) * len(widths) > self._width // 2 and len(widths) > 1:
            widths.pop()  # the names matter more
        room = self._width - sum(widths) - len(_GAP) * len(widths)

        names = [title or sort.capitalize(), *(printable(_name(subject, sort)) for _, subject in shown)]
        notes = [_NOTE_HEADINGS.get(sort, ""), *(printable(_note(s, sort)) for _, s in shown)]
        longest_name, longest_note = max(map(columns, names)), max(map(columns, notes))
        note_room = min(longest_note, max(room - longest_name - len(_GAP), int(room * _NOTE_SHARE)))
        name_room = min(longest_name, room - (note_room and note_room + len(_GAP)))

        yield from [""] * after_gap
        for cells, name, note in zip(numbers, names, notes, strict=True):
            name = _tail(name, name_room) if sort in ("line", "module") else fitted(name, name_room)
            name += " " * (name_room - columns(name))
            parts = [*map(str.rjust, cells, widths), name, fitted(note, note_room)]
            yield _GAP.join(parts).rstrip()
        if len(lines) > len(shown):
            yield from self._wrapped(f"and {len(lines) - len(shown):,} more; --limit 0 shows all")


def _name(subject: Subject, sort: str) -> str:
    if subject.function:
        return subject.name.rpartition("/")[2]
    return short_name(subject.name) if sort in ("function", "line") else subject.name


def _note(subject: Subject, sort: str) -> str:
    if sort == "function":
        return (subject.module or "").rpartition("/")[2]
    return short_name(subject.function or "")


def _tail(path: str, room: int) -> str:
    return clipped(path[::-1], room)[::-1]
