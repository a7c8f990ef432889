"""Softmax."""

from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64, total


def row_sums(values: Values, axis: int) -> Values:
    """With the axis kept, at size 1."""
    return np.expand_dims(total(values, (axis % values.ndim,)), axis)


def softmax(x: Any, axis: int = -1, log: bool = False) -> dict[str, Values]:
    """y."""
    x = f64(x)
    below = x - x.max(axis, keepdims=True) if x.size else x
    sums = row_sums(np.exp(below), axis)
    return {"y": below - np.log(sums) if log else np.exp(below) / sums}


def softmax_backward(dy: Any, y: Any, axis: int = -1, log: bool = False) -> dict[str, Values]:
    """dx."""
    dy, y = f64(dy), f64(y)
    return {"dx": dy - np.exp(y) * row_sums(dy, axis) if log else y * (dy - row_sums(dy * y, axis))}
