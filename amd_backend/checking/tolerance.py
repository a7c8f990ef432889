"""How far a result may be from the float64 reference.

An element may be off by half a unit in the last place of its own type, for the one rounding at the
end, and by some roundings of the arithmetic type, relative to the size of the terms that made it.
Their number grows with the logarithm of the length of the sums.
"""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from amd_backend.core.dtypes import F64, DType, arithmetic_type, is_integer, value_range
from amd_backend.reference.norm import Values

_finfo: Any = ml_dtypes.finfo  # it has no annotations


class Expected(NamedTuple):
    value: Values
    slack: Values = 0.0
    """What the arithmetic may be off by, before the result is rounded."""
    saturates: bool = True
    """If its type is fp8."""
    exact: bool = False
    """Whether only the value rounded to nearest even will do."""


class Error(NamedTuple):
    largest: float
    """The largest absolute error."""
    ratio: float
    """The largest error over its tolerance. Above 1 the result is wrong."""


class Limits(NamedTuple):
    eps: float
    tiny: float
    """Arithmetic may flush what is smaller."""
    huge: float
    """Arithmetic may overflow on the way to what is larger."""


def limits(compute_type: DType) -> Limits:
    """s64 arithmetic is exact, but is compared with a reference that has float64's digits."""
    info = np.finfo(arithmetic_type(compute_type).numpy)
    return Limits(float(info.eps), float(info.smallest_normal), value_range(compute_type)[1] / 2)


def spacing(element: DType) -> float:
    """From 1 to the next value of a float type."""
    return float(_finfo(element.numpy).eps)


def roundings(compute_type: DType, terms: int) -> float:
    """The relative error allowed of arithmetic in `compute_type` that sums this many terms."""
    return limits(compute_type).eps * (8 + math.log2(max(terms, 1)))


def measure(got: Values, element: DType, expected: Expected) -> Error:
    """`got` is a result of type `element`, widened to float64."""
    if got.shape != expected.value.shape:
        raise ValueError(f"the result has shape {got.shape}, not {expected.value.shape}")
    if not got.size:
        return Error(0.0, 0.0)
    (value, slack, saturates, exact), (low, high) = expected, value_range(element)
    with np.errstate(all="ignore"):
        if is_integer(element):
            value, half_unit = np.clip(np.where(np.isnan(value), 0.0, value), low, high), 0.5
        else:
            if element.bits == 8 and saturates:
                value = np.clip(value, low, high)
            info = _finfo(element.numpy)
            _, exponent = np.frexp(np.clip(abs(value) + slack, float(info.smallest_normal), high))
            half_unit = np.ldexp(float(info.eps) / 4, exponent)
        if exact:
            if element != F64:
                value = np.rint(value / (2 * half_unit)) * (2 * half_unit)
            allowed = 0.0
        else:
            allowed = half_unit + slack
        # Past its range, a type gives infinity or, if it has none, NaN.
        only_nan = np.isnan(np.array(np.inf).astype(element.numpy))
        beyond = np.isnan(got) if only_nan else np.isinf(got) & (got * value > 0)
        overflowed = beyond & (abs(value) + slack - high >= half_unit)
        agrees = (got == value) | (np.isnan(got) & np.isnan(value)) | overflowed | np.isinf(slack)
        error = np.where(agrees, 0.0, abs(got - value))
        ratio = np.where(agrees, 0.0, error / allowed)
        ratio = np.where(np.isnan(ratio), np.inf, ratio)
    return Error(float(error.max()), float(ratio.max()))
