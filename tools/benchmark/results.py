"""A run's results, as the JSON has them. Times are in microseconds.

gpu        the GPU's name
titles     what to call each contender, and
versions   those of the packages
rows       for each case: problem, family, bytes, copy, ours, a time under each peer's name,
           and failures, with the reason for each peer that refused, failed or was wrong
products   for each product: problem, family, bytes, operations, copy, ours and its variant, own
           (ours without the vendor's BLAS), and vendor if PyTorch was timed
convolutions  as rows, with operations. Its torch has the vendor's library off
new_sizes  for each image: side, and the first and second calls' times: ours, ours_again, vendor and
           vendor_again
rnns       for each case: problem, family, variant, ours, vendor and torch
recovery   for each problem: problem, and its times: default, poor and tuned
host_time  for each call: call, ours, tensors (ours on them) and torch
models     for each model and conversion: those two, and a step's time, memory in bytes and loss
sweep      for each problem: problem, series, bytes, copy, ours, and scratch over x's bytes
errors     for each problem on which we failed or were wrong: problem and reason
"""

import contextlib
import json
import statistics
from importlib import metadata
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Results = dict[str, Any]

TITLES = {
    "ours": "Ours",
    "torch": "PyTorch eager",
    "vendor": "cuDNN",
    "compile": "torch.compile",
    "liger": "Liger",
    "cupy": "CuPy",
}
TENFOLD = "with 10x the data"
"""How the name of a series ends if it is such a pair."""

_FIELDS = {
    "rows": ("problem", "family", "copy", "ours"),
    "products": ("problem", "family", "operations", "copy", "ours", "own", "variant"),
    "convolutions": ("problem", "family", "operations", "copy", "ours"),
    "new_sizes": ("side", "ours", "ours_again", "vendor", "vendor_again"),
    "rnns": ("problem", "family", "variant", "ours"),
    "recovery": ("problem", "default", "poor", "tuned"),
    "host_time": ("call", "ours"),
    "models": ("model", "conversion", "time", "memory"),
    "sweep": ("problem", "series", "copy", "ours", "scratch"),
    "errors": ("problem", "reason"),
}
_TIMES = ("copy", "own", *TITLES)


def blank(gpu: str, kind: str = "cuda") -> Results:
    titles = TITLES | ({"vendor": "MIOpen"} if kind == "rocm" else {})
    return {"gpu": gpu, "titles": titles, "versions": {}} | {section: [] for section in _FIELDS}


def versions() -> dict[str, str]:
    found = {}
    for name in (
        "torch",
        "triton",
        "liger-kernel",
        "cupy-cuda12x",
        "cupy-cuda13x",
        "cupy-rocm-7-0",
    ):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def write(results: Results, path: Path) -> None:
    """By a rename, so that a run that is killed leaves a whole file."""
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def read(path: Path) -> Results:
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        results: Results = blank(stored["gpu"]) | stored
        for section, fields in _FIELDS.items():
            for row in results[section]:
                if missing := [field for field in fields if field not in row]:
                    raise KeyError(missing[0])
                if not all(row[name] > 0 for name in _TIMES if name in row):
                    raise ValueError("a time is not positive")
    except (KeyError, TypeError, ValueError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a file that --json wrote: {detail}") from error
    return results


def grouped(rows: list[Row], key: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def contenders(rows: list[Row]) -> list[str]:
    """Those that were tried on any of these rows, ourselves first."""
    return [n for n in TITLES if any(n in row or n in row.get("failures", ()) for row in rows)]


def fastest_peer(row: Row) -> str | None:
    return min((n for n in TITLES if n != "ours" and n in row), key=row.__getitem__, default=None)


def mean_ratio(rows: list[Row], name: str) -> float | None:
    """A contender's time over the copy's: the geometric mean of the cases that it ran."""
    ratios = [row[name] / row["copy"] for row in rows if name in row]
    return statistics.geometric_mean(ratios) if ratios else None


def family_title(family: str) -> str:
    return (
        family.replace("_", " ")
        .replace("rms", "RMS")
        .replace("lrn", "LRN")
        .replace("prelu", "PReLU")
    )
