"""What the norms share: their input types, their options and their statistics."""

import math

import numpy as np

from amd_backend.core.dtypes import BYTE_INTEGERS, FLOATS, DType
from amd_backend.core.options import as_number
from amd_backend.primitives import tuning

INPUT_TYPES = (*FLOATS, *BYTE_INTEGERS)


def check_eps(eps: float, real: DType) -> float:
    return as_number("eps", eps, 0, float(np.finfo(real.numpy).max))


def named_scales(src_scale: object, dst_scale: object) -> dict[str, object]:
    return {"src_scale": src_scale, "dst_scale": dst_scale}


def check_unscaled(scaled: bool) -> None:
    if scaled:
        raise ValueError(
            "the forward pass had src_scale or dst_scale; a quantized result has no backward pass"
        )


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population. Shrunk squares have room for the first batch's worst pivot."""
    grow = 2.0 ** math.ceil(math.log2(max(count, 1) * 4 * tuning.MAX_BATCH) / 2)
    inverse_count = 1 / count if count else 0.0
    return {
        "inverse_count": inverse_count,
        "shrink": 1 / grow,
        "grow": grow,
        "square_weight": grow * grow * inverse_count,
        "eps": eps,
    }
