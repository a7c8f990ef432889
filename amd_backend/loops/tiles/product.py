"""Product: the loop of a sum of products over k, as its variants see it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from amd_backend.core import formula
from amd_backend.core.axes import Axis, count, stride_along
from amd_backend.core.dtypes import DType, is_integer
from amd_backend.core.formula import Formula
from amd_backend.core.op import Op
from amd_backend.core.operands import Instance, Matrix, Operand, View
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import (
    MIN_LINE_BYTES,
    Arithmetic,
    Feed,
    Parts,
    dequantized_type,
    exact_group,
    quad_of,
)
from amd_backend.loops.tiles.steps import input_type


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

    @cached_property
    def input(self) -> DType:
        """The type that the matrix step takes."""
        exact = input_type((f.values.element for f in self.factors), self.target)
        if not any(self._is_early(factor, exact) for factor in self.factors):
            return exact
        return dequantized_type(self.op.compute_type)

    def _is_early(self, factor: Factor, element: DType) -> bool:
        """Whether its values are dequantized one by one, because their sums cannot be."""
        group, line = factor.group(self.depth), MIN_LINE_BYTES // element.itemsize
        irregular = group and (factor is self.rows or group % line)
        integers = is_integer(self.rows.values.element) and is_integer(self.columns.values.element)
        return bool(irregular) or (integers and not is_whole(factor.zero_point))

    def is_early(self, factor: Factor) -> bool:
        return self._is_early(factor, self.input)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        group = 0 if self.is_early(self.columns) else self.columns.group(self.depth)
        rows, columns = (
            self._feed(f, quad_of(self.input), self.lies_across(f)) for f in self.factors
        )
        group = exact_group(self.input, group, self.depth.extent)
        return Arithmetic(self.target, self.op.compute_type, self.input, (rows, columns), group)

    def _feed(self, factor: Factor, pack: int, across: bool) -> Feed:
        flags = bool(self.packs(factor, pack, across)), self.is_early(factor)
        return Feed(factor.values.element, across, *flags, factor.zero_point is not None)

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

    def _located(self, factor: Factor, pack: int, across: bool) -> Instance:
        packs = self.packs(factor, pack, across)
        values = packs or self._matrix(factor, 1, across).view_of(factor.values)
        quantities = (formula.located(each, self._matrix(factor)) for each in factor[1:])
        return self._feed(factor, pack, across).factor(
            values, *quantities, count(self._lines(factor))
        )

    def arguments(
        self, pack: int, may_lie_across: bool, tiles: int, parts: Parts
    ) -> dict[str, Any]:
        """The kernels' Product, with so many tiles in each batch."""
        factors = (
            self._located(f, pack, may_lie_across and self.lies_across(f)) for f in self.factors
        )
        return self.arithmetic.product(factors, self.depth.extent, self.sizes[0], tiles, parts)

    @cached_property
    def result(self) -> Operand:
        y = self.op.ports.layouts[self.op.main_result]
        return Operand.of(self.op.main_result, y, y.shape)

    def output(self, pack: int) -> Mapping[str, Any]:
        """The kernels' Output."""
        shape = self.op.ports.layouts[self.op.main_result].shape
        matrix = Matrix(shape, (*self.row_axes, *self.batch_axes), self.column_axes, pack)
        return {"y": matrix.view_of(self.result), **self.op.epilogue.arguments(matrix, self.first)}
