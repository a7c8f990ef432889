"""Layout: everything about an array but its address."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from amd_backend.core.arrays import Description, describe
from amd_backend.core.dtypes import DType, DTypeLike, as_dtype
from amd_backend.core.tags import MAX_RANK, format_tag, parse_tag

_MAX_BYTES = 2**62


class Layout:
    """A shape, an element type and a place in memory for each element.

    The memory order is a format `tag` or `strides` in elements; with neither it is row-major.
    Layouts are equal if they put the same elements in the same places.
    """

    __slots__ = ("_element", "_order", "_shape", "_strides")

    def __init__(
        self,
        shape: Sequence[int] | int,
        dtype: DTypeLike,
        tag: str | None = None,
        *,
        strides: Sequence[int] | None = None,
    ) -> None:
        self._shape = _integers("shape", shape if isinstance(shape, Iterable) else (shape,))
        self._element = as_dtype(dtype)
        rank = len(self._shape)
        if min(self._shape, default=0) < 0:
            raise ValueError(f"shape is {self._shape}; no extent may be negative")
        if rank > MAX_RANK:
            raise ValueError(f"shape {self._shape} has {rank} axes; the limit is {MAX_RANK}")
        if strides is None:
            self._order = tuple(range(rank)) if tag is None else parse_tag(tag, rank)
            self._strides = _dense_strides(self._shape, self._order)
        elif tag is None:
            self._strides = _integers("strides", strides)
            if len(self._strides) != rank:
                raise ValueError(f"strides is {self._strides}; shape {self._shape} needs {rank}")
            self._order = _memory_order(self._shape, self._strides)
        else:
            raise ValueError(f"tag is {tag!r} and strides is {strides}; give only one of them")
        if max(self.size, self.nbytes) > _MAX_BYTES:
            raise ValueError(f"shape {self._shape} is too large: the limit is 2**62 bytes")

    @staticmethod
    def of(array: Any) -> Layout:
        """The layout of a NumPy or CuPy array."""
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
        """In elements."""
        return self._strides

    @property
    def tag(self) -> str | None:
        """The format tag, in letters, or None if the strides are not those of any tag."""
        return format_tag(self._order) if self == self.dense() else None

    @property
    def nbytes(self) -> int:
        """The bytes from the lowest element to the end of the highest."""
        low, high = self.bounds
        return high - low

    # The rest serves the primitives, and is not part of the public interface.

    @property
    def element(self) -> DType:
        return self._element

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest."""
        return self._order

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """The range of bytes that the elements span, from the address of the first."""
        if not self.size:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self._shape, self._strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + 1
        return low * self._element.itemsize, high * self._element.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self._element.itemsize for stride in self._strides)

    def dense(self, dtype: DType | None = None) -> Layout:
        """The same shape and memory order, without gaps."""
        return Layout(self._shape, dtype or self._element, format_tag(self._order))

    def broadcast(self, shape: tuple[int, ...], first_axis: int) -> Layout:
        """This array seen as `shape`, with its own axes from `first_axis` on."""
        strides = [0] * len(shape)
        for axis, (n, stride) in enumerate(zip(self._shape, self._strides, strict=True)):
            strides[first_axis + axis] = stride if n > 1 else 0
        return Layout(shape, self._element, strides=strides)

    def _identity(self) -> tuple[Any, ...]:
        pairs = zip(self._shape, self._strides, strict=True)
        strides = tuple(stride for n, stride in pairs if n > 1) if self.size else ()
        return self._shape, self._element, strides

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        memory = f"strides={self._strides}" if self.tag is None else repr(self.tag)
        return f"Layout({self._shape}, {self.dtype!r}, {memory})"


def layout_from(description: Description, argument: str) -> Layout:
    _, shape, byte_strides, numpy = description
    element = as_dtype(numpy, argument)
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


def _integers(argument: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value in values)
    except TypeError:
        raise TypeError(f"{argument} is {values!r}; it must be a sequence of integers") from None


def _dense_strides(shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def _memory_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    axes = range(len(shape))
    order = sorted(axes, key=lambda axis: (-strides[axis], shape[axis] == 1))
    if _dense_strides(shape, order) == strides:
        return tuple(order)
    # Axes that never move through memory say nothing about its order, and keep their places.
    moving = [axis for axis in axes if shape[axis] > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in axes)
