"""Describes a function to C, which can then plan most of its sites that lack CFI."""

from pydwfl.arch.rule import Rule
from pydwfl.unwind.steps import signal
from pydwfl.unwind.steps.code import file_code
from pydwfl.unwind.steps.code_point import CodePoint


class Area:
    """See `pd_area`. It is plain if it has a function."""

    def __init__(
        self,
        extent: range,
        function: range | None = None,
        mode: int = 0,
        table_rule: Rule | None = None,
        owns_entry: bool = False,
    ) -> None:
        self.extent, self.function, self.mode = extent, function, mode
        self.table_rule, self.owns_entry = table_rule, owns_entry


def area_around(point: CodePoint) -> Area:
    code, address = file_code(point), point.address
    decoder, image = code.decoder, code.decoder.image
    uniform, mode = decoder.uniform_area(address)
    if mode is None:
        return Area(uniform)
    symbol = None if image.is_stub(address) else image.function_at(address)
    function = range(symbol.start, symbol.start + symbol.size) if symbol else range(0)
    bounds = uniform, function, image.code_around(address)
    extent = range(max(each.start for each in bounds), min(each.stop for each in bounds))
    if address not in extent:
        return Area(range(address, address + 1))
    if decoder.is_peculiar(extent) or code.outermost.overlaps(extent) or signal.is_near(point, extent):
        return Area(extent)
    rule, start = decoder.table_rule(address) or (None, None)
    return Area(extent, function, mode, rule, start == function.start)
