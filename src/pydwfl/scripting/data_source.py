"""perf's text for a perf_mem_data_src: where a sampled memory access was served."""

from collections.abc import Sequence
from functools import lru_cache

NOT_AVAILABLE = 0x1E_0508_0021
"""What perf reports when the event has no such field."""

_NONE = "N/A"
_HIT, _MISS = 2, 4

# By bit.
_OPERATIONS = (_NONE, "LOAD", "STORE", "PFETCH", "EXEC")
_LEVELS = (
    *("", "", "", "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)"),
    *("Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached"),
)
_SNOOPS = (_NONE, "None", "Hit", "Miss", "HitM", "Fwd", "Peer")
_TLBS = (_NONE, "", "", "L1", "L2", "Walker", "Fault")
_BLOCKS = (_NONE, "Data", "Addr")

# By number.
_FAR_LEVELS = dict(enumerate(("Uncached", "CXL", "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM"), 8))
_NO_LEVEL = (0, 15)
_HOPS = dict(enumerate(("core, same node ", "node, same socket ", "socket, same board ", "board "), 1))


def _named(bits: int, names: Sequence[str]) -> list[str]:
    return [name for bit, name in enumerate(names) if name and bits >> bit & 1]


def _level(word: int) -> str:
    bits, number = word >> 5, word >> 33 & 15
    outcome = "hit" if bits & _HIT else "miss" if bits & _MISS else ""
    if number not in _NO_LEVEL:
        distance = ("Remote " if word >> 37 & 1 else "") + _HOPS.get(word >> 43 & 7, "")
        return f"{distance}{_FAR_LEVELS.get(number, f'L{number}')} {outcome}"
    levels = _named(bits, _LEVELS)
    return f"{' or '.join(levels)} {outcome}" if levels else _NONE


def _tlb(bits: int) -> str:
    outcome = (" hit" if bits & _HIT else "") + (" miss" if bits & _MISS else "")
    return (" or ".join(_named(bits, _TLBS)) or _NONE) + outcome


@lru_cache(maxsize=1024)
def describe(word: int) -> str:
    blocks = _named(word >> 40, _BLOCKS)
    parts = {
        "OP": [*_named(word, _OPERATIONS), "No"][0],
        "LVL": _level(word),
        "SNP": " or ".join(_named(word >> 19 & 31 | (word >> 38 & 3) << 5, _SNOOPS)) or _NONE,
        "TLB": _tlb(word >> 26),
        "LCK": [*_named(word >> 24, (_NONE, "Yes")), "No"][0],
        "BLK": " " + (" ".join(blocks) if blocks and _NONE not in blocks else _NONE),
    }
    return "".join(f"|{label} {text}" for label, text in parts.items())
