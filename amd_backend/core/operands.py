"""The values that a plan hands to its kernels. hip_kernels/common/view.h is their other half."""

from dataclasses import dataclass
from typing import NamedTuple

from amd_backend.core.axes import NOWHERE, Digit, Digits, digits_of
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout

VECTOR_BYTES = 16


class Place(NamedTuple):
    """An address that is known only at execution: some bytes into one of the call's arrays."""

    array: str
    offset: int = 0


class Arena:
    """Partitions one of the call's byte arrays."""

    def __init__(self, array: str, alignment: int) -> None:
        self._array = array
        self._alignment = alignment
        self.partition: dict[str, tuple[int, int]] = {}
        self.size = 0

    def take(self, name: str, nbytes: int) -> Place:
        offset = self.size + -self.size % self._alignment
        self.partition[name] = offset, nbytes
        self.size = offset + nbytes
        return self[name]

    def __getitem__(self, name: str) -> Place:
        return Place(self._array, self.partition[name][0])


@dataclass(frozen=True)
class View:
    """An array as a matrix of outer by inner positions, moved in packs along the inner index."""

    place: Place
    element: DType
    outer: Digits
    inner: Digits
    pack: int = 1

    @staticmethod
    def of_list(place: Place, element: DType, length: int) -> "View":
        return View(place, element, NOWHERE, (Digit(length, 1),))

    @property
    def alignment(self) -> int:
        """The bytes to which a pack's address must be aligned for vector access."""
        return min(VECTOR_BYTES, self.pack * self.element.itemsize)

    @property
    def access(self) -> str:
        """How a pack lies in memory, provided that the array's address is aligned."""
        first, *higher = self.inner
        if self.pack == 1:
            return "VECTOR"
        if higher and first.extent % self.pack:
            return "SCATTERED"
        if first.stride == 0:
            return "UNIFORM"
        steps = [d.stride * self.element.itemsize for d in (*higher, *self.outer) if d.extent > 1]
        aligned = all(step % self.alignment == 0 for step in steps)
        return "VECTOR" if first.stride == 1 and aligned else "SCATTERED"

    @property
    def reach(self) -> int:
        """A bound on every index and offset that a kernel forms for this view."""
        size, distance = 1, 0
        for extent, stride in (*self.outer, *self.inner):
            size *= max(extent, 1)
            distance += max(extent - 1, 1) * abs(stride)
        return max(size, distance)


class Matrix(NamedTuple):
    """Which axes of a problem make the outer index and which the inner, fastest first."""

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    pack: int = 1

    def view(self, array: str, layout: Layout) -> View:
        outer = digits_of(layout, self.outer) if self.outer else NOWHERE
        return View(Place(array), layout.element, outer, digits_of(layout, self.inner), self.pack)


class Divisor(NamedTuple):
    """A number that a kernel divides by."""

    value: int

    def fields(self, bits: int) -> tuple[int, int, int]:
        """(value, m, s) with n // value == ((n * m >> bits) + n) >> s, for n < 2**(bits - 1)."""
        value = max(self.value, 1)
        shift = (value - 1).bit_length()
        multiplier = (((1 << shift) - value) << bits) // value + 1
        return self.value, multiplier - (multiplier >> (bits - 1) << bits), shift
