"""Validation of the arguments that are not arrays."""

import math
import numbers
from typing import Any

import numpy as np


def as_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, numbers.Integral):
        raise TypeError(f"axis is {axis!r}; it must be an integer")
    if not rank:
        raise ValueError(f"axis is {axis}, but x has no axes; it needs at least one")
    if not -rank <= int(axis) < rank:
        raise ValueError(
            f"axis is {axis}; x has {rank} axes, so it must be from {-rank} to {rank - 1}"
        )
    return int(axis) % rank


def as_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite real number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"{name} is {value}; it must be a finite number from {low:g} to {high:g}")
    return float(value)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def require_together(**arguments: Any) -> bool:
    """Whether all of these are given. It is an error to give only some."""
    given = [name for name, value in arguments.items() if value is not None]
    if given and len(given) < len(arguments):
        missing = next(name for name in arguments if name not in given)
        raise ValueError(f"{given[0]} is given without {missing}; give both or neither")
    return bool(given)
