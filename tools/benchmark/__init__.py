"""The benchmark's cases, and the other libraries that it times."""

import re
from pathlib import Path

from amd_backend.checking.problem import Problem

FUSED = "fused"
Series = dict[str, list[Problem]]
"""Problems, by the name of their family or series."""

_CASES = Path(__file__).with_name("cases.txt")
_FUSED_CASES = Path(__file__).with_name("fused.txt")
_PRODUCTS = Path(__file__).with_name("products.txt")
_CONVOLUTIONS = Path(__file__).with_name("convolutions.txt")


def read_problems(path: Path) -> list[Problem]:
    """The problems in a file, one to a line. `#` starts a comment."""
    return _problems(path.read_text(encoding="utf-8-sig"))


def _problems(text: str) -> list[Problem]:
    lines = (line.partition("#")[0] for line in text.splitlines())
    return [Problem.parse(line) for line in lines if line.strip()]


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


def _in_families(path: Path) -> Series:
    """A line in brackets starts a family."""
    _, *pieces = re.split(r"^\[(\w+)\]$", path.read_text(encoding="utf-8"), flags=re.M)
    return {name: _problems(text) for name, text in zip(pieces[::2], pieces[1::2], strict=True)}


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


def brief(problem: Problem | str) -> str:
    """A case's line without its parameters, which follow from x."""
    return re.sub(
        r" (scale|shift|mean|variance|running_\w+|weights_\w+|weights\[\S+\])=\S+", "", str(problem)
    )


def reason(error: BaseException) -> str:
    """An exception in one short line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
