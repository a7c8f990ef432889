"""PReLU."""

from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64, total
from amd_backend.reference.post_ops import BINARY


def _placed(slope: Any, shape: tuple[int, ...], axis: int | None) -> Values:
    """With as many axes as x."""
    if not np.ndim(slope):
        return f64(slope)
    rank = len(shape)
    if axis is None and slope.ndim == 1 and slope.size not in (1, shape[-1]):
        axis = 1
    first = rank - slope.ndim if axis is None else axis % rank
    return f64(slope).reshape((1,) * first + slope.shape + (1,) * (rank - first - slope.ndim))


def prelu(x: Any, slope: Any, axis: int | None = None) -> dict[str, Values]:
    """y."""
    return {"y": BINARY["prelu"](f64(x), _placed(slope, x.shape, axis))}


def prelu_backward(dy: Any, x: Any, slope: Any, axis: int | None = None) -> dict[str, Values]:
    """dx and dslope."""
    dy, x, placed = f64(dy), f64(x), _placed(slope, x.shape, axis)
    shared = tuple(a for a in range(x.ndim) if not np.ndim(placed) or placed.shape[a] == 1)
    dslope = total(np.where(x > 0, 0.0, dy * x), shared).reshape(slope.shape)
    return {"dx": np.where(x > 0, dy, dy * placed), "dslope": dslope}
