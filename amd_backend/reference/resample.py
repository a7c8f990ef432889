"""Resampling."""

import functools
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import each, spatial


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
    for along, outputs in zip(axes, each(size, len(axes)), strict=True):
        y = y.swapaxes(along, -1)
        taps = _blend(y.shape[-1], outputs, mode)
        parts = [_weighted(y.take(index, -1), weights) for index, weights in taps]
        y = functools.reduce(np.add, parts).swapaxes(along, -1)
    return {"y": y}


def resample_backward(dy: Any, size: Any, mode: str, axis: int = 1) -> dict[str, Values]:
    """dx, whose spatial extents are `size`."""
    dx, axes = f64(dy), spatial(dy, axis)
    for along, inputs in zip(axes, each(size, len(axes)), strict=True):
        outputs = dx.swapaxes(along, -1)
        dx = np.zeros_like(outputs, shape=(*outputs.shape[:-1], inputs))
        for index, weights in _blend(inputs, outputs.shape[-1], mode):
            np.add.at(dx.T, np.asarray(index, like=dx), _weighted(outputs, weights).T)
        dx = dx.swapaxes(along, -1)
    return {"dx": dx}
