"""Collects the figures of a run, and lays them out as Markdown tables and an SVG chart."""

from dataclasses import dataclass, field
from html import escape

OURS = "pydwfl"
_ROW_HEIGHT, _BARS_LEFT, _BARS_WIDTH, _CHART_WIDTH = 20, 190, 460, 720


@dataclass(frozen=True)
class Goal:
    """A figure and the limit that the project holds it to."""

    what: str
    figure: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self):
        return self.figure <= self.at_most if self.at_least is None else self.figure >= self.at_least

    @property
    def limit(self):
        return f"at most {self.at_most:g}" if self.at_least is None else f"at least {self.at_least:g}"


@dataclass
class Report:
    races: dict = field(default_factory=dict)
    """By job, the cost of each contender. The first contender is the one that ratios refer to."""
    goals: list = field(default_factory=list)
    shares: dict = field(default_factory=dict)
    """By program, a percentage for each heading."""

    def require(self, *goals):
        """Notes all the goals, then fails if any was missed."""
        self.goals += goals
        missed = [f"{goal.what}: {goal.figure:.4g}, not {goal.limit}" for goal in goals if not goal.is_met]
        assert not missed, "; ".join(missed)

    def markdown(self):
        costs = _table(["Job", "Run", "CPU s", "ratio", "Wall s", "ratio", "Peak MB", "ratio"], self._costs())
        goals = [(g.what, f"{g.figure:.4g}", g.limit, "yes" if g.is_met else "**no**") for g in self.goals]
        tables = [costs, _table(["Goal", "Measured", "Limit", "Met"], goals)]
        if self.shares:
            rows = [[name, *(f"{share:.1f}" for share in row.values())] for name, row in self.shares.items()]
            tables.append(_table(["Program", *next(iter(self.shares.values()))], rows))
        return "\n".join(tables)

    def _costs(self):
        for job, costs in self.races.items():
            first = next(iter(costs.values()))
            for name, cost in costs.items():
                yield (
                    job if cost is first else "",
                    name,
                    *(f"{cost.cpu:.3f}", f"{cost.cpu / first.cpu:.2f}"),
                    *(f"{cost.wall:.3f}", f"{cost.wall / first.wall:.2f}"),
                    *(f"{cost.peak_bytes / 1e6:.0f}", f"{cost.peak_bytes / first.peak_bytes:.2f}"),
                )

    def svg(self):
        """Bars of CPU time for the jobs on which pydwfl met other programs, each job to its own scale."""
        rows = []
        for job, costs in self.races.items():
            if OURS in costs:
                longest = max(cost.cpu for cost in costs.values())
                rows.append(f'<text x="12" y="14" font-weight="bold">{escape(job)}</text>')
                rows += [_bar(name, cost.cpu, longest) for name, cost in costs.items()]
                rows.append("")
        rows.append('<text x="12" y="14" fill="#57606a">CPU time; shorter is better</text>')
        placed = [
            f'<g transform="translate(0 {10 + index * _ROW_HEIGHT})">{row}</g>\n'
            for index, row in enumerate(rows)
            if row
        ]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_CHART_WIDTH}" '
            f'height="{20 + len(rows) * _ROW_HEIGHT}" font-family="sans-serif" font-size="13">\n'
            f'<rect width="100%" height="100%" fill="white"/>\n{"".join(placed)}</svg>\n'
        )


def _table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def _bar(name, seconds, longest):
    width = _BARS_WIDTH * seconds / longest
    colour = "#0969da" if name == OURS else "#afb8c1"
    return (
        f'<text x="{_BARS_LEFT - 8}" y="14" text-anchor="end">{escape(name)}</text>'
        f'<rect x="{_BARS_LEFT}" y="2" width="{width:.1f}" height="15" rx="2" fill="{colour}"/>'
        f'<text x="{_BARS_LEFT + width + 6:.1f}" y="14">{seconds:.2f} s</text>'
    )
