"""Product: the loop of a sum of products over k, as its variants see it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from amd_backend.core import formula
from amd_backend.core.axes import Axis, ceil_div, count, stride_along
from amd_backend.core.dtypes import F32, F64, S8, U8, DType, is_integer
from amd_backend.core.formula import Formula
from amd_backend.core.op import Op
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Instance, Matrix, Operand, View
from amd_backend.core.plan import Kernels, Launch
from amd_backend.devices import Target
from amd_backend.loops.tiles.steps import FMA, MatrixStep, input_type, step_for

MAX_SCRATCH_BYTES = 256 << 20
MIN_LINE_BYTES = 64
"""Of the shortest buffer or slab. A group of k must be whole ones for its sums to be scaled."""
# So many products of s8 stay within s32.
_MAX_EXACT_DEPTH = 1 << 16


class Factor(NamedTuple):
    """An operand. Its scale and its zero point are arrays or numbers."""

    values: Operand
    scale: Operand | Instance | None = None
    zero_point: Operand | Instance | None = None

    @property
    def arrays(self) -> list[Operand]:
        return [each for each in self if isinstance(each, Operand)]

    def varies_along(self, axis: Axis) -> bool:
        digits = (d for array in self.arrays for d in array.addressing.get(axis.logical, ()))
        return any(digit.stride for digit in digits)

    def group(self, depth: Axis) -> int:
        """How much of k shares a scale and a zero point, or 0 if all of it does."""
        firsts = [
            a.addressing[depth.logical][0] for a in self.arrays[1:] if depth.logical in a.addressing
        ]
        sizes = [1 if first.stride else first.extent for first in firsts]
        return math.gcd(*(size for size in sizes if size < depth.extent))


def is_whole(quantity: Operand | Instance | None) -> bool:
    if isinstance(quantity, Operand):
        return is_integer(quantity.element)
    return quantity is None or quantity.fields[0] % 1 == 0


class Parts(NamedTuple):
    """How k is divided among blocks."""

    number: int
    depth: int


@dataclass(frozen=True)
class Product:
    """The result is matrices of rows by columns. Each list of axes has the fastest first."""

    op: Op
    target: Target
    rows: Factor
    columns: Factor
    row_axes: Sequence[Axis]
    column_axes: Sequence[Axis]
    batch_axes: Sequence[Axis]
    depth: Axis
    first: Formula
    """What the epilogue starts with, such as adding a bias."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The batches, and each one's rows and columns."""
        return count(self.batch_axes), count(self.row_axes), count(self.column_axes)

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.rows, self.columns

    @property
    def step(self) -> MatrixStep:
        return step_for(self.input, self.target)

    @cached_property
    def input(self) -> DType:
        """The type that the matrix step takes."""
        exact = input_type((f.values.element for f in self.factors), self.target)
        if not any(self._is_early(factor, exact) for factor in self.factors):
            return exact
        return F32 if self.op.compute_type == F32 else F64

    def _is_early(self, factor: Factor, element: DType) -> bool:
        """Whether its values are dequantized one by one, because their sums cannot be."""
        group, line = factor.group(self.depth), MIN_LINE_BYTES // element.itemsize
        irregular = group and (factor is self.rows or group % line)
        integers = is_integer(self.rows.values.element) and is_integer(self.columns.values.element)
        return bool(irregular) or (integers and not is_whole(factor.zero_point))

    def is_early(self, factor: Factor) -> bool:
        return self._is_early(factor, self.input)

    def shifts_sums(self, factor: Factor) -> bool:
        """Whether the other factor's lines are summed too, to make up for a zero point."""
        unsigned = (factor.values.element, self.input) == (U8, S8)
        return unsigned or not (factor.zero_point is None or self.is_early(factor))

    @cached_property
    def group(self) -> int:
        """After how much of k the sums are dequantized and totalled, or 0 if only at the end."""
        group = 0 if self.is_early(self.columns) else self.columns.group(self.depth)
        if self.input == S8 and (group or self.depth.extent) > _MAX_EXACT_DEPTH:
            return math.gcd(group or _MAX_EXACT_DEPTH, _MAX_EXACT_DEPTH)
        return group

    def _lines(self, factor: Factor) -> Sequence[Axis]:
        return self.row_axes if factor is self.rows else self.column_axes

    def lies_across(self, factor: Factor) -> bool:
        """Whether its lines are nearer to one another in memory than its values of k."""
        moving = [axis for axis in self._lines(factor) if axis.extent > 1]
        strides = [
            abs(stride_along(a, factor.values.addressing)) for a in (self.depth, *moving[:1])
        ]
        return bool(moving) and 0 < strides[1] < strides[0]

    def packs(self, factor: Factor, pack: int, across: bool) -> View | None:
        """Its values, if they lie in whole packs of this size that one instruction can move."""
        view = self._matrix(factor, pack, across).view_of(factor.values)
        extent = count(self._lines(factor)) if across else self.depth.extent
        return view if extent % pack == 0 and view.access == "VECTOR" else None

    def _matrix(self, factor: Factor, pack: int = 1, across: bool = False) -> Matrix:
        lines, depth = (*self._lines(factor), *self.batch_axes), (self.depth,)
        return Matrix((), depth, lines, pack) if across else Matrix((), lines, depth, pack)

    def located(self, factor: Factor, pack: int, across: bool) -> Instance:
        """The kernels' Factor."""
        packs = self.packs(factor, pack, across)
        values = packs or self._matrix(factor, 1, across).view_of(factor.values)
        flags = across, packs is not None, self.is_early(factor)
        quantities = (formula.located(each, self._matrix(factor)) for each in factor[1:])
        fields = values, *quantities, count(self._lines(factor))
        return Instance("Factor", tuple(str(flag).lower() for flag in flags), fields)

    @property
    def quad(self) -> int:
        """The values of the input type in one vector."""
        return VECTOR_BYTES // self.input.itemsize

    def parts(self, blocks: int, wanted: int, least: int, granule: int) -> Parts:
        """As many as give up to the `wanted` number of blocks, each with at least so much of k."""
        depth = self.depth.extent
        number = max(1, min(wanted // max(blocks, 1), depth // least))
        each = ceil_div(ceil_div(depth, number), granule) * granule
        return Parts(ceil_div(depth, each) if depth else 1, each)

    def arguments(self, factors: Iterable[Instance], tiles: int, parts: Parts) -> dict[str, Any]:
        """The kernels' Product, with so many tiles in each batch."""
        batches = self.sizes[0]
        return {
            **dict(zip(("rows", "columns"), factors, strict=True)),
            "depth": self.depth.extent,
            "group": Divisor(self.group),
            "part_depth": parts.depth,
            "batches": Divisor(batches),
            "tiles": Divisor(tiles),
            "all_tiles": tiles * batches * parts.number,
        }

    @cached_property
    def result(self) -> Operand:
        y = self.op.ports.layouts[self.op.main_result]
        return Operand.of(self.op.main_result, y, y.shape)

    def output(self, pack: int) -> Mapping[str, Any]:
        """The kernels' Output."""
        shape = self.op.ports.layouts[self.op.main_result].shape
        matrix = Matrix(shape, (*self.row_axes, *self.batch_axes), self.column_axes, pack)
        return {"y": matrix.view_of(self.result), **self.op.epilogue.arguments(matrix, self.first)}

    def slice_bytes(self, columns: int) -> int:
        """Of the kernels' Slice."""
        return 16 * (columns + 4) * self.op.compute_type.itemsize

    def kernels(
        self,
        file: str,
        launch: Launch,
        waves: int,
        shared_bytes: int,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> Kernels:
        """The launch gets a block for each of the tiles in the arguments."""
        tiles, matrix_cores = arguments["product"]["all_tiles"], self.step != FMA
        return Kernels(
            file,
            waves * self.target.wave_size,
            self.op.compute_type,
            {**constants, "GROUPED": bool(self.group)},
            arguments,
            [launch._replace(tiles=tiles, matrix_cores=matrix_cores)],
            types={"Input": self.input.name, "Step": f"struct {self.step.name}"},
            shared_bytes=shared_bytes,
        )
