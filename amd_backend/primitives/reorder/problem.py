"""A reorder as its variants see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amd_backend.core.axes import Axis, count, stride_along
from amd_backend.core.dtypes import DType
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.operands import VECTOR_BYTES, Instance, Matrix, Operand
from amd_backend.core.padding import bound

MAX_PACK = 16


@dataclass(frozen=True)
class ReorderProblem:
    shape: tuple[int, ...]
    axes: Sequence[Axis]
    """The loops over y's memory, padding included, fastest first. None has an extent of 1."""
    x: Operand
    y: Operand
    padded_axes: Sequence[int]
    epilogue: Epilogue
    real: DType
    constants: dict[str, bool]

    @property
    def least_pack(self) -> int:
        """A thread must own whole bytes of y."""
        return max(1, 8 // self.y.element.bits)

    def matrix(self, outer: Sequence[Axis], inner: Sequence[Axis], pack: int = 1) -> Matrix:
        return Matrix(self.shape, outer, inner, pack)

    def run_in(self, operand: Operand) -> int:
        """How many elements at the start of y's order are contiguous in this operand."""
        run = 1
        for axis in self.axes:
            if stride_along(axis, operand.addressing) != run:
                break
            run *= axis.extent
        return run

    def vector_pack(self, operand: Operand, outer: Sequence[Axis], inner: Sequence[Axis]) -> int:
        """The most elements that one instruction can move, in whole packs."""
        pack = widest_pack(operand)
        while (
            count(inner) % pack
            or self.matrix(outer, inner, pack).view_of(operand).access != "VECTOR"
        ):
            pack //= 2
        return pack

    def bounds(self, matrix: Matrix) -> list[Instance]:
        return [bound(matrix, axis, self.shape[axis]) for axis in self.padded_axes]

    def writing_arguments(self, matrix: Matrix) -> dict[str, Any]:
        return {"y": matrix.view_of(self.y), **self.epilogue.arguments(matrix)}


def widest_pack(operand: Operand) -> int:
    return min(MAX_PACK, 8 * VECTOR_BYTES // operand.element.bits)
