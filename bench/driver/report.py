"""Turns samples into figures and Markdown."""

import json
import math
import operator
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from .model import COST, Figure, Sample, Workload
from .workloads import SUITES, WORKLOADS, against_other

METRICS = {
    "rate": "per second",
    "seconds": "seconds",
    "chore_rate": "per second, of listens, unlistens or connections",
    "chore_ms": "ms to read",
    "latency_p50_us": "median latency, µs",
    "latency_p99_us": "99th percentile, µs",
    "latency_max_us": "worst latency, µs",
    "after_commit_p50_us": "median after COMMIT returned, µs",
    "sender_memory_mb": "sender's memory, MB",
    "wakeups_per_send": "wakeups per job",
    "sender_syscalls": "sender's system calls",
    "sender_lwlocks": "sender's LWLocks",
    "delivery_syscalls": "system calls to deliver",
    "delivery_lwlocks": "LWLocks to deliver",
    "written_lines": "shared cache lines written",
    "common_lines": "of them written on every channel",
    "own_common_lines": "of those by fastnotify",
    "cpu_per_delivery_us": "µs of the server's CPU for a delivery",
    COST: "µs of the server's CPU each",
    "library_percent": "% of the profile",
    "take_rate": "taken per second",
    "peak_mb": "MB of tables at the peak",
    "statement_ms": "ms for the statement",
    "pending_mb": "MB of distinct payloads",
    "memory_mb": "MB of memory",
    "disk_mb": "MB of disk",
    "space_per_byte": "bytes for a pending byte",
    "disk_of_bound": "of the bound on disk space",
    "longest_broadcast_ms": "ms for the longest broadcast",
    "longest_small_ms": "ms for the longest small send",
    "reader_cpu_percent": "% of a core",
}


