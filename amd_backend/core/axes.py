"""Index arithmetic: how an index that counts through a problem's axes finds an array's elements.

A block is one more digit of its logical axis, and a group or a broadcast is a digit with stride 0,
so one derivation serves every tag and view. hip_kernels/common/index_map.h evaluates the result.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from amd_backend.core.layout import Digit, Digits, Layout


class Axis(NamedTuple):
    """One of a problem's loops. A step of it is `weight` steps along the `logical` axis."""

    extent: int
    logical: int
    weight: int = 1

    def split(self, low: int) -> tuple["Axis", "Axis"]:
        high = Axis(self.extent // low, self.logical, self.weight * low)
        return self._replace(extent=low), high


class Term(NamedTuple):
    """Adds coordinate(index) // block * jump to an offset."""

    coordinate: Digits
    block: int
    jump: int


class IndexMap(NamedTuple):
    digits: Digits
    terms: tuple[Term, ...] = ()


NOWHERE = IndexMap((Digit(1, 0),))

Addressing = Mapping[int, Digits]
"""An array's digits along each logical axis of a problem. It does not vary along the others."""


class NotSeparableError(Exception):
    """An array's offset is no sum of a function of the outer index and one of the inner."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def logical_axes(layout: Layout, chosen: Iterable[int]) -> tuple[Axis, ...]:
    """These axes, whole, in the order that walks the layout's memory most directly."""
    wanted = set(chosen)
    order = dict.fromkeys(axis.logical for axis in memory_axes(layout))
    return tuple(Axis(layout.shape[logical], logical) for logical in order if logical in wanted)


def memory_axes(layout: Layout) -> list[Axis]:
    """The layout's own loops, padding included, fastest first."""
    axes, weights = [], [1] * len(layout.shape)
    for logical, size in reversed(layout.format.blocks):
        axes.append(Axis(size, logical, weights[logical]))
        weights[logical] *= size
    outer = reversed(layout.format.order)
    return axes + [
        Axis(layout.digits[logical][-1].extent, logical, weights[logical]) for logical in outer
    ]


def addressing(
    layout: Layout, shape: Sequence[int], first_axis: int, group: Sequence[int] = ()
) -> Addressing:
    """An array whose axes are the problem's from `first_axis` on, broadcast or grouped to fit."""
    found = {}
    for logical, (extent, digits) in enumerate(
        zip(layout.shape, layout.digits, strict=True), first_axis
    ):
        if extent != 1 or (shape[logical] == 1 and len(digits) > 1):
            shared = (Digit(group[logical], 0),) if group and group[logical] > 1 else ()
            found[logical] = (*shared, *digits)
    return found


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


def refine(axes: Iterable[Axis], array: Addressing) -> list[Axis]:
    """Splits axes where the array's blocks begin, wherever that leaves no remainder."""
    refined = []
    for axis in axes:
        for block, _ in _jumps(array.get(axis.logical, ())):
            low, remainder = divmod(block, axis.weight)
            if not remainder and 1 < low < axis.extent and axis.extent % low == 0:
                part, axis = axis.split(low)
                refined.append(part)
        refined.append(axis)
    return refined


def stride_along(axis: Axis, array: Addressing) -> int:
    """How far a step moves, if it crosses no boundary of a block that is larger than itself."""
    digits = array.get(axis.logical, ())
    jumps = (
        axis.weight // block * jump for block, jump in _jumps(digits) if axis.weight % block == 0
    )
    return axis.weight * digits[0].stride + sum(jumps) if digits else 0


def locate(array: Addressing, *indices: Sequence[Axis]) -> list[IndexMap]:
    """For each index, a run of axes fastest first, its part of the array's offset."""
    runs = [refine(axes, array) for axes in indices]
    terms: list[list[Term]] = [[] for _ in runs]
    for logical, digits in array.items():
        for block, jump in _jumps(digits):
            # The steps that are not whole blocks. Together they may add up to one.
            loose = [
                [a.weight if a.logical == logical and a.weight % block else 0 for a in run]
                for run in runs
            ]
            reaches = [
                sum((a.extent - 1) * step for a, step in zip(run, steps, strict=True))
                for run, steps in zip(runs, loose, strict=True)
            ]
            if jump and sum(reaches) >= block:
                side = reaches.index(max(reaches))
                if reaches[side] != sum(reaches):
                    raise NotSeparableError
                steps = zip(runs[side], loose[side], strict=True)
                terms[side].append(Term(merge(Digit(a.extent, s) for a, s in steps), block, jump))
    return [
        IndexMap(merge(Digit(a.extent, stride_along(a, array)) for a in run), tuple(its_terms))
        for run, its_terms in zip(runs, terms, strict=True)
    ]


def _jumps(digits: Digits) -> Iterator[tuple[int, int]]:
    """Each block's size, and what its end adds to an offset beyond an ordinary step."""
    block = 1
    for low, high in itertools.pairwise(digits):
        block *= low.extent
        yield block, high.stride - low.extent * low.stride
