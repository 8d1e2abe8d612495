"""Draws ratios as an SVG bar chart."""

import math
from html import escape

from .report import METRICS, Row, number

LABEL_WIDTH = 520
PLOT_WIDTH = 380
MARGIN = 60
TOP = 64
LINE = 22
TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
LEGEND = "Bar: ratio of medians, on a log scale. Line: middle half of the rounds."
TARGET_LEGEND = " Diamond: target."


def text(x: float, y: float, content: str, anchor: str = "start", style: str = "") -> str:
    """Return a text element."""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def label(row: Row) -> str:
    """Name a row in one line."""
    metric = "" if row.figure.metric == "rate" else f", {METRICS[row.figure.metric]}"
    subject = row.workload.name if metric else row.workload.title
    return f"{subject}{metric}: {row.compared}"


def chart(title: str, found: list[Row]) -> str | None:
    """Return the chart of those rows that are ratios, if there are any."""
    found = [row for row in found if row.figure.over and row.low > 0 and row.high < math.inf]
    if not found:
        return None
    values = [value for row in found for value in (row.low, row.high, row.limit or 1)]
    least, most = min(0.5, *values) / 1.1, max(2, *values) * 1.1
    width, bottom = LABEL_WIDTH + PLOT_WIDTH + MARGIN, TOP + LINE * len(found)

    def x(value: float) -> float:
        return round(LABEL_WIDTH + PLOT_WIDTH * math.log(value / least, most / least), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 24, title, style='font-size="15" font-weight="bold"'),
        text(12, 44, LEGEND + TARGET_LEGEND * any(row.limit for row in found), style='fill="#555"'),
    ]
    for tick in (tick for tick in TICKS if least <= tick <= most):
        stroke = "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{stroke}"/>')
        parts.append(text(x(tick), bottom + 16, f"{number(tick)}x", "middle"))
    for index, row in enumerate(found):
        y = TOP + LINE * index + LINE // 2
        colour = "#6fa3d0" if row.meets(row.value) else "#e8975a"
        parts += [
            text(LABEL_WIDTH - 8, y + 4, label(row), "end"),
            f'<path d="M{x(1)} {y}H{x(row.value)}" stroke="{colour}" stroke-width="14"/>',
            f'<path d="M{x(row.low)} {y}H{x(row.high)}" stroke="#222"/>',
            text(width - 12, y + 4, row.show(row.value), "end"),
        ]
        if row.limit:
            parts.append(f'<path d="M{x(row.limit)} {y - 4}l4 4l-4 4l-4 -4z"/>')
    return "\n".join([*parts, "</svg>"]) + "\n"
