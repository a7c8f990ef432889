"""A run's results as Markdown."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence

from amd_backend.checking.problem import brief
from tools.benchmark import FUSED
from tools.benchmark.results import (
    TENFOLD,
    Results,
    Row,
    contenders,
    family_title,
    fastest_peer,
    grouped,
    mean_ratio,
)

STANDS_OUT = 1.25  # times the median of its series
_SWEEP_COLUMNS = 3


def report(results: Results, every_case: bool = True) -> str:
    """The sections that have anything in them."""
    sections = {
        "Summary": summary(results),
        "Where a peer is faster": behind(results),
        "Where a peer has no time": failures(results),
        "Products": products(results),
        "Convolutions": convolutions(results),
        "New image sizes": new_sizes(results),
        "RNNs": rnns(results),
        "Tuning": recovery(results),
        "Host time": host_time(results),
        "Whole models": models(results),
        "Every case": cases(results) if every_case else "",
        "Sweep": sweep(results),
        "Errors": "\n".join(f"- `{e['problem']}`: {e['reason']}" for e in results["errors"]),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)


def summary(results: Results) -> str:
    """Geometric means of the time over the copy's."""
    names, lines = contenders(results["rows"]), []
    for family, rows in grouped(results["rows"], "family").items():
        best = [{"copy": row["copy"], "best": row[p]} for row in rows if (p := fastest_peer(row))]
        cells = [*(_mean(rows, name, len(rows)) for name in names), _mean(best, "best", len(rows))]
        lines.append([family_title(family), str(len(rows)), *cells])
    titles = [results["titles"][name] for name in names]
    return _table(["Family", "Cases", *titles, "Fastest peer of each case"], lines)


def behind(results: Results) -> str:
    """The cases on which any peer beats us, the worst first."""
    pairs = [(row, p) for row in results["rows"] if (p := fastest_peer(row))]
    pairs.sort(key=lambda pair: pair[0][pair[1]] / pair[0]["ours"])
    lines = [
        [
            f"`{brief(row['problem'])}`",
            results["titles"][peer],
            f"{row[peer]:.1f}",
            f"{row['ours']:.1f}",
            f"{row['ours'] / row[peer] - 1:.1%}",
        ]
        for row, peer in pairs
        if row[peer] < row["ours"]
    ]
    return _table(["Case", "Fastest peer", "Its time, µs", "Ours, µs", "Behind by"], lines, 2)


def failures(results: Results) -> str:
    return "\n".join(
        f"- {results['titles'][name]} on `{brief(row['problem'])}`: {why}"
        for row in results["rows"]
        for name, why in row.get("failures", {}).items()
    )


def cases(results: Results) -> str:
    parts = []
    for family, rows in grouped(results["rows"], "family").items():
        names, title = contenders(rows), family_title(family)
        lines = [
            [
                f"`{brief(row['problem']) if family == FUSED else _arguments(row)}`",
                f"{row['copy']:.1f}",
                *(ratio(row, name) for name in names),
            ]
            for row in rows
        ]
        table = _table(["Case", "Copy, µs", *(results["titles"][n] for n in names)], lines)
        parts.append(f"### {title[0].upper()}{title[1:]}\n\n{table}")
    return "\n\n".join(parts)


def products(results: Results) -> str:
    """Each case, and then each family's geometric means of our time over PyTorch's."""
    lines, means = [], []
    for family, rows in grouped(results["products"], "family").items():
        for row in rows:
            times = (
                f"{row[name]:.1f}" if name in row else "" for name in ("vendor", "ours", "own")
            )
            speeds = (
                f"{row['operations'] / row['own'] / 1e6:.0f}",
                f"{row['own'] / row['copy']:.2f}",
            )
            lines.append([f"`{_arguments(row)}`", f"`{row['variant']}`", *times, *speeds])
        if all("vendor" in row for row in rows):
            ratios = ([row[name] / row["vendor"] for row in rows] for name in ("ours", "own"))
            means.append([family, *(f"{statistics.geometric_mean(r):.2f}" for r in ratios)])
    heading = ["Case", "Variant", "PyTorch, µs", "Ours, µs", "Own kernels, µs", "Their TFLOP/s"]
    cases = _table([*heading, "Over a copy"], lines, text_columns=2)
    return f"{_table(['Family', 'Ours', 'Own kernels'], means)}\n\n{cases}".strip()


def convolutions(results: Results) -> str:
    def cells(row: Row) -> tuple[str, str]:
        case = re.sub(r"\w*convolution_\w+ |(?<=weights=)\w+:|(?<=bias)\S+", "", row["problem"])
        transposed = " transposed" * row["problem"].startswith("de")
        return f"`{case}`{transposed}", f"{row['operations'] / row['ours'] / 1e6:.0f}"

    return _beside_the_vendor(results, "convolutions", "Our TFLOP/s", cells)


def rnns(results: Results) -> str:
    def cells(row: Row) -> tuple[str, str]:
        shapes = re.findall(r"weights\[\d+\]\[1\]=\w+:\d+x(\d+)", row["problem"])
        case = re.sub(r" direction=left2right| training=False", "", _arguments(row))
        return f"`{case}`, {len(shapes)} x {shapes[0]} units", f"`{row['variant']}`"

    return _beside_the_vendor(results, "rnns", "Variant", cells)


