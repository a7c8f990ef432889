"""The formulas that the norms share. Statistics keep their axes, at size 1."""

import math
from typing import Any

import numpy as np

Values = Any
"""An array in float64."""


def f64(array: Any, default: float = 0.0) -> Values:
    if not hasattr(array, "astype"):
        return float(default if array is None else array)
    return array.astype(np.float64, copy=False)


def total(values: Values, axes: tuple[int, ...]) -> Values:
    """A sum by pairs. Along strided axes NumPy adds one by one, and loses more than kernels do."""
    return in_rows(values, axes).sum(-1)


def in_rows(values: Values, axes: tuple[int, ...]) -> Values:
    """With these axes made into one, the last and contiguous."""
    others = [axis for axis in range(values.ndim) if axis not in axes]
    shape = [
        *(values.shape[axis] for axis in others),
        math.prod(values.shape[axis] for axis in axes),
    ]
    return values.transpose([*others, *axes]).copy().reshape(shape)


def _sigmoid(z: Values) -> Values:
    return np.exp(-np.logaddexp(0, -z))


def activated(z: Values, activation: str | None) -> Values:
    if activation in ("relu", "relu6"):
        return np.clip(z, 0, 6 if activation == "relu6" else np.inf)
    if activation is None:
        return z
    gate = _sigmoid(z) if activation == "silu" else np.clip(z / 6 + 0.5, 0, 1)
    return np.where(z == -np.inf, 0, z * gate)


def through_activation(dy: Values, z: Values, activation: str | None) -> Values:
    """The gradient at its input z."""
    if activation == "silu":
        return dy * _sigmoid(z) * (1 + np.where(np.isinf(z), 0, z) * _sigmoid(-z))
    if activation == "hardswish":
        return dy * np.where(z <= -3, 0, np.where(z >= 3, 1, z / 3 + 0.5))
    return np.where((z <= 0) | ((z >= 6) & (activation == "relu6")), 0, dy) if activation else dy


class Normalized:
    """x normalized over `axes`, by its own statistics unless a variance is given."""

    def __init__(
        self,
        x: Any,
        axes: tuple[int, ...],
        eps: float,
        mean: Any = None,
        variance: Any = None,
        centred: bool = True,
    ) -> None:
        x = f64(x)
        self.axes, self.centred, self.given = axes, centred, variance is not None
        self.count = math.prod(x.shape[axis] for axis in axes)
        self._kept = kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        if self.given:
            self.variance = f64(variance).reshape(kept)
            self.mean = f64(mean).reshape(kept) if centred else np.zeros_like(self.variance)
            deviation = x - self.mean
        else:
            self.mean = self.average(x if centred else np.zeros_like(x))
            deviation = x - self.mean
            if centred:  # under a large mean, what rounding it lost matters even in float64
                lost = self.average(deviation)
                self.mean, deviation = self.mean + lost, deviation - lost
            self.variance = self.average(deviation**2)
        spread = self.variance + eps
        if not self.given:
            spread = np.where(spread == 0, np.inf, spread)  # constant data normalizes to 0
        self.inverse_deviation = 1 / np.sqrt(spread)
        self.h = deviation * self.inverse_deviation

    def average(self, values: Values) -> Values:
        return total(values, self.axes).reshape(self._kept) / max(self.count, 1)

    def input_gradient(self, g: Values) -> Values:
        """dx, where g is the gradient at h. Given statistics are constants."""
        if not self.given:
            g = g - (self.average(g) if self.centred else 0) - self.h * self.average(g * self.h)
        return g * self.inverse_deviation
