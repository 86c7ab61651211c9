"""Code addresses as perf shows them to a script: the sampled one, a call chain's, and branches."""

import os
from typing import Any, TypeAlias

from pydwfl.model import InlinedCall, Location
from pydwfl.native.unwind.sites import SiteKind
from pydwfl.perf.format.fields import Branch
from pydwfl.scripting.sample_view import SampleView, SymbolDetails

Keys: TypeAlias = dict[str, Any]

_Entry: TypeAlias = tuple[Keys, Keys | None, bool]
"""A call chain entry without its `ip`, its `sym`, and whether the `ip` is one less than the PC."""

_UNKNOWN = "[unknown]"
_MOST_BRANCH_ENDS = 1 << 17


class AddressFields:
    def __init__(self, view: SampleView, prefers_source_names: bool) -> None:
        self._prefers_source_names = prefers_source_names
        self._functions: dict[tuple[object, ...], tuple[str, SymbolDetails]] = {}
        self._view = view
        self._entries: dict[bool, dict[int, list[_Entry]]] = {False: {}, True: {}}
        self._branch_ends: dict[tuple[int, int], tuple[str, str]] = {}

    def forget_mappings(self) -> None:
        self._branch_ends.clear()
        if not self._view.sites.shared:  # they are numbered afresh
            self._functions, self._entries = {}, {False: {}, True: {}}

    def sampled(self, pid: int, address: int, location: Location) -> Keys:
        """The keys that describe the sampled address; perf leaves out what it does not know."""
        keys: Keys = {}
        if location.module is not None:
            mapping = None if location.kernel else self._view.mapping(pid, address)
            start, end, offset = mapping[:3] if mapping else (*self._view.kernel_range(address), 0)
            keys = {"dso": _dso(location, pid), "dso_bid": location.build_id or ""}
            keys.update(dso_map_start=start, dso_map_end=end, map_pgoff=offset)
        if location.function is not None:
            keys.update(symbol=location.function, symoff=location.offset)
        return keys

    def callchain(self, pid: int, sites: list[int], pcs: list[int], with_source: bool) -> list[Keys]:
        """Every dictionary is new, since scripts change them and keep them."""
        known, chain = self._entries[with_source], []
        for site, pc in zip(sites, pcs):  # noqa: B905 (the keyword is slow)
            if site not in known:
                known[site] = self._entries_at(pid, site, with_source)
            for template, symbol, is_one_less in known[site]:
                entry = template.copy()
                entry["ip"] = pc - is_one_less
                if symbol:
                    entry["sym"] = symbol.copy()
                chain.append(entry)
        return chain

    def branches(self, pid: int, branches: list[Branch]) -> Keys:
        if len(self._branch_ends) > _MOST_BRANCH_ENDS:
            self._branch_ends.clear()
        numeric, named = [], []
        for from_ip, to_ip, mispredicted, predicted, in_transaction, aborted, cycles in branches:
            from_dso, from_name = self._branch_end(pid, from_ip)
            to_dso, to_name = self._branch_end(pid, to_ip)
            numeric.append(
                {
                    "from": from_ip,
                    "to": to_ip,
                    "mispred": mispredicted,
                    "predicted": predicted,
                    "in_tx": in_transaction,
                    "abort": aborted,
                    "cycles": cycles,
                    "from_dsoname": from_dso,
                    "to_dsoname": to_dso,
                }
            )
            named.append(
                {
                    "from": from_name,
                    "to": to_name,
                    "pred": "M" if mispredicted else "P" if predicted else "-",
                    "in_tx": "X" if in_transaction else "-",
                    "abort": "A" if aborted else "-",
                }
            )
        return {"brstack": numeric, "brstacksym": named}

    def _branch_end(self, pid: int, address: int) -> tuple[str, str]:
        if (pid, address) not in self._branch_ends:
            location = self._view.locate(pid, address)
            name = f"{location.function}+{location.offset:#x}" if location.function else _UNKNOWN
            self._branch_ends[pid, address] = _dso(location, pid), name
        return self._branch_ends[pid, address]

    def _entries_at(self, pid: int, site: int, with_source: bool) -> list[_Entry]:
        location, kind = self._view.sites.locations[site], self._view.sites.kinds[site]
        # perf gives the address that it looked up, which for a recorded chain is the return address itself.
        is_one_less, past_call = kind == SiteKind.RETURN, kind == SiteKind.RECORDED_RETURN
        dso = {} if location.module is None else {"dso": _dso(location, pid)}
        if location.function is None or location.offset is None:
            return [({"ip": 0, **dso}, None, is_one_less)]
        start = location.file_offset - location.offset
        key = location.module, location.build_id, location.symbol, start, with_source
        if key not in self._functions:
            prefers_source = with_source and self._prefers_source_names and location.file is not None
            source_name = self._view.source_name(site) if prefers_source else None
            self._functions[key] = source_name or location.function, self._view.symbol_details(pid, site)
        outer_name, (size, binding) = self._functions[key]
        entries: list[_Entry] = []
        calls: list[InlinedCall | Location] = [*location.inlined, location] if with_source else [location]
        for call in calls:
            name = outer_name if call is location else call.function or "??"
            symbol = {"start": start, "end": start + size, "binding": binding, "name": name}
            entry: Keys = {"ip": 0, "sym": None, "sym_off": location.offset + past_call}
            if with_source and call.file:
                entry["sym_srcline"] = f"{os.path.basename(call.file)}:{call.line or 0}"
            entries.append((entry | dso, symbol, is_one_less))
        return entries


def _dso(location: Location, pid: int) -> str:
    return f"/tmp/perf-{pid}.map" if location.module == "//anon" else location.module or _UNKNOWN
