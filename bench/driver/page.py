"""Writes the figures of saved results into docs/performance.md.

A block of the page runs from `<!-- bench: NAME -->` to `<!-- end -->`, and
page_tables.py says what goes into it.  The rest of the page is left alone.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from .chart import chart
from .model import Figure
from .page_tables import AGAINST_19, TABLES, Cell, Table
from .report import Results, Row, compute, number, table
from .workloads import WORKLOADS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
BLOCK = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rounded(value: float) -> str:
    """Format with three significant digits."""
    return number(float(f"{value:.3g}"))


def show(cell: Cell, row: Row) -> str:
    """Format a figure as its cell asks."""
    return cell.form.format(
        value=rounded(row.value),
        percent=f"{row.value:.0%}",
        spread=f"{rounded(row.low)} to {rounded(row.high)}",
    )


class Page:
    """The results of several runs.  A workload's latest run counts."""

    def __init__(self, directory: Path) -> None:
        """Read every results.json under a directory."""
        self.missing: set[str] = set()
        self.current = Results({}, 19)
        self.older = Results({}, 18)
        for path in sorted(directory.rglob("results.json"), key=lambda p: p.stat().st_mtime):
            run = Results.read(path)
            merged = self.current if run.major_version >= 19 else self.older
            merged.setup = run.setup
            merged.samples.update(run.samples)

    def figure(self, name: str, figure: Figure, older: bool = False) -> Row | None:
        """Compute a figure without its target, and note it if it should be there and is not."""
        try:
            return replace(compute(name, figure, self.older if older else self.current), limit=None)
        except KeyError:
            sides = {side.name for side in WORKLOADS[name].sides}
            if name not in (self.older if older else self.current).samples or (
                {figure.side, figure.over} <= {None, *sides}
            ):
                self.missing.add(f"{name} on an older server" if older else name)
            return None

    def table(self, layout: Table) -> str:
        """Format a table, without the lines that were not measured."""
        lines = []
        for line in layout.lines:
            found = [self.figure(line.workload, cell.figure, layout.older) for cell in line.cells]
            if any(found):
                cells = (show(c, r) if r else "" for c, r in zip(line.cells, found, strict=True))
                title = line.label or WORKLOADS[line.workload].title
                lines.append([title[0].upper() + title[1:], *cells])
        return table(list(layout.header), lines) if lines else ""

    def machine(self) -> str:
        """Describe where the figures were taken."""
        setup = dict(self.current.setup)
        if self.older.setup:
            setup["older server"] = self.older.setup["server"]
        keys = ("server", "older server", "client", "machine", "kernel", "file system")
        return "\n".join(f"- {key.capitalize()}: {setup[key]}" for key in keys if key in setup)

    def chart(self) -> str:
        """Draw the main ratios beside the page, and return the link."""
        found = (self.figure(name, Figure("fastnotify", "core")) for name in AGAINST_19)
        drawing = chart("fastnotify against PostgreSQL 19", [row for row in found if row])
        if not drawing:
            return ""
        PAGE.with_suffix(".svg").write_text(drawing, encoding="utf-8")
        return f"![The ratios of the next two tables]({PAGE.stem}.svg)"

    def block(self, match: re.Match[str]) -> str:
        """Return a block with its new contents."""
        special = {"machine": self.machine, "chart": self.chart}.get(match[2])
        contents = special() if special else self.table(TABLES[match[2]])
        return match[1] + (f"\n{contents}\n\n" if contents else "") + match[3]


def main() -> int:
    """Return 1 if the page lacks a figure."""
    page = Page(Path(sys.argv[1]))
    if not page.current.samples:
        sys.exit(f"{sys.argv[1]} has no results from PostgreSQL 19 or later")
    PAGE.write_text(BLOCK.sub(page.block, PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    print(f"wrote {PAGE}")
    if page.missing:
        print(f"not measured, and left out: {', '.join(sorted(page.missing))}", file=sys.stderr)
    return 1 if page.missing else 0


if __name__ == "__main__":
    sys.exit(main())
