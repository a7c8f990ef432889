"""How group norm sees an array, the same forward and backward."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.axes import Axis, count, logical_axes
from amd_backend.core.dtypes import DType, arithmetic_type
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Matrix, View, pack_for
from amd_backend.core.options import as_channel_axis, as_count
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.reduction import Reduction
from amd_backend.loops.reductions.tuning import ReductionTuning


class Groups:
    """x's groups, which are numbered sample by sample, and three matrices that show them."""

    def __init__(self, x: Layout, groups: int, axis: int) -> None:
        if len(x.shape) < 2:
            raise ValueError(f"x has shape {x.shape}; group norm needs at least 2 axes")
        self.x, self.axis = x, as_channel_axis(axis, x.shape)
        self.samples, self.channels = x.shape[0], x.shape[self.axis]
        self.groups = as_count("groups", groups)
        if self.channels % self.groups:
            raise ValueError(
                f"groups is {groups}; it must divide the {self.channels} channels of x"
            )
        self.statistics = Layout((self.samples, self.groups), arithmetic_type(x.element))
        self._pixels = logical_axes(x, set(range(len(x.shape))) - {0, self.axis})
        self._columns = Axis(self.channels, self.axis), Axis(self.samples, 0)
        self.pixels, self.group_channels = count(self._pixels), self.channels // self.groups
        self.count, self.members = self.statistics.size, self.group_channels * self.pixels
        self.across = Reduction(x, (0, self.axis), may_fold=False).across
        numbering = Axis(self.groups, 1), Axis(self.samples, 0)
        self.per_group = Matrix(self.statistics.shape, (), numbering)
        self.per_channel = Matrix(x.shape, (), self._columns[:1])

    def by_groups(self) -> Matrix:
        """A row for each group. Blocks that straddle groups raise NotSeparableError."""
        within = Axis(self.group_channels, self.axis)
        axes = logical_axes(self.x, range(1, len(self.x.shape)))
        rows = Axis(self.groups, self.axis, self.group_channels), self._columns[1]
        return self._packed(rows, [within if a.logical == self.axis else a for a in axes])

    def by_channels(self) -> Matrix:
        """Pixels one way, and each channel of each sample the other."""
        axes = (self._pixels, self._columns) if self.across else (self._columns, self._pixels)
        return self._packed(*axes)

    def in_one_row(self) -> Matrix:
        """See hip_kernels/group_norm/whole.h."""
        return Matrix(self.x.shape, (), (*self._pixels, *self._columns))

    def among_pixels_by_channels(self, matrix: Matrix) -> View:
        """Where each element of a sample would be, if the channels were its fastest axis."""
        order = (*(a for a in range(len(self.x.shape)) if a != self.axis), self.axis)
        sample = Layout((1, *self.x.shape[1:]), self.x.element, str(Format(order)))
        return matrix.view("", sample)

    def run(self, matrix: Matrix) -> Digit:
        """For how many elements of a row x moves in even steps, and how long they are."""
        return matrix.view("x", self.x).inner.digits[0]

    def _packed(self, outer: Sequence[Axis], inner: Sequence[Axis]) -> Matrix:
        matrix = Matrix(self.x.shape, outer, inner)
        return matrix._replace(pack=pack_for(self.x.element, self.run(matrix).extent))


class GroupLoop(NamedTuple):
    """It becomes a ReductionLoop once a variant has chosen a matrix."""

    groups: Groups
    input_types: Sequence[DType]
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    arguments_in: Callable[[Matrix], Mapping[str, Any]]
    """The rest of them."""

    def seen_as(
        self, matrix: Matrix, target: Target, across: bool = False, fold: int = 1
    ) -> ReductionLoop:
        groups, tuning = self.groups, ReductionTuning.of(target)
        sizes = groups.count, groups.members, matrix.pack
        types = groups.statistics.element, self.input_types
        constants = {**self.constants, "ACROSS": across}
        arguments = {**self.arguments, **self.arguments_in(matrix)}
        return ReductionLoop(*sizes, *types, constants, arguments, tuning, (), fold, fold)
