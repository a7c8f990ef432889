"""Resampling."""

import functools
from fractions import Fraction
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import each, spatial


def _blend(
    inputs: int, outputs: int, mode: str, factor: float | None, align_corners: bool
) -> list[tuple[Values, Values]]:
    """The inputs that each output takes, and their weights."""
    if align_corners:
        step, whole = inputs - 1, max(outputs - 1, 1)
    elif factor is None:
        step, whole = inputs, outputs
    else:
        whole, step = Fraction(factor).limit_denominator(2**20).as_integer_ratio()
    centred = not align_corners and mode != "nearest_floor"
    halves, whole = (2 * np.arange(outputs) + centred) * step, 2 * whole
    if mode != "linear":
        return [(np.minimum(halves // whole, inputs - 1), np.ones(outputs))]
    low, past = np.divmod(np.clip(halves - centred * whole // 2, 0, whole * (inputs - 1)), whole)
    return [(low, (whole - past) / whole), (low + (past > 0), past / whole)]


def _weighted(values: Values, weights: Values) -> Values:
    """Along the last axis. A weight of 0 leaves out even an infinity."""
    weights = np.asarray(weights, like=values)
    return np.where(weights == 0, 0.0, values * weights)


def resample(
    x: Any,
    size: Any = None,
    mode: str = "nearest",
    axis: int = 1,
    *,
    scale_factor: Any = None,
    align_corners: bool = False,
) -> dict[str, Values]:
    """y."""
    y, axes = f64(x), spatial(x, axis)
    factors = each(scale_factor, len(axes))
    for along, outputs, factor in zip(axes, each(size, len(axes)), factors, strict=True):
        y = y.swapaxes(along, -1)
        inputs = y.shape[-1]
        taps = _blend(inputs, outputs or int(inputs * factor), mode, factor, align_corners)
        parts = [_weighted(y.take(index, -1), weights) for index, weights in taps]
        y = functools.reduce(np.add, parts).swapaxes(along, -1)
    return {"y": y}


def resample_backward(
    dy: Any,
    size: Any,
    mode: str = "nearest",
    axis: int = 1,
    *,
    scale_factor: Any = None,
    align_corners: bool = False,
) -> dict[str, Values]:
    """dx, whose spatial extents are `size`."""
    dx, axes = f64(dy), spatial(dy, axis)
    factors = each(scale_factor, len(axes))
    for along, inputs, factor in zip(axes, each(size, len(axes)), factors, strict=True):
        outputs = dx.swapaxes(along, -1)
        dx = np.zeros_like(outputs, shape=(*outputs.shape[:-1], inputs))
        for index, weights in _blend(inputs, outputs.shape[-1], mode, factor, align_corners):
            np.add.at(dx.T, np.asarray(index, like=dx), _weighted(outputs, weights).T)
        dx = dx.swapaxes(along, -1)
    return {"dx": dx}
