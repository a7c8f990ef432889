"""Concat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64


def concat(arrays: Sequence[Any], axis: int = 0) -> dict[str, Values]:
    """y."""
    return {"y": np.concatenate([f64(array) for array in arrays], axis)}
