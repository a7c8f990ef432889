"""Shuffle."""

from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64


def shuffle(x: Any, groups: int, axis: int = 1) -> dict[str, Values]:
    """y."""
    return {"y": f64(x).take(_shuffled(x.shape[axis], groups), axis)}


def shuffle_backward(dy: Any, groups: int, axis: int = 1) -> dict[str, Values]:
    """dx."""
    return {"dx": f64(dy).take(_shuffled(dy.shape[axis], groups).argsort(), axis)}


def _shuffled(extent: int, groups: int) -> Values:
    return np.arange(extent).reshape(groups, extent // groups).T.ravel()
