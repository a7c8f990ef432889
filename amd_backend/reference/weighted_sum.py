"""The weighted sum."""

from collections.abc import Sequence
from typing import Any

from amd_backend.reference.norm import Values, f64


def weighted_sum(
    arrays: Sequence[Any], weights: Sequence[float] | None = None
) -> dict[str, Values]:
    """y."""
    weights = [1] * len(arrays) if weights is None else weights
    return {"y": sum(weight * f64(a) for weight, a in zip(weights, arrays, strict=True))}
