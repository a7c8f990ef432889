"""Validation of the arguments that are not arrays."""

import math
import numbers
import operator
import sys
from collections.abc import Collection
from typing import Any

import numpy as np


def as_axis(axis: Any, rank: int, of: str = "x") -> int:
    if isinstance(axis, bool) or not isinstance(axis, numbers.Integral):
        raise TypeError(f"axis is {axis!r}; it must be an integer")
    if not rank:
        raise ValueError(f"axis is {axis}, but {of} has no axes; it needs at least one")
    if not -rank <= int(axis) < rank:
        raise ValueError(
            f"axis is {axis}; {of} has {rank} axes, so it must be from {-rank} to {rank - 1}"
        )
    return int(axis) % rank


def as_channel_axis(axis: Any, shape: tuple[int, ...]) -> int:
    """Of an array whose first axis is the batch."""
    if not (channel := as_axis(axis, len(shape))):
        raise ValueError(f"axis is {axis}, which is the batch's; it must be the channel axis")
    return channel


def as_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    if int(value) < least:
        raise ValueError(f"{name} is {value}; it must be at least {least}")
    return int(value)


def axis_tuple(axis: Any) -> tuple[int, ...]:
    """One axis or several, as plain integers: in a cache key, (True,) would pass for (1,)."""
    axes = axis if isinstance(axis, tuple | list | range) else (axis,)
    for item in axes:
        if type(item) is not int and not isinstance(item, np.integer):
            raise TypeError(f"axis is {axis!r}; it must be an integer or a sequence of integers")
    return tuple(map(int, axes))


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    axes = tuple(as_axis(item, rank) for item in axis_tuple(axis))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}; it must name each axis at most once")
    return axes


def as_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite real number from `low` to `high`."""
    if not is_number(value):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    number = python_number(value)
    if not max(low, -sys.float_info.max) <= number <= min(high, sys.float_info.max):
        bounds = f" from {low:g} to {high:g}" if math.isfinite(low) else ""
        raise ValueError(f"{name} is {value}; it must be a finite number{bounds}")
    return float(number)


def python_number(value: Any) -> Any:
    """A NumPy scalar would round whatever it is compared with to its own type."""
    if isinstance(value, np.generic):
        return int(value) if isinstance(value, np.integer) else float(value)
    return value


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):  # ml_dtypes' scalars are not registered as numbers
        return value.dtype.kind != "b" and np.can_cast(value.dtype, np.longdouble)
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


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


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    return value


def as_integers(argument: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value in values)
    except TypeError:
        raise TypeError(f"{argument} is {values!r}; it must be a sequence of integers") from None


def hashable(value: Any) -> Any:
    """With tuples for sequences of integers, so that a call finds its executor again.

    Any others become lists, which match no key: (2.0,) would pass for (2,), and (True,) for (1,).
    """
    if type(value) is int or not isinstance(value, list | tuple | np.ndarray | np.integer):
        return value
    if isinstance(value, np.ndarray | np.integer):
        return hashable(value.tolist())
    items = [hashable(item) for item in value]
    return tuple(items) if all(type(item) in (int, tuple) for item in items) else items
