"""Layout: everything about an array but its address."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.arrays import describe
from amd_backend.core.dtypes import CONVERTIBLE, DType, DTypeLike, as_dtype
from amd_backend.core.libraries.library import Description
from amd_backend.core.options import as_integers
from amd_backend.core.tags import MAX_RANK, Format, parse_tag

_MAX_BYTES = 2**62


class Digit(NamedTuple):
    """One place of a mixed-radix index, and how many elements a step in it moves."""

    extent: int
    stride: int


Digits = tuple[Digit, ...]
"""Fastest first, and never empty."""


class Layout:
    """A shape, an element type and a place in memory for each element.

    The memory order is a format `tag` or `strides` in elements; with neither it is row-major.
    Layouts are equal if they put the same elements in the same places.
    """

    __slots__ = ("_digits", "_element", "_format", "_shape")

    def __init__(
        self,
        shape: Sequence[int] | int,
        dtype: DTypeLike,
        tag: str | None = None,
        *,
        strides: Sequence[int] | None = None,
    ) -> None:
        self._shape = as_integers("shape", shape if isinstance(shape, Iterable) else (shape,))
        self._element = as_dtype(dtype)
        rank = len(self._shape)
        if min(self._shape, default=0) < 0:
            raise ValueError(f"shape is {self._shape}; no extent may be negative")
        if rank > MAX_RANK:
            raise ValueError(f"shape {self._shape} has {rank} axes; the limit is {MAX_RANK}")
        if strides is None:
            self._format = Format(tuple(range(rank))) if tag is None else parse_tag(tag, rank)
            self._digits = _dense_digits(self._shape, self._format)
        elif tag is None:
            steps = as_integers("strides", strides)
            if len(steps) != rank:
                raise ValueError(f"strides is {steps}; shape {self._shape} needs {rank}")
            self._format = Format(_memory_order(self._shape, steps))
            self._digits = tuple((Digit(*pair),) for pair in zip(self._shape, steps, strict=True))
            if self.is_packed and self.tag is None:
                raise ValueError(f"strides is {steps}; {self.dtype} must be stored without gaps")
        else:
            raise ValueError(f"tag is {tag!r} and strides is {strides}; give only one of them")
        if max(self.size, self.nbytes) > _MAX_BYTES:
            raise ValueError(f"shape {self._shape} is too large: the limit is 2**62 bytes")

    @staticmethod
    def of(array: Any) -> Layout:
        """The layout of an array or a Packed."""
        return layout_from(describe(array, "array")[0], "array")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        """The element type's name."""
        return self._element.name

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements. Along a blocked axis, from one block to the next."""
        return tuple(digits[-1].stride for digits in self._digits)

    @property
    def tag(self) -> str | None:
        """The format tag, in letters, or None if the strides are not those of any tag."""
        dense = _dense_digits(self._shape, self._format)
        return str(self._format) if self._moving(self._digits) == self._moving(dense) else None

    @property
    def nbytes(self) -> int:
        """The bytes from the lowest element to the end of the highest, padding included."""
        low, high = self.bounds
        return high - low

    # The rest serves the primitives, and is not part of the public interface.

    @property
    def element(self) -> DType:
        return self._element

    @property
    def format(self) -> Format:
        return self._format

    @property
    def digits(self) -> tuple[Digits, ...]:
        """For each axis: its blocks, if it has any, and then the axis itself."""
        return self._digits

    @property
    def is_packed(self) -> bool:
        """Whether strides cannot express it."""
        return bool(self._format.blocks) or self._element.bits < 8

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """The range of bytes that the elements span, from the address of the first."""
        if not self.size:
            return 0, 0
        reaches = [(n - 1) * stride for digits in self._digits for n, stride in digits]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + 1
        return low * self._element.bits // 8, -(-high * self._element.bits // 8)

    @property
    def storage(self) -> tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]:
        """The shape, dtype and byte strides of the array that holds it: for a Packed, its data."""
        if self.is_packed:
            return (self.nbytes,), np.dtype(np.uint8), (1,)
        strides = tuple(stride * self._element.itemsize for stride in self.strides)
        return self._shape, self._element.numpy, strides

    @property
    def placement(self) -> tuple[Any, ...]:
        """Equal for layouts that give each element the same bits of memory."""
        return self._shape, self._element.bits, self._moving(self._digits)

    def dense(self, dtype: DType | None = None) -> Layout:
        """The same shape and memory order, without gaps."""
        return Layout(self._shape, dtype or self._element, str(self._format))

    def narrowed(self, axis: int, start: int, length: int) -> tuple[Layout, int]:
        """A slice of a layout that is not packed, and its offset in bytes."""
        shape = [length if n == axis else extent for n, extent in enumerate(self._shape)]
        offset = start * self.strides[axis] * self._element.itemsize
        return Layout(shape, self._element, strides=self.strides), offset

    def _moving(self, digits: tuple[Digits, ...]) -> tuple[Digits, ...]:
        return tuple(tuple(d for d in axis if d.extent > 1) for axis in digits) if self.size else ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return False
        return self._element == other._element and self.placement == other.placement

    def __hash__(self) -> int:
        return hash((self._element, self.placement))

    def __repr__(self) -> str:
        memory = f"strides={self.strides}" if self.tag is None else repr(self.tag)
        return f"Layout({self._shape}, {self.dtype!r}, {memory})"

    def __reduce__(self) -> tuple[Any, ...]:
        """By the public constructor, so that a pickle outlasts any change in here."""
        dtype = self.dtype if self._element in CONVERTIBLE else self._element.numpy
        if self.tag is None:
            return functools.partial(Layout, strides=self.strides), (self._shape, dtype)
        return Layout, (self._shape, dtype, self.tag)


Layout.__module__ = "amd_backend"  # so that pickles name it by its public path


@functools.lru_cache(maxsize=64)  # a new call asks for each of its arrays twice
def layout_from(description: Description, argument: str) -> Layout:
    _, shape, byte_strides, numpy = description
    element = as_dtype(numpy, argument)
    if isinstance(byte_strides, str):
        return Layout(shape, element, byte_strides)
    if element.bits < 8:
        raise TypeError(
            f"{argument} has type {numpy}, with a byte for each element; it must be a Packed, as "
            f'reorder({argument}.astype("int8"), dtype="{element}") makes'
        )
    if len(shape) > MAX_RANK:
        raise ValueError(f"{argument} has {len(shape)} axes; the limit is {MAX_RANK}")
    if any(
        n > 1 and stride % element.itemsize for n, stride in zip(shape, byte_strides, strict=True)
    ):
        raise ValueError(
            f"{argument} has strides of {byte_strides} bytes; they must be multiples of its "
            f"{element.itemsize}-byte elements"
        )
    return Layout(shape, element, strides=[stride // element.itemsize for stride in byte_strides])


def _dense_digits(shape: tuple[int, ...], memory: Format) -> tuple[Digits, ...]:
    digits: list[list[Digit]] = [[] for _ in shape]
    step = 1
    for axis, size in reversed(memory.blocks):
        digits[axis].append(Digit(size, step))
        step *= size
    for axis in reversed(memory.order):
        extent = -(-shape[axis] // math.prod(block.extent for block in digits[axis]))
        digits[axis].append(Digit(extent, step))
        step *= max(extent, 1)
    return tuple(map(tuple, digits))


def _memory_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    axes = range(len(shape))
    order = sorted(axes, key=lambda axis: (-strides[axis], shape[axis] == 1))
    if tuple(d.stride for (d,) in _dense_digits(shape, Format(tuple(order)))) == strides:
        return tuple(order)
    # Axes that never move through memory say nothing about its order, and keep their places.
    moving = [axis for axis in axes if shape[axis] > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in axes)
