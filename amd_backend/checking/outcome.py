"""Outcome: what a call was given and gave, from which its record works out what it should have."""

from typing import Any

import numpy as np

from amd_backend.checking.tolerance import Expected, limits, roundings
from amd_backend.core.dtypes import S64
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import PostOp
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import post_op

Expectations = dict[str, Expected]


class Outcome(dict[str, Any]):
    """The arguments by name, and the results in `got`. Arrays are in float64.

    A result that others are computed from, such as a rounded sum, is checked and then taken as
    given. A backward pass's arguments include its forward's, with that one's result as "y".
    """

    def __init__(
        self, arguments: dict[str, Any], got: dict[str, Values], executor: Executor
    ) -> None:
        super().__init__(arguments)
        self.got, self.executor, self.compute_type = got, executor, executor.op.compute_type
        self.eps, self.tiny, self.huge = limits(self.compute_type)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names if name in self}

    def roundings(self, terms: int = 1) -> float:
        return roundings(self.compute_type, terms)

    def rounded(self, value: Values, size: Values, terms: int = 1) -> Expected:
        """A sum of so many terms, whose magnitudes add up to `size`."""
        slack = finite(size) * self.roundings(terms) + self.tiny * terms
        return Expected(value, np.where(self.wraps(value), np.inf, slack))

    def within(
        self, values: dict[str, Values], sizes: dict[str, Values], terms: int
    ) -> Expectations:
        """Results whose slack is relative to their sizes. Arithmetic may flush denormals."""
        error = self.roundings(terms)
        return {name: Expected(v, sizes[name] * error + self.tiny) for name, v in values.items()}

    def wraps(self, value: Values) -> Values:
        return (self.compute_type == S64) & (abs(value) > self.huge)

    def stored(self, y: Expected) -> Expectations:
        """Follows a value and its slack through src_scale, the post-ops and dst_scale."""
        steps = [*self.get("post_ops", ())]
        if self.get("src_scale") is not None:
            steps.insert(0, PostOp("binary", "mul", (), self["src_scale"]))
        if not isinstance(self.get("dst_scale"), str | None):
            steps.append(PostOp("binary", "div", (), self["dst_scale"]))
        out = self.get("out")
        for step in steps:
            y = self.through(step, y, out.get("y") if isinstance(out, dict) else out)
        return {"y": y}

    def binary(self, algorithm: str, a: Expected, b: Values) -> Expected:
        return self.through(PostOp("binary", algorithm, (), b), a)

    def through(self, step: PostOp, expected: Expected, out: Values = None) -> Expected:
        """A step may be given anything within the slack, and then rounds a few times itself."""
        x, error = expected.value, self.roundings()
        slack = expected.slack + error * finite(abs(x))
        slack = slack + np.where(abs(x) < self.tiny, abs(x), 0)  # it may be flushed to 0
        y = post_op(step, x, out)
        moved = [post_op(step, x + way * slack, out) for way in (-1, 1)]
        same = [(m == y) | (np.isnan(m) & np.isnan(y)) for m in moved]
        moves = np.maximum(*(np.where(s, 0, abs(m - y)) for s, m in zip(same, moved, strict=True)))
        if step.algorithm in ("eq", "ne"):
            other = step.numbers[0] if step.numbers else f64(step.operand)
            moves = np.where(abs(x - other) <= slack, 1.0, moves)
        total = moves + error * finite(abs(y)) + 256 * self.tiny
        if step.kind == "sum":
            total = total + error * abs(step.numbers[0] * step.numbers[1])
        # Where the slack reaches past the domain or the range of the arithmetic, anything goes.
        unknown = np.isnan(total) | np.isinf(expected.slack) | (finite(abs(y)) > self.huge)
        return Expected(y, np.where(unknown, np.inf, total))


def finite(values: Values) -> Values:
    """With 0 for infinities and NaN."""
    return np.where(np.isfinite(values), values, 0)
