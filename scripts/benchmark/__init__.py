"""The benchmark's cases, and the other libraries that it times."""

import re
from pathlib import Path

from amd_backend.checking.problem import Problem, read_problems

_CASES = Path(__file__).with_name("cases.txt")


def cases(pattern: str = "") -> list[Problem]:
    """Those whose line has a match for this regular expression."""
    chosen = [problem for problem in read_problems(_CASES) if re.search(pattern, problem.line)]
    if not chosen:
        raise ValueError(f"no case in {_CASES} matches {pattern!r}")
    return chosen


def brief(problem: Problem) -> str:
    """A case's line without its parameters, which follow from x."""
    return re.sub(r" (scale|shift|running_\w+)=\S+", "", problem.line)
