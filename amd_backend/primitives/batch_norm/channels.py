"""How batch norm sees an array, the same forward and backward."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core.axes import Axis, IndexMap, count, logical_axes, memory_axes, stride_along
from amd_backend.core.dtypes import U8, DType, arithmetic_type
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import VECTOR_BYTES, Arena, Divisor, Matrix, Operand, View
from amd_backend.core.plan import Scratch
from amd_backend.core.ports import Ports
from amd_backend.primitives import tuning
from amd_backend.primitives.norm import (
    pack_for,
)
from amd_backend.primitives.norm_plans import NormProblem

DEFAULTS = {"scale": 1.0, "shift": 0.0}


class Channels:
    """x as a matrix of channels and their members, whose inner index is the faster of the two."""

    def __init__(self, x: Layout, axis: int) -> None:
        self.x, self._axis = x, axis
        self.real = arithmetic_type(x.element)
        channel = logical_axes(x, [axis])
        others = logical_axes(x, set(range(len(x.shape))) - {axis})
        self.count, self.members = count(channel), count(others)
        own = Operand.of("x", x, x.shape)
        moving = (a for a in memory_axes(x) if a.extent > 1 and stride_along(a, own.addressing))
        last = next((a.logical == axis for a in moving), False) and self.count > 1
        matrix = Matrix(x.shape, *((others, channel) if last else (channel, others)))
        run = matrix.view_of(own).inner.digits[0].extent
        self.matrix = matrix._replace(pack=pack_for(x.element, run))
        self._list = matrix.list_along(channel)

        self._across, self._fold, self._run = last, 1, 1
        if self._wants_folding(last, run) and (folded := self._folded(own, channel, others, last)):
            self.matrix, self._across = folded, True
            self._fold = count(folded.inner) // self.count
            self._run = 1 if last else self._fold

    def _wants_folding(self, last: bool, run: int) -> bool:
        size = self.x.element.itemsize
        large = self.x.size * size > tuning.SMALL_INPUT_BYTES
        long = self.members > tuning.MAX_UNFOLDED_MEMBERS
        if self.x.is_packed:
            return False
        if last:
            return (large or long) and run * size % VECTOR_BYTES != 0
        narrow = self.matrix.pack * size < tuning.MIN_PACK_BYTES
        return large and long and (narrow or run * size < tuning.MIN_RUN_BYTES)

    def _folded(
        self, own: Operand, channel: Sequence[Axis], others: Sequence[Axis], last: bool
    ) -> Matrix | None:
        """With as few whole axes of members moved across as make x contiguous in whole packs."""
        pack = pack_for(self.x.element, 0)
        for moved in range(1, len(others)):
            inner = (*channel, *others[:moved]) if last else (*others[:moved], *channel)
            rows, columns = count(others[moved:]), count(inner)
            many = columns > tuning.MAX_FOLDED_COLUMNS
            plenty = rows >= (tuning.MIN_ROWS_OF_MANY_COLUMNS if many else tuning.MIN_FOLDED_ROWS)
            matrix = Matrix(self.x.shape, others[moved:], inner, pack)
            view = matrix.view_of(own)
            whole = columns % pack == 0 and len(view.inner.digits) == 1 and view.access == "VECTOR"
            if plenty and whole and columns > self.count:
                return matrix
        return None

    def per_channel(self, port: str, layout: Layout) -> View:
        return self._list.view(port, layout, self._axis)

    def problem(
        self,
        streamed: Sequence[DType],
        constants: dict[str, bool],
        arguments: dict[str, Any],
        scratch: Scratch,
    ) -> NormProblem:
        sizes = self.count, self.members, self.matrix.pack
        constants = {**constants, "ACROSS": self._across, "FOLDED": self._fold > 1}
        fold = {"run": Divisor(self._run), "channels": Divisor(self.count)}
        arguments = {**arguments, "fold": fold}
        return NormProblem(*sizes, self.real, streamed, constants, arguments, scratch, self._fold)

    def workspace(self, relu: bool) -> tuple[Arena, dict[str, View]]:
        """The partition of the workspace, and the kernels' views of its parts."""
        arena, views = Arena("workspace", alignment=1), {}
        for name in ("mean", "inv_std"):
            place = arena.take(name, self.count * self.real.itemsize)
            views[f"workspace_{name}"] = View.of_list(place, self.real, self.count)
        if relu:
            lines = count(self.matrix.outer)
            packs = count(self.matrix.inner) // self.matrix.pack
            place = arena.take("relu", lines * packs)
            maps = IndexMap((Digit(lines, packs),)), IndexMap((Digit(packs, 1),))
            views["record"] = View(place, U8, *maps)
        return arena, views

    def parameter(self, name: str, ports: Ports, scratch: Scratch) -> View:
        if name in ports.layouts:
            return self.per_channel(name, ports.layouts[name])
        return scratch.constant(name, self.count, DEFAULTS[name])
