"""Group norm."""

import math
from typing import Any

import numpy as np

from amd_backend.reference.norm import Normalized, Values, activated, f64, through_activation, total

OVER_THE_BATCH = (0, 3)


class NormalizedGroups(Normalized):
    """x as (samples, groups, channels of a group, pixels), normalized over the last two."""

    def __init__(
        self,
        x: Any,
        groups: int,
        axis: int = 1,
        eps: float = 1e-5,
        mean: Any = None,
        variance: Any = None,
    ) -> None:
        self._axis, self._moved = axis, np.moveaxis(x, axis, 1).shape
        samples, channels, *pixels = self._moved
        self._grouped = samples, groups, channels // groups, math.prod(pixels)
        super().__init__(self.grouped(x), (2, 3), eps, mean, variance)

    def grouped(self, array: Any) -> Values:
        return np.moveaxis(f64(array), self._axis, 1).reshape(self._grouped)

    def ungrouped(self, values: Values) -> Values:
        return np.moveaxis(values.reshape(self._moved), 1, self._axis)

    def per_channel(self, values: Any, default: float) -> Values:
        return default if values is None else f64(values).reshape(*self._grouped[1:3], 1)

    def affine(self, scale: Any, shift: Any) -> Values:
        return self.per_channel(scale, 1) * self.h + self.per_channel(shift, 0)


def group_norm_forward(
    x: Any,
    groups: int,
    scale: Any = None,
    shift: Any = None,
    *,
    activation: str | None = None,
    **options: Any,
) -> dict[str, Values]:
    """y, mean and variance. The options are axis, eps, mean and variance."""
    norm = NormalizedGroups(x, groups, **options)
    y = activated(norm.affine(scale, shift), activation)
    return {
        "y": norm.ungrouped(y),
        "mean": norm.mean.squeeze(norm.axes),
        "variance": norm.variance.squeeze(norm.axes),
    }


def group_norm_backward(
    dy: Any,
    x: Any,
    groups: int,
    scale: Any = None,
    shift: Any = None,
    *,
    activation: str | None = None,
    **options: Any,
) -> dict[str, Values]:
    """dx, dscale and dshift. The options are those of the forward pass."""
    norm = NormalizedGroups(x, groups, **options)
    t = through_activation(norm.grouped(dy), norm.affine(scale, shift), activation)
    return {
        "dx": norm.ungrouped(norm.input_gradient(t * norm.per_channel(scale, 1))),
        "dscale": total(t * norm.h, OVER_THE_BATCH).ravel(),
        "dshift": total(t, OVER_THE_BATCH).ravel(),
    }
