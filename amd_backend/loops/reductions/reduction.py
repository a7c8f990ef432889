"""Reduction: an array as a matrix of the segments that are reduced, and their members."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from amd_backend.core.axes import Axis, count, logical_axes, memory_axes, stride_along
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import VECTOR_BYTES, Matrix, Operand, pack_for
from amd_backend.core.tuning import ProblemClass, up_to
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.tuning import ReductionTuning

# When to fold. These are no tuned settings, since the matrix sets the format of a workspace.
_MIN_FOLDED_BYTES = 1 << 20
# Channels-first data folds if its packs or its runs are smaller than these...
_MIN_PACK_BYTES = 4
_MIN_RUN_BYTES = 64
# ...unless a channel is so short that registers do better all the same.
_MAX_UNFOLDED_MEMBERS = 4096
# Each column has a partial result, which must be small beside the column and within the scratch.
_MIN_FOLDED_ROWS = 16
_MAX_FOLDED_COLUMNS = 1 << 20
_MIN_ROWS_OF_MANY_COLUMNS = 512

_MIN_WIDE_PACK_BYTES = 8
# Less does not fill a GPU, and its winner would be used for batches that do.
_MIN_TUNED_ROWS_BYTES = 4 << 20


def class_of_rows(op: Op, x: DType, width: int) -> ProblemClass:
    """It has nothing of the batch or the options, on which a row's bits must not depend."""
    odd = "odd " * (pack_for(x, width) * x.itemsize < _MIN_WIDE_PACK_BYTES)
    name = f"{op.primitive}, {x.bits} bits, {odd}rows of {up_to(width)}"
    return ProblemClass(name, min_bytes=_MIN_TUNED_ROWS_BYTES)


def in_wide_packs(rows: Matrix, element: DType, target: Target) -> Matrix:
    """Ragged, if that is how these rows are best moved. It depends on nothing but their width."""
    tuning, pack_bytes = ReductionTuning.of(target), rows.pack * element.itemsize
    least = tuning.min_ragged_width if pack_bytes < 4 else tuning.min_ragged_word_width
    least = tuning.min_amd_ragged_width if target.is_amd else least
    if pack_bytes < _MIN_WIDE_PACK_BYTES and count(rows.inner) >= least:
        return rows._replace(pack=pack_for(element, 0), ragged=True)
    return rows


class Reduction:
    """There is a segment for each index along the `kept` axes.

    The matrix's inner index is whichever is faster in memory: the members, or the segments, and
    then packs lie `across` those. If it `may_fold`, some members can move across too: see fold.h.
    """

    def __init__(self, x: Layout, kept: Collection[int], may_fold: bool = True) -> None:
        self.x = x
        segments = logical_axes(x, kept)
        members = logical_axes(x, set(range(len(x.shape))) - set(kept))
        self.segments, self.members = count(segments), count(members)
        own = Operand.of("x", x, x.shape)
        moving = (a for a in memory_axes(x) if a.extent > 1 and stride_along(a, own.addressing))
        last = next((a.logical in kept for a in moving), False) and self.segments > 1
        matrix = Matrix(x.shape, *((members, segments) if last else (segments, members)))
        run = matrix.view_of(own).inner.digits[0].extent
        self.matrix = matrix._replace(pack=pack_for(x.element, run))
        self.list = matrix.list_along(segments)
        """For the arrays that have one value for each segment."""

        self.across, self.fold, self._run = last, 1, 1
        wanted = may_fold and self._wants_folding(last, run)
        if wanted and (folded := self._folded(own, segments, members, last)):
            self.matrix, self.across = folded, True
            self.fold = count(folded.inner) // self.segments
            self._run = 1 if last else self.fold

    def _wants_folding(self, last: bool, run: int) -> bool:
        size = self.x.element.itemsize
        large = self.x.size * size > _MIN_FOLDED_BYTES
        long = self.members > _MAX_UNFOLDED_MEMBERS
        if self.x.is_packed:
            return False
        if last:
            return (large or long) and run * size % VECTOR_BYTES != 0
        narrow = self.matrix.pack * size < _MIN_PACK_BYTES
        return large and long and (narrow or run * size < _MIN_RUN_BYTES)

    def _folded(
        self, own: Operand, segments: Sequence[Axis], members: Sequence[Axis], last: bool
    ) -> Matrix | None:
        """With as few whole axes of members moved across as make x contiguous in whole packs."""
        pack = pack_for(self.x.element, 0)
        for moved in range(1, len(members)):
            inner = (*segments, *members[:moved]) if last else (*members[:moved], *segments)
            rows, columns = count(members[moved:]), count(inner)
            many = columns > _MAX_FOLDED_COLUMNS
            plenty = rows >= (_MIN_ROWS_OF_MANY_COLUMNS if many else _MIN_FOLDED_ROWS)
            matrix = Matrix(self.x.shape, members[moved:], inner, pack)
            view = matrix.view_of(own)
            whole = columns % pack == 0 and len(view.inner.digits) == 1 and view.access == "VECTOR"
            if plenty and whole and columns > self.segments:
                return matrix
        return None

    def loop(
        self,
        target: Target,
        compute_type: DType,
        input_types: Sequence[DType],
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> ReductionLoop:
        sizes, tuning = (self.segments, self.members, self.matrix.pack), ReductionTuning.of(target)
        constants = {**constants, "ACROSS": self.across, "FOLDED": self.fold > 1}
        types, fold = (compute_type, input_types), (self.fold, self._run)
        return ReductionLoop(*sizes, *types, constants, arguments, tuning, (), *fold)
