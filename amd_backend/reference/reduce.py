"""Reduce."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64, total


def reduce(
    x: Any,
    op: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2,
    eps: float = 0,
) -> dict[str, Values]:
    """y."""
    x = f64(x)
    axes = tuple(range(x.ndim) if axis is None else (int(a) % x.ndim for a in np.ravel(axis)))
    if op in ("max", "min", "mul"):
        y = getattr(x, "prod" if op == "mul" else op)(axes)
    elif op in ("sum", "mean"):
        y = total(x, axes) / (math.prod(x.shape[a] for a in axes) if op == "mean" else 1)
    else:
        powers = total(abs(x) ** p, axes)
        y = np.maximum(powers, eps) if op.endswith("_max") else powers + eps
        y = y if "power_p" in op else y ** (1 / p)
    kept = [1 if a in axes else n for a, n in enumerate(x.shape)]
    return {"y": y.reshape(kept) if keepdims else y}
