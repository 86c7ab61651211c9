"""How the report and the static flame graph write weights and shares."""

import re

_CLOCK_EVENT = re.compile(r"(cpu-clock|task-clock|wall-clock|off-cpu)\b")
_TIME_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"))


def is_clock(event: str) -> bool:
    """Whether the event's periods are nanoseconds."""
    return bool(_CLOCK_EVENT.match(event))


def weight_text(weight: int, event: str) -> str:
    if not is_clock(event) or not weight:
        return f"{weight:,}"
    rounded = round(weight, 3 - len(str(weight)))
    size, unit = next((pair for pair in _TIME_UNITS if rounded >= pair[0]), (1, "ns"))
    return f"{rounded / size:,.10g} {unit}"


def percent(part: int, whole: int) -> str:
    return f"{part / (whole or 1):.2%}"
