"""Reduce."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64, in_rows, total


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
    kept = [1 if a in axes else n for a, n in enumerate(x.shape)]
    if op in ("max", "min"):
        y = getattr(x, op)(axes)
    elif op == "mul":
        y = _product(x, axes)
    elif op in ("sum", "mean"):
        y = total(x, axes) / (math.prod(x.shape[a] for a in axes) if op == "mean" else 1)
    elif "power_p" in op:
        y = _with_eps(total(abs(x) ** p, axes), eps, op)
    else:  # in units of the largest value, so that no power leaves the range of float64
        root_of_eps, unit = eps ** (1 / p), np.zeros_like(x, shape=kept)
        if x.size:
            unit = np.where(np.isfinite(x), abs(x), 0).max(axes, keepdims=True)
        unit = np.maximum(unit, max(root_of_eps, sys.float_info.min))
        powers = total(abs(x / unit) ** p, axes)
        unit = unit.reshape(powers.shape)
        y = _with_eps(powers, (root_of_eps / unit) ** p, op) ** (1 / p) * unit
    return {"y": y.reshape(kept) if keepdims else y}


def _with_eps(powers: Values, eps: Values, op: str) -> Values:
    return np.maximum(powers, eps) if op.endswith("_max") else powers + eps


def _product(x: Values, axes: tuple[int, ...]) -> Values:
    """By pairs, with the exponents apart, so that no partial product leaves the range."""
    fractions, exponents = np.frexp(in_rows(x, axes))
    exponent = exponents.sum(-1)
    while fractions.shape[-1] > 2:
        half = fractions.shape[-1] // 2
        pairs, exponents = np.frexp(fractions[..., :half] * fractions[..., half : 2 * half])
        fractions = np.concatenate([pairs, fractions[..., 2 * half :]], -1)
        exponent = exponent + exponents.sum(-1)
    return np.ldexp(fractions.prod(-1), np.clip(exponent, -4096, 4096).astype(np.int32))
