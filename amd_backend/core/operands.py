"""The values that a plan hands to its kernels. hip_kernels/common/view.h is their other half."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from amd_backend.core.axes import NOWHERE, Addressing, Axis, IndexMap, addressing, locate
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Digit, Digits, Layout

VECTOR_BYTES = 16


def pack_for(element: DType, run: int) -> int:
    """The elements in a pack, for data that is contiguous in runs of this length.

    The widest has at least four elements, because the ReLU record spends a byte on each pack.
    """
    widest = min(8, max(4, VECTOR_BYTES // element.itemsize))
    return next(pack for pack in (widest, widest // 2, widest // 4, 1) if run % pack == 0)


class Place(NamedTuple):
    """An address that is known only at execution: some bytes into one of the call's arrays."""

    array: str
    offset: int = 0
    nbytes: int | None = None
    """Given for a temporary, which is a part of the scratch: see `temporary`."""


NULL = Place("")


def temporary(name: str, nbytes: int) -> Place:
    """Memory that lives for one call. A plan has it as soon as one of its steps uses it."""
    return Place(f"temporary {name}", 0, nbytes)


def partition(sizes: Mapping[str, int], alignment: int) -> dict[str, tuple[int, int]]:
    """The offset and size of each part, laid end to end."""
    parts, end = {}, 0
    for name, nbytes in sizes.items():
        parts[name] = (start := end + -end % alignment), nbytes
        end = start + nbytes
    return parts


@dataclass(frozen=True)
class Structs:
    """A list of C++ structs. The source asserts that one takes no more than `itemsize` bytes."""

    place: Place
    itemsize: int


@dataclass(frozen=True)
class Word:
    """64 bits that each call supplies, and that are filled into the arguments as an address is."""

    name: str


@dataclass(frozen=True)
class View:
    """An array as a matrix of outer by inner positions, moved in packs along the inner index."""

    place: Place
    element: DType
    outer: IndexMap
    inner: IndexMap
    pack: int = 1
    ragged: bool = False
    """Whether a pack may start at any inner index, and not only at multiples of its length."""

    @staticmethod
    def of_list(place: Place, element: DType, length: int) -> "View":
        return View(place, element, NOWHERE, IndexMap((Digit(length, 1),)))

    @property
    def alignment(self) -> int:
        """The bytes to which a pack's address must be aligned for vector access."""
        return min(VECTOR_BYTES, -(-self.pack * self.element.bits // 8))

    @property
    def access(self) -> str:
        """How a pack lies in memory, provided that the array's address is aligned."""
        if self.pack == 1:
            return "VECTOR"
        (first, *higher), terms = self.inner
        if not _is_steady(self.inner.digits, self.pack) or (self.ragged and (higher or terms)):
            return "SCATTERED"
        for coordinate, block, _ in terms:  # a pack must also stay within each block
            starts = (block, *(digit.stride for digit in coordinate[1:]))
            within = coordinate[0].stride == 1 and all(start % self.pack == 0 for start in starts)
            if not _is_steady(coordinate, self.pack) or (coordinate[0].stride and not within):
                return "SCATTERED"
        if first.stride == 0:
            return "UNIFORM"
        steps = [digit.stride for digit in (*higher, *self.outer.digits) if digit.extent > 1]
        steps += [term.jump for term in (*terms, *self.outer.terms)]
        aligned = all(step * self.element.bits % (8 * self.alignment) == 0 for step in steps)
        if first.stride != 1:
            return "SCATTERED"
        return "VECTOR" if aligned and not self.ragged else self.unaligned_access

    @property
    def unaligned_access(self) -> str:
        """That of a pack whose elements are side by side, but at any address."""
        return "UNALIGNED" if self.element.bits >= 8 else "SCATTERED"


def _is_steady(digits: Digits, pack: int) -> bool:
    """Whether only the first digit changes within a pack."""
    return len(digits) == 1 or digits[0].extent % pack == 0


class Operand(NamedTuple):
    """One of a call's arrays, and how it lies along the problem's logical axes."""

    port: str
    element: DType
    addressing: Addressing

    @staticmethod
    def of(
        port: str,
        layout: Layout,
        shape: Sequence[int],
        first_axis: int | None = None,
        group: Sequence[int] = (),
    ) -> "Operand":
        """Its last axis is the problem's last, as in NumPy, unless `first_axis` says otherwise."""
        first = len(shape) - len(layout.shape) if first_axis is None else first_axis
        return Operand(port, layout.element, addressing(layout, shape, first, group))


class Matrix(NamedTuple):
    """Which axes of a problem make the outer index and which the inner, fastest first."""

    shape: tuple[int, ...]
    outer: Sequence[Axis]
    inner: Sequence[Axis]
    pack: int = 1
    ragged: bool = False

    def view(self, port: str, layout: Layout, first_axis: int | None = None) -> View:
        return self.view_of(Operand.of(port, layout, self.shape, first_axis))

    def view_of(self, operand: Operand) -> View:
        outer, inner = locate(operand.addressing, self.outer, self.inner)
        return View(Place(operand.port), operand.element, outer, inner, self.pack, self.ragged)

    def list_along(self, axes: Sequence[Axis]) -> "Matrix":
        """For the arrays that have one value for each position along these axes."""
        return Matrix(self.shape, (), axes)

    def bound(self, coordinate: Addressing, extent: int) -> "Instance":
        """The kernels' Bound: elements whose `coordinate` reaches `extent` are padding."""
        outer, inner = locate(coordinate, self.outer, self.inner)
        steady = str(_is_steady(inner.digits, self.pack)).lower()
        return Instance("Bound", (steady,), (outer, inner, extent))


class Instance(NamedTuple):
    """A value of one of the kernels' templates.

    Its template arguments are `parameters`, and then the types of the fields that are not numbers.
    """

    template: str
    parameters: tuple[str, ...]
    fields: tuple[Any, ...]


def chain(items: Sequence[Instance]) -> Instance | None:
    return Instance("Chain", (), (items[0], chain(items[1:]))) if items else None


class Divisor(NamedTuple):
    """A number that a kernel divides by."""

    value: int

    def fields(self, bits: int) -> tuple[int, int, int]:
        """(value, m, s) with n // value == ((n * m >> bits) + n) >> s, for n < 2**(bits - 1)."""
        value = max(self.value, 1)
        shift = (value - 1).bit_length()
        multiplier = (((1 << shift) - value) << bits) // value + 1
        return self.value, multiplier - (multiplier >> (bits - 1) << bits), shift


def leaves(value: Any) -> Iterator[Any]:
    """The views, maps and numbers anywhere in a plan's arguments."""
    if isinstance(value, Mapping | Instance):
        for item in value.fields if isinstance(value, Instance) else value.values():
            yield from leaves(item)
    else:
        yield value
