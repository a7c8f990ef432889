"""Matmul."""

from collections.abc import Sequence
from typing import Any

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.reorder import ungrouped


def matmul(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    src_scale: Any = None,
    src_zero_point: Any = None,
    weights_scale: Any = None,
    weights_zero_point: Any = None,
    group: Sequence[int] | None = None,
) -> dict[str, Values]:
    """y, before the post-ops."""
    left = dequantized(x, src_scale, src_zero_point)
    return {"y": left @ dequantized(weights, weights_scale, weights_zero_point, group) + f64(bias)}


def dequantized(
    values: Any, scale: Any, zero_point: Any, group: Sequence[int] | None = None
) -> Values:
    scale, zero_point = (ungrouped(each, group, values.shape) for each in (scale, zero_point))
    return f64(scale, 1) * (f64(values) - f64(zero_point))
