"""MapLoop: a map as its variants see it. x goes to y through the epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amd_backend.core.axes import Axis, count, memory_axes, refine, stride_along
from amd_backend.core.dtypes import word_type
from amd_backend.core.formula import CARRIED, Formula
from amd_backend.core.layout import Digit
from amd_backend.core.op import Op
from amd_backend.core.operands import VECTOR_BYTES, Instance, Matrix, Operand
from amd_backend.core.padding import bound, padded_axes
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.maps.tuning import MapTuning

MAX_PACK = 16


@dataclass(frozen=True)
class MapLoop:
    op: Op
    shape: tuple[int, ...]
    axes: Sequence[Axis]
    """The loops over y's memory, padding included, fastest first. None has an extent of 1."""
    x: Operand
    y: Operand
    padded_axes: Sequence[int]
    constants: dict[str, bool]
    tuning: MapTuning
    first: Formula
    """The primitive's own formula, which may read further inputs."""

    @staticmethod
    def of(
        op: Op,
        x: Operand,
        target: Target,
        first: Formula = CARRIED,
        moves_bits: bool = False,
        saturate: bool = True,
    ) -> "MapLoop":
        y = op.ports.layouts[op.main_result]
        result, axes = Operand.of(op.main_result, y, y.shape), memory_axes(y)
        if moves_bits:
            word = Axis(x.element.itemsize // x.element.word, len(y.shape))
            x, result, axes = _in_words(x, word), _in_words(result, word), [word, *axes]
        axes = [axis for axis in refine(axes, x.addressing) if axis.extent != 1]
        constants = {"MOVES_BITS": moves_bits, "SATURATE": saturate}
        rest = constants, MapTuning.of(target), first
        return MapLoop(op, y.shape, axes, x, result, padded_axes(y), *rest)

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

    def side(
        self, operand: Operand, outer: Sequence[Axis], inner: Sequence[Axis], coarse: bool = False
    ) -> Matrix:
        """Of a transpose. Where its aligned packs are narrow, it is ragged, with the widest.

        If it is `coarse`, its packs have one of three widths, to keep the number of modules down.
        """
        pack, widest = self.vector_pack(operand, outer, inner), widest_pack(operand)
        pack = next(n for n in (widest, 4, 1) if n <= pack) if coarse else pack
        wide = Matrix(self.shape, outer, inner, widest, ragged=True)
        narrow = pack < 4 and pack * operand.element.itemsize < self.tuning.min_aligned_bytes
        suits = narrow and count(inner) >= widest and self.least_pack == 1
        if suits and wide.view_of(operand).access == "UNALIGNED":
            return wide
        return self.matrix(outer, inner, pack)

    def bounds(self, matrix: Matrix) -> list[Instance]:
        return [bound(matrix, axis, self.shape[axis]) for axis in self.padded_axes]

    def writing_arguments(self, matrix: Matrix) -> dict[str, Any]:
        return {"y": matrix.view_of(self.y), **self.op.epilogue.arguments(matrix, self.first)}

    def plan(
        self, file: str, launch: Launch, constants: dict[str, int], arguments: dict[str, Any]
    ) -> Plan:
        rest = self.op.compute_type, {**self.constants, **constants}, arguments, [launch]
        return Plan([Kernels(file, self.tuning.map_threads, *rest)])


def _in_words(operand: Operand, word: Axis) -> Operand:
    """When only bits move, an element of any type is a few words: one more axis, the fastest."""
    addressing = {
        logical: tuple(Digit(extent, stride * word.extent) for extent, stride in digits)
        for logical, digits in operand.addressing.items()
    }
    addressing[word.logical] = (Digit(word.extent, 1),)
    return Operand(operand.port, word_type(operand.element), addressing)


def widest_pack(operand: Operand) -> int:
    return min(MAX_PACK, 8 * VECTOR_BYTES // operand.element.bits)
