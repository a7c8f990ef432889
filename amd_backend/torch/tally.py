"""Counts, for each of PyTorch's operators, the calls that were served and those left to PyTorch."""

from collections import Counter
from typing import NamedTuple


class Tally:
    def __init__(self) -> None:
        self.served, self.reasons = 0, Counter[str]()


class Row(NamedTuple):
    operator: str
    """ATen's name for it."""
    served: int
    declined: int
    reasons: dict[str, int]
    """How many calls were left to PyTorch for each reason."""


class Report(list[Row]):
    """A list of rows, which prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "amd_backend has seen no calls"
        width = max(len(name) for name in ("operator", *(row.operator for row in self)))
        lines = [f"{'operator':{width}}  served  declined"]
        for operator, served, declined, reasons in self:
            lines.append(f"{operator:{width}}  {served:6}  {declined:8}")
            lines += [f"{'':{width}}  {count:16}  {why}" for why, count in reasons.items()]
        return "\n".join(lines)


_tallies: dict[str, Tally] = {}


def tally_of(operator: str) -> Tally:
    return _tallies.setdefault(operator, Tally())


def start_again() -> None:
    for tally in _tallies.values():
        tally.served, tally.reasons = 0, Counter()


def report() -> Report:
    """A row for each operator that was called, under `enable` or by one of our modules.

    Counting starts again at each `enable`.
    """
    return Report(
        Row(operator, tally.served, tally.reasons.total(), dict(tally.reasons.most_common()))
        for operator, tally in sorted(_tallies.items())
        if tally.served or tally.reasons
    )
