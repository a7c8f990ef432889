"""How group norm sees an array, the same forward and backward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amd_backend.core.axes import Axis, count, logical_axes
from amd_backend.core.dtypes import DType, arithmetic_type
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Arena, Matrix, Operand, View
from amd_backend.core.options import as_channel_axis, as_count
from amd_backend.core.ports import Ports
from amd_backend.primitives.geometry import pack_for
from amd_backend.primitives.groups import Groups
from amd_backend.primitives.row_plans import RowProblem


class Grouping:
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
        self.real = arithmetic_type(x.element)
        self.statistics = Layout((self.samples, self.groups), self.real)
        self._pixels = logical_axes(x, set(range(len(x.shape))) - {0, self.axis})
        self._columns = Axis(self.channels, self.axis), Axis(self.samples, 0)
        self.pixels, self.group_channels = count(self._pixels), self.channels // self.groups
        self.count, self.members = self.statistics.size, self.group_channels * self.pixels
        self.across = Groups(x, (0, self.axis), may_fold=False).across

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

    def run(self, matrix: Matrix) -> Digit:
        """For how many elements of a row x moves in even steps, and how long they are."""
        return matrix.view("x", self.x).inner.digits[0]

    def _packed(self, outer: Sequence[Axis], inner: Sequence[Axis]) -> Matrix:
        matrix = Matrix(self.x.shape, outer, inner)
        return matrix._replace(pack=pack_for(self.x.element, self.run(matrix).extent))

    def operands(self, ports: Ports, *large: str) -> dict[str, Operand]:
        """These arrays of x's shape, and any parameters."""
        axes = dict.fromkeys(large, 0) | {"scale": self.axis, "shift": self.axis}
        return {
            name: Operand.of(name, ports.layouts[name], self.x.shape, first_axis)
            for name, first_axis in axes.items()
            if name in ports.layouts
        }

    def per_group(self, port: str, layout: Layout) -> View:
        axes = Axis(self.groups, 1), Axis(self.samples, 0)
        return Matrix(self.statistics.shape, (), axes).view(port, layout)

    def per_channel(self, port: str, layout: Layout) -> View:
        return Matrix(self.x.shape, (), self._columns[:1]).view(port, layout, self.axis)

    def workspace(self, ports: Ports, written: bool) -> tuple[Arena, dict[str, View]]:
        """Declares the workspace, which has what the rounded means and variances do not tell."""
        arena = Arena("workspace", alignment=1)
        places = {n: arena.take(n, self.statistics.nbytes) for n in ("mean_offset", "inv_std")}
        ports.add_bytes("workspace", arena.size, self.real.itemsize, written)
        return arena, {n: View.of_list(place, self.real, self.count) for n, place in places.items()}


@dataclass(frozen=True)
class GroupProblem:
    """Its operands become Views once a variant has chosen a matrix."""

    grouping: Grouping
    streamed: Sequence[DType]
    constants: Mapping[str, int]
    operands: Mapping[str, Operand]
    arguments: Mapping[str, Any]
    epilogue: Epilogue | None = None

    def seen_as(self, matrix: Matrix, across: bool = False, fold: int = 1) -> RowProblem:
        grouping = self.grouping
        views = {name: matrix.view_of(operand) for name, operand in self.operands.items()}
        epilogue = {} if self.epilogue is None else self.epilogue.arguments(matrix)
        sizes = grouping.count, grouping.members, matrix.pack
        constants = {**self.constants, "ACROSS": across}
        arguments = {**self.arguments, **views, **epilogue}
        return RowProblem(*sizes, grouping.real, self.streamed, constants, arguments, fold=fold)
