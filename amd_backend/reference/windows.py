"""Pooling, resampling and local response normalization."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64


def spatial(x: Any, axis: int) -> list[int]:
    return [other for other in range(1, x.ndim) if other != axis % x.ndim]


def _each(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * rank


class Windows:
    """Windows along some axes of an array of this shape."""

    def __init__(
        self,
        shape: Sequence[int],
        axes: Sequence[int],
        kernel: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
    ) -> None:
        options = kernel, kernel if stride is None else stride, padding, dilation
        self._padded, self._inside = list(shape), [slice(None)] * len(shape)
        self._taps = [[slice(None)] for _ in shape]
        per_axis = zip(axes, *(_each(option, len(axes)) for option in options), strict=True)
        for axis, size, step, pad, gap in per_axis:
            before, after = _each(pad, 2)
            self._padded[axis] += before + after
            self._inside[axis] = slice(before, before + shape[axis])
            starts = max(self._padded[axis] - (size - 1) * gap, 0)
            self._taps[axis] = [slice(k * gap, k * gap + starts, step) for k in range(size)]
        self.size = math.prod(map(len, self._taps))

    def taps(self, x: Values, padding: float = 0.0) -> Iterator[Values]:
        """For each place in a window, in row-major order, what every window has there."""
        padded = np.full_like(x, padding, shape=self._padded)
        padded[tuple(self._inside)] = x
        return (padded[tap] for tap in itertools.product(*self._taps))

    def sums(self, x: Values) -> Values:
        return sum(self.taps(x))

    def spread(self, shares: Iterator[Values], like: Values) -> Values:
        """The transpose of `taps`: each place's share goes back to the element that was there."""
        padded = np.zeros_like(like, shape=self._padded)
        for tap, share in zip(itertools.product(*self._taps), shares, strict=False):
            padded[tap] += share
        return padded[tuple(self._inside)]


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


def _blend(inputs: int, outputs: int, mode: str) -> list[tuple[Values, Values]]:
    """The inputs that each output takes, and their weights."""
    halves = (2 * np.arange(outputs) + 1) * inputs
    if mode == "nearest":
        return [(halves // (2 * outputs), np.ones(outputs))]
    low, past = np.divmod(np.clip(halves - outputs, 0, 2 * outputs * (inputs - 1)), 2 * outputs)
    whole = 2 * outputs
    return [(low, (whole - past) / whole), (low + (past > 0), past / whole)]


def _weighted(values: Values, weights: Values) -> Values:
    """Along the last axis. A weight of 0 leaves out even an infinity."""
    weights = np.asarray(weights, like=values)
    return np.where(weights == 0, 0.0, values * weights)


def resample(x: Any, size: Any, mode: str, axis: int = 1) -> dict[str, Values]:
    """y."""
    y, axes = f64(x), spatial(x, axis)
    for along, outputs in zip(axes, _each(size, len(axes)), strict=True):
        y = y.swapaxes(along, -1)
        taps = _blend(y.shape[-1], outputs, mode)
        parts = [_weighted(y.take(index, -1), weights) for index, weights in taps]
        y = functools.reduce(np.add, parts).swapaxes(along, -1)
    return {"y": y}


def resample_backward(dy: Any, size: Any, mode: str, axis: int = 1) -> dict[str, Values]:
    """dx, whose spatial extents are `size`."""
    dx, axes = f64(dy), spatial(dy, axis)
    for along, inputs in zip(axes, _each(size, len(axes)), strict=True):
        outputs = dx.swapaxes(along, -1)
        dx = np.zeros_like(outputs, shape=(*outputs.shape[:-1], inputs))
        for index, weights in _blend(inputs, outputs.shape[-1], mode):
            np.add.at(dx.T, np.asarray(index, like=dx), _weighted(outputs, weights).T)
        dx = dx.swapaxes(along, -1)
    return {"dx": dx}


class Neighbourhoods:
    """LRN's windows, and for each element k + alpha / n * sum(x**2)."""

    def __init__(
        self,
        x: Any,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        mode: str = "across_channels",
        axis: int = 1,
    ) -> None:
        axes = [axis % x.ndim] if mode == "across_channels" else spatial(x, axis)
        self.windows = Windows(x.shape, axes, size, 1, [(size // 2, (size - 1) // 2)] * len(axes))
        self.x, self.beta, self._weight = f64(x), beta, alpha / self.windows.size
        self.base = k + self._weight * self.windows.sums(self.x**2)

    def gradient_terms(self, dy: Values, x: Values) -> tuple[Values, Values]:
        """What reaches x directly, and what the bases take away again."""
        direct = dy * self.base**-self.beta
        sums = self.windows.spread(itertools.repeat(direct * x / self.base), x)
        return direct, 2 * self.beta * self._weight * x * sums


def lrn_forward(x: Any, size: int, **options: Any) -> dict[str, Values]:
    """y. The options are alpha, beta, k, mode and axis."""
    near = Neighbourhoods(x, size, **options)
    return {"y": near.x * near.base**-near.beta}


def lrn_backward(dy: Any, x: Any, size: int, **options: Any) -> dict[str, Values]:
    """dx. The options are those of the forward pass."""
    direct, taken = Neighbourhoods(x, size, **options).gradient_terms(f64(dy), f64(x))
    return {"dx": direct - taken}
