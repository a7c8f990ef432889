"""A bar chart of each family's time over the copy's, for a light or a dark page."""

import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tools.benchmark.results import Results, Row, contenders, family_title, grouped, mean_ratio

_FAMILIES_IN_A_ROW = 7
_INK = "#777e87"  # a contrast above 4 on both white and GitHub's near black
_COLOURS = {
    "ours": "#e8590c",
    "torch": "#8c959f",
    "vendor": "#2f9e6e",
    "compile": "#3b82d6",
    "liger": "#a371d8",
    "cupy": "#c9a227",
}
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _INK),
    "font.size": 10,
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "amd_backend",  # the same results give the same bytes
}


def draw(results: Results, path: Path) -> None:
    """Writes an SVG or a PNG, by the path's suffix."""
    families = list(grouped(results["rows"], "family").items())
    starts = range(0, len(families), _FAMILIES_IN_A_ROW)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.6 + 1.9 * len(starts)), layout="constrained")
        legend: dict[str, Any] = {}
        for number, start in enumerate(starts, start=1):
            axes = figure.add_subplot(len(starts), 1, number)
            legend |= _draw_row(axes, families[start : start + _FAMILIES_IN_A_ROW])
        figure.supylabel("Time over a copy's (lower is better)", fontsize=10)
        partial = any(_star(rows, name) for _, rows in families for name in contenders(rows))
        note = "  * Not every case" if partial else ""
        axes.set_xlabel(f"Geometric means on {results['gpu']}.{note}", loc="right", fontsize=8)
        names = [name for name in _COLOURS if name in legend]
        labels = [results["titles"][name] for name in names]
        handles = [legend[name] for name in names]
        figure.legend(handles, labels, loc="outside upper center", ncols=len(names), frameon=False)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})


def _draw_row(axes: Any, families: list[tuple[str, list[Row]]]) -> dict[str, Any]:
    """Returns a bar of each contender."""
    position, ticks, bars = 0.0, {}, {}
    for family, rows in families:
        start = position
        for name in contenders(rows):
            if (mean := mean_ratio(rows, name)) is None:
                continue
            bars[name] = bar = axes.bar(position, mean, 0.9, color=_COLOURS[name], zorder=2)
            label, weight = f"{mean:.2f}{_star(rows, name)}", "bold" if name == "ours" else "normal"
            axes.bar_label(bar, [label], padding=2, fontsize=7.5, weight=weight)
            position += 1
        title = re.sub(r" (?=forward|backward)", "\n", family_title(family))
        ticks[(start + position - 1) / 2] = title
        position += 0.8
    axes.axhline(1, color=_INK, linewidth=0.8, linestyle=":", zorder=1)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.tick_params(axis="x", length=0)
    axes.margins(x=0.01, y=0.14)
    axes.spines[["top", "right"]].set_visible(False)
    return bars


def _star(rows: list[Row], name: str) -> str:
    return "" if all(name in row for row in rows) else "*"
