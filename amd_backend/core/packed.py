"""Packed: an array in a layout that strides cannot express."""

from typing import Any

import numpy as np

from amd_backend.core.arrays import Array, Description, describe, libraries, library_of
from amd_backend.core.layout import Layout
from amd_backend.core.libraries.library import Library


class Packed:
    """An array in a blocked layout, or of a 4-bit type.

    `data` is a 1-D uint8 array with oneDNN's bytes, the same on every device: the first of two
    4-bit elements is in the low half of their byte, and padding is zero bits.
    """

    __slots__ = ("_data", "_layout", "_tag")

    def __init__(self, data: Array, layout: Layout) -> None:
        if not isinstance(layout, Layout):
            raise TypeError(f"layout is a {type(layout).__name__}; it must be a Layout")
        if (tag := layout.tag) is None:
            raise ValueError(f"layout is {layout}; it must have a format tag, and so no gaps")
        (_, shape, strides, dtype), _ = describe(data, "data")
        if isinstance(data, Packed) or dtype != np.uint8:
            kind = "is a Packed" if isinstance(data, Packed) else f"has type {dtype}"
            raise TypeError(f"data {kind}; it must be an array of uint8")
        if shape != (layout.nbytes,) or (layout.nbytes > 1 and strides != (1,)):
            raise ValueError(
                f"data has shape {shape} and strides {strides}; {layout} needs {layout.nbytes} "
                "contiguous bytes, on one axis"
            )
        self._data, self._layout, self._tag = data, layout, tag

    @property
    def data(self) -> Array:
        return self._data

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> str:
        return self._layout.dtype

    def __repr__(self) -> str:
        return f"Packed(<{self._layout.nbytes} bytes>, {self._layout})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self._data, self._layout)


class _Packs(Library):
    """Leaves all but the layout to the library of the data."""

    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        (device, *_), address = describe(array.data, argument)
        return (device, array.shape, array._tag, array.layout.element.numpy), address

    def extend_key(self, array: Array, key: list[Any]) -> int:
        key += self, array.shape, array._tag, array.layout.element
        return library_of(array.data, "data").extend_key(array.data, key)

    def claim(self, array: Array, argument: str) -> None:
        library_of(array.data, argument).claim(array.data, argument)


def home_library(array: Array) -> Library:
    """The library that has an array's memory."""
    return library_of(array.data if isinstance(array, Packed) else array, "array")


libraries[Packed] = _Packs()
Packed.__module__ = "amd_backend"  # so that pickles name it by its public path
