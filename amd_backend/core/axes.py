"""Index arithmetic on layouts: how a run of axes, counted as one index, finds its elements."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from amd_backend.core.layout import Layout


class Digit(NamedTuple):
    """One place of a mixed-radix index, and how many elements a step in it moves."""

    extent: int
    stride: int


Digits = tuple[Digit, ...]
"""Fastest first, and never empty."""

NOWHERE: Digits = (Digit(1, 0),)


def merge(digits: Iterable[Digit]) -> Digits:
    """The fewest digits that give the same offsets."""
    merged: list[Digit] = []
    for extent, stride in digits:
        if extent == 0:
            return (Digit(0, 1),)
        if merged and stride == merged[-1].extent * merged[-1].stride:
            merged[-1] = Digit(merged[-1].extent * extent, merged[-1].stride)
        elif extent > 1:
            merged.append(Digit(extent, stride))
    return tuple(merged) or (Digit(1, 1),)


def digits_of(layout: Layout, axes: Sequence[int]) -> Digits:
    """The layout's digits for an index that counts through `axes`, given fastest first."""
    return merge(Digit(layout.shape[axis], layout.strides[axis]) for axis in axes)


def fastest_first(layout: Layout, axes: Iterable[int]) -> tuple[int, ...]:
    """These axes in the order that walks the layout's memory most directly."""
    chosen = set(axes)
    return tuple(axis for axis in reversed(layout.order) if axis in chosen)


def count(layout: Layout, axes: Iterable[int]) -> int:
    return math.prod(layout.shape[axis] for axis in axes)
