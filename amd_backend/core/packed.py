"""Packed: an array in a layout that strides cannot express."""

from typing import Any

import numpy as np

from amd_backend.core.arrays import Array, describe, libraries, library_of
from amd_backend.core.layout import Layout
from amd_backend.core.libraries.library import Description, Library
from amd_backend.devices import Device


class Packed:
    """An array in a blocked layout, or of a 4-bit type.

    `data` is a 1-D uint8 array with oneDNN's bytes, the same on every device: the first of two
    4-bit elements is in the low half of their byte, and padding is zero bits.
    """

    __slots__ = ("_data", "_layout")

    def __init__(self, data: Array, layout: Layout) -> None:
        if not isinstance(layout, Layout):
            raise TypeError(f"layout is a {type(layout).__name__}; it must be a Layout")
        if layout.tag is None:
            raise ValueError(f"layout is {layout}; it must have a format tag, and so no gaps")
        if isinstance(data, Packed):
            raise TypeError("data is a Packed; it must be an array of uint8")
        self._data, self._layout = data, layout
        _locate(self, "data")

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


def _locate(array: Packed, argument: str) -> tuple[Device, int]:
    """The data's device and address. It is checked each time, as its owner can resize it."""
    (device, shape, strides, dtype), address = describe(array.data, argument)
    if dtype != np.uint8:
        raise TypeError(f"{argument} has type {dtype}; it must be an array of uint8")
    if shape != (nbytes := array.layout.nbytes,) or (nbytes > 1 and strides != (1,)):
        raise ValueError(
            f"{argument} has shape {shape} and strides {strides}; {array.layout} needs "
            f"{nbytes} contiguous bytes, on one axis"
        )
    return device, address


class _Packs(Library):
    """Leaves all but the layout to the library of the data."""

    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        device, address = _locate(array, f"{argument}.data")
        return (device, array.shape, str(array.layout.format), array.layout.element.numpy), address

    def extend_key(self, array: Array, key: list[Any]) -> int:
        data, layout = array.data, array.layout
        key += self, layout.shape, layout.format, layout.element
        return library_of(data, "data").extend_key(data, key)

    def materialize(self, array: Array, argument: str) -> Array:
        data = home_library(array).materialize(array.data, f"{argument}.data")
        return array if data is array.data else Packed(data, array.layout)

    def check_usable(self, array: Array, argument: str) -> None:
        libraries[type(array.data)].check_usable(array.data, f"{argument}.data")

    def before_write(self, array: Array, argument: str) -> None:
        library_of(array.data, argument).before_write(array.data, argument)

    def count_write(self, array: Array) -> None:
        libraries[type(array.data)].count_write(array.data)


def unpacked(array: Array) -> Array:
    """The array itself, or a Packed's data."""
    return array.data if type(array) is Packed else array


def home_library(array: Array) -> Library:
    """The library that has the memory of an array, whose class must have been seen."""
    return libraries[type(unpacked(array))]


libraries[Packed] = _Packs()
Packed.__module__ = "amd_backend"  # so that pickles name it by its public path
