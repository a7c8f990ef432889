"""The padding of blocked layouts. hip_kernels/common/padding.h is the other half."""

import math
from collections.abc import Iterator
from dataclasses import replace

from amd_backend.core.axes import count, memory_axes
from amd_backend.core.dtypes import F32, word_type
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Instance, Matrix, Place, chain
from amd_backend.core.plan import Launch, Plan

_THREADS = 256


def padded_axes(layout: Layout) -> list[int]:
    full = (math.prod(digit.extent for digit in digits) for digits in layout.digits)
    return [axis for axis, extent in enumerate(full) if extent > layout.shape[axis] and layout.size]


def bound(matrix: Matrix, axis: int, extent: int) -> Instance:
    """Marks as padding what is `extent` or further along a logical axis."""
    return matrix.bound({axis: (Digit(extent, 1),)}, extent)


def clearing_plans(port: str, layout: Layout) -> Iterator[Plan]:
    """Plans that zero a result's padding: for each padded axis, what is in its last blocks."""
    for axis in padded_axes(layout):
        *blocks, outer = layout.digits[axis]
        size = math.prod(block.extent for block in blocks)
        axes = [a for a in memory_axes(layout) if (a.logical, a.weight) != (axis, size)]
        matrix = Matrix(layout.shape, (), axes)
        last = Place(port, (outer.extent - 1) * outer.stride * layout.element.itemsize)
        arguments = {
            "y": replace(matrix.view(port, layout), place=last, element=word_type(layout.element)),
            "bounds": chain([bound(matrix, axis, layout.shape[axis] % size)]),
            "count": count(axes),
        }
        launches = [Launch("clear_padding", -(-count(axes) // _THREADS))]
        yield Plan("common/clear_padding.hip", _THREADS, F32, {}, arguments, launches)