def _beside_the_vendor(
    results: Results, section: str, last: str, cells: Callable[[Row], tuple[str, str]]
) -> str:
    """Each family's geometric means of our time over the peers', and then each case."""
    lines, means, vendor = [], [], results["titles"]["vendor"]
    for family, rows in grouped(results[section], "family").items():
        for row in rows:
            times = (f"{row[n]:.0f}" if n in row else "" for n in ("ours", "vendor", "torch"))
            case, remark = cells(row)
            lines.append([family, case, *times, remark])
        if all("vendor" in row and "torch" in row for row in rows):
            ratios = ([row["ours"] / row[name] for row in rows] for name in ("vendor", "torch"))
            means.append([family, *(f"{statistics.geometric_mean(r):.2f}" for r in ratios)])
    heading = ["Family", "Case", "Ours, µs", f"{vendor}, µs", f"Without {vendor}, µs", last]
    families = _table(["Family", f"Over {vendor}", f"Over PyTorch without {vendor}"], means)
    return f"{families}\n\n{_table(heading, lines, text_columns=2)}".strip()


def new_sizes(results: Results) -> str:
    vendor, names = results["titles"]["vendor"], ("ours", "ours_again", "vendor", "vendor_again")
    lines = [
        [f"{row['side']} x {row['side']}", *(f"{row[name] / 1000:.2f}" for name in names)]
        for row in results["new_sizes"]
    ]
    return _table(["Image", "Our first call, ms", "Second", f"{vendor}'s first", "Second"], lines)


def recovery(results: Results) -> str:
    lines = [
        [
            f"`{brief(row['problem'])}`",
            f"{row['default']:.1f}",
            *(f"{row[name] / row['default']:.2f}" for name in ("poor", "tuned")),
        ]
        for row in results["recovery"]
    ]
    return _table(["Case", "Defaults, µs", "Poor settings", "Tuned from those"], lines)


def host_time(results: Results) -> str:
    rows = results["host_time"]
    titles = {"ours": "Ours, µs", "tensors": "Ours on tensors, µs", "torch": "PyTorch, µs"}
    names = [name for name in titles if all(name in row for row in rows)]
    lines = [[row["call"], *(f"{row[name]:.1f}" for name in names)] for row in rows]
    return _table(["Call", *(titles[name] for name in names)], lines)


def models(results: Results) -> str:
    lines = [
        [
            name,
            row["conversion"],
            f"{row['time'] / 1000:.1f}",
            f"{rows[0]['time'] / row['time']:.2f}",
            f"{row['memory'] / 2**30:.2f}",
            f"{row['memory'] / rows[0]['memory'] - 1:+.1%}",
        ]
        for name, rows in grouped(results["models"], "model").items()
        for row in rows
    ]
    heading = ["Model", "Way", "Step, ms", "Speed-up", "Peak GiB", "Beyond stock"]
    return _table(heading, lines, text_columns=2)


def sweep(results: Results) -> str:
    parts = [series(name, rows) for name, rows in grouped(results["sweep"], "series").items()]
    legend = (
        f"x's shape, time over the copy's, and scratch over x's bytes. ! marks a time above "
        f"{STANDS_OUT} times\nthe median of its series."
    )
    return "\n".join([legend, "", "```", *parts, "```"]) if parts else ""


def series(name: str, rows: list[Row]) -> str:
    ratios = [row["ours"] / row["copy"] for row in rows]
    median = statistics.median(ratios)
    heading = f"{name}: median {median:.2f}"
    if name.endswith(TENFOLD) and len(rows) == 2:
        heading = f"{name}: {rows[1]['ours'] / rows[0]['ours']:.1f} times the time"
    cells = [
        f"{_arguments(row).split()[0].split(':')[1]:>18} {value:5.2f}"
        f"{'!' if value > STANDS_OUT * median else ' '}{row['scratch']:7.1%}"
        for row, value in zip(rows, ratios, strict=True)
    ]
    starts = range(0, len(cells), _SWEEP_COLUMNS)
    return "\n".join([heading, *(" ".join(cells[i : i + _SWEEP_COLUMNS]) for i in starts)])


def ratio(row: Row, name: str) -> str:
    """A contender's time over the copy's."""
    if name in row:
        return f"{row[name] / row['copy']:.2f}"
    return "failed" if name in row.get("failures", ()) else ""


def _mean(rows: list[Row], name: str, cases: int) -> str:
    mean, ran = mean_ratio(rows, name), sum(name in row for row in rows)
    return "" if mean is None else f"{mean:.2f}" + (f" ({ran} of {cases})" if ran < cases else "")


def _arguments(row: Row) -> str:
    return brief(row["problem"]).partition(" ")[2]


def _table(heading: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    body = [f"| {' | '.join(line)} |" for line in lines]
    rule = "|" + "---|" * text_columns + "--:|" * (len(heading) - text_columns)
    return "\n".join([f"| {' | '.join(heading)} |", rule, *body]) if body else ""
