"""The padding of blocked layouts. hip_kernels/common/padding.h is the other half."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from amd_backend.core.axes import ceil_div, count, memory_axes
from amd_backend.core.dtypes import F32, word_type
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Instance, Matrix, Place, chain
from amd_backend.core.plan import Kernels, Launch

_THREADS = 256


def padded_axes(layout: Layout) -> list[int]:
    full = (math.prod(digit.extent for digit in digits) for digits in layout.digits)
    return [axis for axis, extent in enumerate(full) if extent > layout.shape[axis] and layout.size]


def bound(matrix: Matrix, axis: int, extent: int) -> Instance:
    """Marks as padding what is `extent` or further along a logical axis."""
    return matrix.bound({axis: (Digit(extent, 1),)}, extent)


def clearing_steps(results: Mapping[str, Layout]) -> Iterator[Kernels]:
    """Steps that zero the results' padding: for each padded axis, what is in its last blocks."""
    for port, layout in results.items():
        yield from (_clearing(port, layout, axis) for axis in padded_axes(layout))


def _clearing(port: str, layout: Layout, axis: int) -> Kernels:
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
    launches = [Launch("clear_padding", ceil_div(count(axes), _THREADS))]
    return Kernels("common/clear_padding.hip", _THREADS, F32, {}, arguments, launches)
