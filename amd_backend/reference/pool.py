"""Pooling."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import AdaptiveWindows, Windows, spatial

AnyWindows = Windows | AdaptiveWindows


def pool_forward(
    x: Any,
    op: str,
    kernel: Any = None,
    *,
    axis: int = 1,
    return_indices: bool = False,
    **options: Any,
) -> dict[str, Values]:
    """y, and any indices. The options are stride, padding, dilation, ceil_mode and output_size."""
    x, windows = f64(x), _windows(x, axis, kernel, **options)
    if op != "max":
        return {"y": windows.sums(x) / _divisor(windows, x, op)}
    results = {"y": functools.reduce(np.maximum, windows.taps(x, -math.inf))}
    if return_indices:
        image = [n if along in spatial(x, axis) else 1 for along, n in enumerate(x.shape)]
        positions = np.arange(math.prod(image), like=x).reshape(image) + np.zeros_like(x)
        winner, taps = _winners(windows, x), enumerate(windows.taps(positions))
        results["indices"] = sum(np.where(winner == number, tap, 0.0) for number, tap in taps)
    return results


def pool_backward(
    dy: Any, x: Any, op: str, kernel: Any = None, *, axis: int = 1, **options: Any
) -> dict[str, Values]:
    """dx. The first of a window's maxima takes its gradient, or else the last of its NaNs."""
    dy, x, windows = f64(dy), f64(x), _windows(x, axis, kernel, **options)
    if op != "max":
        return {"dx": windows.spread(itertools.repeat(dy / _divisor(windows, x, op)), x)}
    winner = _winners(windows, x)
    shares = (np.where(winner == number, dy, 0.0) for number in range(windows.size))
    return {"dx": windows.spread(shares, x)}


def _windows(x: Any, axis: int, kernel: Any, output_size: Any = None, **options: Any) -> AnyWindows:
    if output_size is None:
        return Windows(x.shape, spatial(x, axis), kernel, **options)
    return AdaptiveWindows(x.shape, spatial(x, axis), output_size)


def _winners(windows: AnyWindows, x: Values) -> Values:
    """The number of the tap that wins each window, or -1."""
    largest: Values = -math.inf
    winner: Values = -1
    taps = zip(windows.taps(x), windows.taps(np.ones_like(x)), strict=True)
    for number, (tap, inside) in enumerate(taps):
        wins = (inside == 1) & ((tap > largest) | np.isnan(tap) | (winner < 0))
        largest, winner = np.where(wins, tap, largest), np.where(wins, number, winner)
    return winner


def _divisor(windows: AnyWindows, x: Values, op: str) -> Values:
    excluded = op == "avg_exclude_padding"
    return np.maximum(windows.sums(np.ones_like(x)), 1) if excluded else windows.sizes(x)
