"""Binary and select."""

from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import BINARY


def binary(a: Any, b: Any, op: str, a_scale: Any = None, b_scale: Any = None) -> dict[str, Values]:
    """y."""
    return {"y": f64(BINARY[op](f64(a_scale, 1) * f64(a), f64(b_scale, 1) * f64(b)))}


def select(
    condition: Any, a: Any, b: Any, a_scale: Any = None, b_scale: Any = None
) -> dict[str, Values]:
    """y."""
    return {"y": np.where(f64(condition) != 0, f64(a_scale, 1) * f64(a), f64(b_scale, 1) * f64(b))}
