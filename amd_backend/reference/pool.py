"""Pooling."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import Windows, spatial


def pool_forward(
    x: Any, op: str, kernel: Any, *, axis: int = 1, **options: Any
) -> dict[str, Values]:
    """y. The options are stride, padding and dilation."""
    x, windows = f64(x), Windows(x.shape, spatial(x, axis), kernel, **options)
    if op == "max":
        return {"y": functools.reduce(np.maximum, windows.taps(x, -math.inf))}
    return {"y": windows.sums(x) / _divisor(windows, x, op)}


def pool_backward(
    dy: Any, x: Any, op: str, kernel: Any, *, axis: int = 1, **options: Any
) -> dict[str, Values]:
    """dx. The first of a window's maxima takes its gradient, or else the last of its NaNs."""
    dy, x, windows = f64(dy), f64(x), Windows(x.shape, spatial(x, axis), kernel, **options)

    def winners() -> Iterator[Values]:
        largest, winner = np.full_like(dy, -math.inf), np.full_like(dy, -1)
        taps = zip(windows.taps(x), windows.taps(np.ones_like(x)), strict=True)
        for number, (tap, inside) in enumerate(taps):
            wins = (inside == 1) & ((tap > largest) | np.isnan(tap) | (winner < 0))
            largest, winner = np.where(wins, tap, largest), np.where(wins, number, winner)
        return (np.where(winner == number, dy, 0.0) for number in range(windows.size))

    shares = winners() if op == "max" else itertools.repeat(dy / _divisor(windows, x, op))
    return {"dx": windows.spread(shares, x)}


def _divisor(windows: Windows, x: Values, op: str) -> Values:
    excluded = op == "avg_exclude_padding"
    return np.maximum(windows.sums(np.ones_like(x)), 1) if excluded else windows.size
