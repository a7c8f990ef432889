"""The benchmark's cases, and the other libraries that it times."""

import re
from pathlib import Path

from amd_backend.checking.problem import Problem, parse_problems, read_problems

FUSED = "fused"
Series = dict[str, list[Problem]]
"""Problems, by the name of their family or series."""

_CASES = Path(__file__).with_name("cases.txt")
_FUSED_CASES = Path(__file__).with_name("fused.txt")
_AWKWARD = Path(__file__).with_name("awkward.txt")
_PRODUCTS = Path(__file__).with_name("products.txt")
_CONVOLUTIONS = Path(__file__).with_name("convolutions.txt")


def cases(pattern: str = "") -> list[Problem]:
    """Those whose line has a match for this regular expression, without the fused ones."""
    return matching({"": read_problems(_CASES)}, pattern)[""]


def families() -> Series:
    """The cases of each primitive, and then the fused ones."""
    groups: Series = {}
    for problem in cases():
        groups.setdefault(problem.primitive, []).append(problem)
    return groups | {FUSED: read_problems(_FUSED_CASES)}


def products() -> Series:
    return _in_families(_PRODUCTS)


def convolutions() -> Series:
    return _in_families(_CONVOLUTIONS)


def awkward() -> Series:
    return _in_families(_AWKWARD)


def _in_families(path: Path) -> Series:
    """A line in brackets starts a family."""
    _, *pieces = re.split(r"^\[(\w+)\]$", path.read_text(encoding="utf-8"), flags=re.M)
    return {
        name: parse_problems(text) for name, text in zip(pieces[::2], pieces[1::2], strict=True)
    }


def matching(groups: Series, pattern: str) -> Series:
    """The problems whose line, or whose group's name, has a match for this regular expression."""
    search = re.compile(pattern).search
    chosen = {
        name: kept
        for name, problems in groups.items()
        if (kept := [problem for problem in problems if search(name) or search(problem.line)])
    }
    if not chosen:
        raise ValueError(f"no case matches {pattern!r}")
    return chosen


def reason(error: BaseException) -> str:
    """An exception in one short line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