@dataclass
class Results:
    """All that a run found; its JSON file holds exactly this."""

    setup: dict[str, str]
    major_version: int
    samples: dict[str, dict[str, list[Sample]]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Results":
        """Load saved results."""
        return Results(**json.loads(path.read_text()))

    def workload(self, name: str) -> Workload:
        """Return a workload as it was run."""
        return against_other(WORKLOADS[name]) if "against" in self.setup else WORKLOADS[name]


@dataclass(frozen=True)
class Row:
    """A figure with its values."""

    workload: Workload
    figure: Figure
    medians: list[float]
    value: float
    low: float
    high: float
    limit: float | None
    cost: float | None  # beside a ratio of rates, that of the processor times

    def meets(self, value: float) -> bool:
        """Tell whether a value is on the right side of the limit."""
        if self.limit is None:
            return True
        return value <= self.limit if self.figure.at_most is not None else value >= self.limit

    @property
    def verdict(self) -> str:
        """Judge the medians, and say so if single rounds disagree with them."""
        if self.limit is None:
            return ""
        word = "met" if self.meets(self.value) else "**missed**"
        return word if self.meets(self.low) == self.meets(self.high) else f"{word}, within spread"

    @property
    def compared(self) -> str:
        """Name the sides."""
        names = " / ".join(filter(None, (self.figure.side, self.figure.over)))
        return f"{names}, each less {self.figure.less}" if self.figure.less else names

    @property
    def label(self) -> str:
        """Name the sides, and the metric unless it is the rate."""
        metric = self.figure.metric
        return self.compared if metric == "rate" else f"{self.compared} {metric}"

    def show(self, value: float) -> str:
        """Format the value, or a bound of it."""
        return number(value) + ("x" if self.figure.over else "")


def number(value: float) -> str:
    """Format with three significant digits, or all before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def divide(value: float, by: float) -> float:
    """Divide counts, either of which may be zero."""
    return value / by if by else (math.inf if value else 1)


def middle_half(values: list[float]) -> tuple[float, float]:
    """Return the range of the values without the lowest and the highest quarter."""
    ordered, quarter = sorted(values), len(values) // 4
    return ordered[quarter], ordered[-1 - quarter]


def compute(name: str, figure: Figure, results: Results) -> Row:
    """Compute one figure of a workload.  Raises KeyError if it was not measured."""
    samples = results.samples[name]
    series = [
        [s[figure.metric] for s in samples[side]] for side in (figure.side, figure.over) if side
    ]
    medians = [median(values) for values in series]
    if figure.less:
        base = [s[figure.metric] for s in samples[figure.less]]
        series = [list(map(operator.sub, values, base)) for values in series]
        medians = [value - median(base) for value in medians]
    each = list(map(divide, *series)) if figure.over else series[0]
    value = divide(*medians) if figure.over else medians[0]
    limit = figure.at_least if figure.at_most is None else figure.at_most
    if figure.before_19 and results.major_version < 19:
        limit = figure.before_19
    cost = None
    if figure.over and figure.metric in ("rate", "chore_rate", "seconds"):
        with suppress(KeyError):
            cost = compute(name, Figure(figure.side, figure.over, metric=COST), results).value
    return Row(results.workload(name), figure, medians, value, *middle_half(each), limit, cost)


def rows(name: str, results: Results) -> list[Row]:
    """Compute a workload's figures.  A side whose peers did not run is shown alone."""
    workload, samples = results.workload(name), results.samples[name]
    figures = [f for f in workload.figures if {f.side, f.over, f.less} <= {None, *samples}]
    if not any(figure.over for figure in figures):
        metrics = dict.fromkeys(f.metric for f in workload.figures if f.over)
        alone = [Figure(s, metric=m) for s in samples for m in metrics if m in samples[s][0]]
        figures += [figure for figure in alone if figure not in figures]
    return [compute(name, figure, results) for figure in figures]


def by_suite(results: Results) -> dict[str, list[Row]]:
    """Group the figures.  A suite that has only another's workloads to show is left out."""
    grouped = {}
    shown: set[str] = set()
    for suite, workloads in SUITES.items():
        names = [w.name for w in workloads if w.name in results.samples]
        if not shown.issuperset(names):
            grouped[suite] = [row for name in names for row in rows(name, results)]
            shown.update(names)
    return grouped


def table(header: list[str], lines: list[list[str]]) -> str:
    """Format a Markdown table."""
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


def figure_table(found: list[Row]) -> str:
    """Format figures, naming each workload once."""
    lines = []
    for index, row in enumerate(found):
        repeated = index > 0 and found[index - 1].workload.name == row.workload.name
        sign = "≥" if row.figure.at_most is None else "≤"
        lines.append(
            [
                "" if repeated else f"{row.workload.title} (`{row.workload.name}`)",
                row.compared,
                f"{' / '.join(map(number, row.medians))} {METRICS[row.figure.metric]}",
                f"**{row.show(row.value)}**",
                f"{number(row.low)} to {number(row.high)}",
                "" if row.cost is None else number(row.cost),
                "" if row.limit is None else f"{sign} {row.show(row.limit)}",
                row.verdict,
            ]
        )
    header = ["Workload", "Sides", "Medians", "Result", "Spread", "Cost", "Target", "Verdict"]
    return table(header, lines)


def histogram(samples: dict[str, list[Sample]]) -> str:
    """Format each side's latencies over all rounds."""
    counts: dict[str, Counter[int]] = {side: Counter() for side in samples}
    for side, taken in samples.items():
        for sample in taken:
            for key, count in sample.items():
                if key.startswith("bucket_") and count:
                    counts[side][int(key.removeprefix("bucket_"))] += int(count)
    lines = [
        [f"{bound:,}", *(f"{c[bound] / c.total():.2%}" for c in counts.values())]
        for bound in sorted(set().union(*counts.values()))
    ]
    return table(["Latency up to, µs", *samples], lines)


def shared_lines(samples: dict[str, list[Sample]]) -> str:
    """Format the cache lines that sends on different channels have both written."""
    lines = [
        [side, f"{share:.0%}", *key.split("\t")[1:]]
        for side, taken in samples.items()
        for key, share in taken[0].items()
        if key.startswith("line\t")
    ]
    return table(["Side", "Of sends", "Channels", "Cache line", "Process", "Written in"], lines)


def markdown(results: Results) -> str:
    """Format the whole report."""
    parts = ["\n".join(f"- {name}: {value}" for name, value in results.setup.items())]
    for suite, found in by_suite(results).items():
        parts += [f"## {suite}", figure_table(found)]
    if "paced" in results.samples:
        parts += [f"## {WORKLOADS['paced'].title}", histogram(results.samples["paced"])]
    if "per-send-lines" in results.samples:
        listing = shared_lines(results.samples["per-send-lines"])
        parts += ["## Cache lines that sends on different channels share", listing]
    if results.failures:
        parts += ["## Failed", *(f"- `{name}`: {why}" for name, why in results.failures.items())]
    return "\n\n".join(parts) + "\n"
