"""Groups: an array as a matrix of the groups that are reduced, and their members."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from amd_backend.core.axes import Axis, count, logical_axes, memory_axes, stride_along
from amd_backend.core.dtypes import DType, arithmetic_type
from amd_backend.core.layout import Layout
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Matrix, Operand
from amd_backend.core.plan import Scratch
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import pack_for
from amd_backend.primitives.row_plans import RowProblem


class Groups:
    """There is a group for each index along the `kept` axes.

    The matrix's inner index is whichever is faster in memory: the members, or the groups, and then
    packs lie `across` them. If it `may_fold`, some members can move across too: see common/fold.h.
    """

    def __init__(
        self, x: Layout, kept: Collection[int], may_fold: bool = True, real: DType | None = None
    ) -> None:
        self.x = x
        self.real = real or arithmetic_type(x.element)
        groups = logical_axes(x, kept)
        members = logical_axes(x, set(range(len(x.shape))) - set(kept))
        self.count, self.members = count(groups), count(members)
        own = Operand.of("x", x, x.shape)
        moving = (a for a in memory_axes(x) if a.extent > 1 and stride_along(a, own.addressing))
        last = next((a.logical in kept for a in moving), False) and self.count > 1
        matrix = Matrix(x.shape, *((members, groups) if last else (groups, members)))
        run = matrix.view_of(own).inner.digits[0].extent
        self.matrix = matrix._replace(pack=pack_for(x.element, run))
        self.list = matrix.list_along(groups)
        """For the arrays that have one value for each group."""

        self.across, self._fold, self._run = last, 1, 1
        wanted = may_fold and self._wants_folding(last, run)
        if wanted and (folded := self._folded(own, groups, members, last)):
            self.matrix, self.across = folded, True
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
        self, own: Operand, groups: Sequence[Axis], members: Sequence[Axis], last: bool
    ) -> Matrix | None:
        """With as few whole axes of members moved across as make x contiguous in whole packs."""
        pack = pack_for(self.x.element, 0)
        for moved in range(1, len(members)):
            inner = (*groups, *members[:moved]) if last else (*members[:moved], *groups)
            rows, columns = count(members[moved:]), count(inner)
            many = columns > tuning.MAX_FOLDED_COLUMNS
            plenty = rows >= (tuning.MIN_ROWS_OF_MANY_COLUMNS if many else tuning.MIN_FOLDED_ROWS)
            matrix = Matrix(self.x.shape, members[moved:], inner, pack)
            view = matrix.view_of(own)
            whole = columns % pack == 0 and len(view.inner.digits) == 1 and view.access == "VECTOR"
            if plenty and whole and columns > self.count:
                return matrix
        return None

    def problem(
        self,
        streamed: Sequence[DType],
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
        scratch: Scratch | None = None,
    ) -> RowProblem:
        sizes = self.count, self.members, self.matrix.pack
        constants = {**constants, "ACROSS": self.across, "FOLDED": self._fold > 1}
        fold = {"run": Divisor(self._run), "groups": Divisor(self.count)}
        arguments = {**arguments, "fold": fold}
        scratch = scratch or Scratch()
        return RowProblem(*sizes, self.real, streamed, constants, arguments, scratch, self._fold)
