"""Eltwise and its slopes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from amd_backend.core import post_ops as steps
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import gated, normal_cdf, post_op, sigmoid

Slope = Callable[[Values, float, float], Values]


def _bell(z: Values) -> Values:
    return sigmoid(z) * sigmoid(-z)


def _gelu_tanh_slope(x: Values) -> Values:
    z, rate = (math.sqrt(8 / math.pi) * x * (1 + n * 0.044715 * x**2) for n in (1, 3))
    return sigmoid(z) + gated(rate, _bell(z))


def _mish_slope(x: Values) -> Values:
    soft = np.logaddexp(0, x)
    return np.tanh(soft) + gated(x, sigmoid(x) * 4 * _bell(2 * soft))


_PIECEWISE = ("clip", "clip_v2", "hardsigmoid", "hardswish", "relu")
SLOPES_FROM_X: dict[str, Slope] = {
    "abs": lambda x, a, b: np.sign(x),
    "clip": lambda x, a, b: (a < x) & (x <= b),
    "clip_v2": lambda x, a, b: (a < x) & (x < b),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: normal_cdf(x) + gated(x, np.exp(-x * x / 2) / math.sqrt(math.tau)),
    "gelu_tanh": lambda x, a, b: _gelu_tanh_slope(x),
    "hardsigmoid": lambda x, a, b: a * ((a * x + b > 0) & (a * x + b < 1)),
    "hardswish": lambda x, a, b: np.where(
        a * x + b <= 0, 0, np.where(a * x + b >= 1, 1, 2 * a * x + b)
    ),
    "linear": lambda x, a, b: a,
    "log": lambda x, a, b: 1 / x,
    "logistic": lambda x, a, b: _bell(x),
    "mish": lambda x, a, b: _mish_slope(x),
    "pow": lambda x, a, b: a * b * np.power(x, b - 1) if b else 0.0,
    "relu": lambda x, a, b: np.where(x > 0, 1, a),
    "soft_relu": lambda x, a, b: sigmoid(a * x),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "square": lambda x, a, b: 2 * x,
    "swish": lambda x, a, b: sigmoid(a * x) + gated(a * x, _bell(a * x)),
    "tanh": lambda x, a, b: 4 * _bell(2 * x),
}
SLOPES_FROM_Y: dict[str, Slope] = {
    "clip_v2": SLOPES_FROM_X["clip_v2"],
    "elu": lambda y, a, b: np.where(y > 0, 1, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "relu": SLOPES_FROM_X["relu"],
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: (1 - y) * (1 + y),
}


def eltwise(x: Any, op: str, **numbers: float | None) -> dict[str, Values]:
    """y. The numbers are alpha and beta."""
    return {"y": post_op(steps.eltwise(op, **numbers), f64(x))}


def eltwise_backward(
    dy: Any, x: Any = None, op: str = "", *, y: Any = None, **numbers: float | None
) -> dict[str, Values]:
    """dx. Where a piecewise function is flat, not even a NaN gets through."""
    slopes, at = (SLOPES_FROM_X, f64(x)) if y is None else (SLOPES_FROM_Y, f64(y))
    slope: Values = np.where(
        np.isnan(at), at, slopes[op](at, *steps.eltwise(op, **numbers).numbers)
    )
    return {"dx": np.where((slope == 0) & (op in _PIECEWISE), 0.0, f64(dy) * slope)}
