"""A bar chart of each family's time over the copy's, for a light or a dark page."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmark.results import Results, contenders, family_title, grouped, mean_ratio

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
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 3.9), layout="constrained")
        axes = figure.subplots()
        position, ticks, legend, partial = 0.0, {}, {}, False
        for family, rows in grouped(results["rows"], "family").items():
            start = position
            for name in contenders(rows):
                if (mean := mean_ratio(rows, name)) is None:
                    continue
                star = "" if all(name in row for row in rows) else "*"
                partial |= bool(star)
                legend[name] = bar = axes.bar(position, mean, 0.9, color=_COLOURS[name], zorder=2)
                weight = "bold" if name == "ours" else "normal"
                axes.bar_label(bar, [f"{mean:.2f}{star}"], padding=2, fontsize=7.5, weight=weight)
                position += 1
            ticks[(start + position - 1) / 2] = family_title(family).replace("norm ", "norm\n")
            position += 0.8
        axes.axhline(1, color=_INK, linewidth=0.8, linestyle=":", zorder=1)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.tick_params(axis="x", length=0)
        axes.margins(x=0.01, y=0.08)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_ylabel("Time over a copy's (lower is better)")
        note = "  * Not every case" if partial else ""
        axes.set_xlabel(f"Geometric means on {results['gpu']}.{note}", loc="right", fontsize=8)
        names = [name for name in _COLOURS if name in legend]
        labels = [results["titles"][name] for name in names]
        handles = [legend[name] for name in names]
        figure.legend(handles, labels, loc="outside upper center", ncols=len(names), frameon=False)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})
