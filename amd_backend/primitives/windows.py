"""What the window primitives share: hip_kernels/window/, seen from Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from amd_backend.core.axes import Axis, count
from amd_backend.core.dtypes import (
    DType,
    arithmetic_type,
)
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Arena, Divisor, Matrix, View
from amd_backend.core.options import (
    as_channel_axis,
    as_count,
    hashable,
)
from amd_backend.core.plan import Launch, Plan, choose
from amd_backend.core.ports import Ports
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import ceil_div
from amd_backend.primitives.groups import Groups
from amd_backend.primitives.reduce import variants as reductions
from amd_backend.primitives.reduce.executors import reduction

_AXIS_NAMES = ("width", "height", "depth")
MAX_EXTENT = 2**30
"""Of a window, a stride, a padding or a resampled axis, so that their products fit 64 bits."""


class WindowAxis(NamedTuple):
    """One axis of a kernel's windows."""

    fields: Mapping[str, Any]
    taps: int
    """The most that a result has."""
    fixed: bool
    """Whether that number may be compiled in: an option sets it, or it is one of a few classes."""
    reach: int
    """A bound on the integers that the kernel derives from the fields."""
    costly: bool
    """Whether finding the taps takes divisions, as it does backward."""


class Slide(NamedTuple):
    """A window that moves along one padded axis."""

    inputs: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.inputs + self.after - self.span) // self.stride + 1

    @property
    def is_whole(self) -> bool:
        """Whether its one window is all the inputs, and nothing else."""
        return (self.size, self.dilation, self.before, self.after) == (self.inputs, 1, 0, 0)

    def forward(self) -> WindowAxis:
        return self._axis(self.outputs, self.inputs, self.size, costly=False)

    def backward(self, dilated: bool) -> WindowAxis:
        windows = self.size if dilated else ceil_div(self.size, self.stride)
        return self._axis(self.inputs, self.outputs, windows, costly=True)

    def _axis(self, results: int, sources: int, taps: int, costly: bool) -> WindowAxis:
        fields = {"results": Divisor(results), "sources": sources, "size": self.size}
        fields |= {"stride": Divisor(self.stride), "dilation": Divisor(self.dilation)}
        reach = self.inputs + 2 * (self.span + self.stride)
        return WindowAxis(
            {**fields, "before": self.before, "windows": taps}, taps, True, reach, costly
        )


@dataclass(frozen=True)
class WindowProblem:
    file: str
    kernel: str
    real: DType
    positions: int
    packs: int
    """Of planes."""
    run: int
    """How many packs are side by side in memory, or 0 if the positions are instead."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    costly: bool = False

    def in_windows(self) -> "WindowProblem":
        return self

    def plan(self, lanes: int, batch: int, most_rounds: int, target: Target) -> Plan:
        """A thread takes more rounds as long as that leaves plenty of blocks."""
        batch = 1 if self.constants.get("LONG") else batch  # such windows are few
        threads, batches = tuning.WINDOW_THREADS, self.packs // (lanes * batch)
        plenty = target.compute_units * tuning.WINDOW_BLOCKS_PER_UNIT * threads
        rounds = max(1, min(most_rounds, batches, batches * lanes * self.positions // plenty))
        items = ceil_div(batches, rounds) * lanes * self.positions
        grid: dict[str, Any] = {"lanes": Divisor(lanes), "positions": Divisor(self.positions)}
        grid |= {"packs": self.packs, "rounds": rounds, "items": items}
        # Threads past the last item go on counting packs, and so find that they have none.
        grid["reach"] = self.packs + (lanes + threads) * rounds * batch
        launch = Launch(self.kernel, ceil_div(items, threads))
        constants = {**self.constants, "BATCH": batch, "ACROSS": bool(self.run)}
        constants |= {"REPEATS": most_rounds > 1, "OVERSIZED": launch.tiles > target.max_blocks}
        arguments = {**self.arguments, "grid": grid}
        return Plan(self.file, threads, self.real, constants, arguments, [launch])


class Planes:
    """Arrays as matrices of planes, and of positions along the `axes` that windows move on.

    They all have x's planes, and x's memory order decides how those are packed.
    """

    def __init__(self, x: Layout, axes: Sequence[int]) -> None:
        self.x, self.axes = x, axes
        self.real = arithmetic_type(x.element)
        groups = Groups(x, set(range(len(x.shape))) - set(axes), may_fold=False)
        self.planes = groups.list.inner
        self._pack = groups.matrix.pack if groups.across else 1
        self.run = groups.matrix.view("x", x).inner.digits[0].extent * groups.across
        """How many planes are side by side in memory, or 0 if the positions are instead."""

    def resized(self, extents: Sequence[int], element: DType) -> Layout:
        """In x's memory order, with these extents along the axes."""
        new = dict(zip(self.axes, extents, strict=True))
        shape = [new.get(axis, extent) for axis, extent in enumerate(self.x.shape)]
        return Layout(shape, element, str(self.x.format))

    def workspace(
        self, ports: Ports, name: str, layout: Layout | None, written: bool
    ) -> tuple[Arena, dict[str, Any]]:
        """Declares a workspace that is one array, if there is one, and gives its view by name."""
        arena = Arena("workspace", alignment=1)
        if layout is None:
            return arena, {}
        arena.take(name, layout.nbytes)
        ports.add_bytes("workspace", arena.size, layout.element.itemsize, written)
        return arena, {name: self.view("workspace", layout)}

    def unblocked(self, shape: Sequence[int], element: DType) -> Layout:
        """For a workspace: as near to x's memory order as it can be without padding."""
        order, blocks = self.x.format
        blocked = {block.axis for block in blocks}
        return Layout(shape, element, str(Format(tuple(sorted(order, key=blocked.__contains__)))))

    def matrix(self, layout: Layout) -> Matrix:
        positions = [Axis(layout.shape[axis], axis) for axis in reversed(self.axes)]
        outer, inner = (positions, self.planes) if self.run else (self.planes, positions)
        return Matrix(layout.shape, outer, inner, self._pack)

    def view(self, port: str, layout: Layout) -> View:
        return self.matrix(layout).view(port, layout)

    def reduced(
        self, op: str, source: str, result: str, y: Layout, epilogue: Epilogue, target: Target
    ) -> Plan:
        """Where one window has all of a plane, it is a reduction."""
        groups = reductions.ReducedGroups(self.x, [axis.logical for axis in self.planes])
        results = groups.list._replace(shape=y.shape)
        problem = reduction(
            groups,
            op,
            groups.matrix.view(source, self.x),
            results.view(result, y),
            epilogue.arguments(results),
        )
        return choose(reductions.VARIANTS, problem, target).plan

    def problem(
        self,
        file: str,
        kernel: str,
        axes: Sequence[WindowAxis],
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> WindowProblem:
        """`axes` are in x's order."""
        positions, more_constants, more_arguments = along(axes)
        return WindowProblem(
            file,
            kernel,
            self.real,
            positions,
            packs=count(self.planes) // self._pack,
            run=self.run // self._pack,
            constants={**constants, **more_constants, "VEC": self._pack},
            arguments={**arguments, **more_arguments},
            costly=any(axis.costly for axis in axes),
        )


def along(axes: Sequence[WindowAxis]) -> tuple[int, dict[str, int], dict[str, Any]]:
    """The positions, constants and arguments. A small window is unrolled, or else its rows."""
    taps = math.prod(axis.taps for axis in axes)
    constants = {"RANK": len(axes), "LONG": taps > tuning.MAX_SHORT_TAPS}
    constants |= {f"{name.upper()}_TAPS": 0 for name in _AXIS_NAMES}
    arguments: dict[str, Any] = {name: {} for name in _AXIS_NAMES}
    for name, axis in zip(_AXIS_NAMES, reversed(axes), strict=False):
        if axis.fixed and (axis.taps if name == "width" else taps) <= tuning.MAX_UNROLLED_TAPS:
            constants[f"{name.upper()}_TAPS"] = axis.taps
        arguments[name] = {**axis.fields, "reach": axis.reach}
    return math.prod(axis.fields["results"].value for axis in axes), constants, arguments


class Windowed(Protocol):
    def in_windows(self) -> WindowProblem:
        """A primitive's problem, as the two general variants take it."""


def planes_in_packs(windowed: Windowed, target: Target) -> Plan | str:
    problem = windowed.in_windows()
    if not problem.run:
        return "its planes are not side by side in memory"
    batch = math.gcd(problem.packs // problem.run, tuning.COSTLY_PACKS if problem.costly else 1)
    return problem.plan(problem.run, batch, tuning.WINDOW_ROUNDS, target)


def plane_by_plane(windowed: Windowed, target: Target) -> Plan:
    problem = windowed.in_windows()
    batch = math.gcd(problem.packs, tuning.WINDOW_PLANES)
    return problem.plan(1, batch, tuning.WINDOW_ROUNDS if problem.costly else 1, target)


VARIANTS = (planes_in_packs, plane_by_plane)


def spatial_axes(name: str, x: Layout, axis: int) -> list[int]:
    """All but the batch's and the channels'."""
    if not 3 <= len(x.shape) <= 5:
        raise ValueError(
            f"{name} has shape {x.shape}; it must have a batch axis, a channel axis and 1 to 3 more"
        )
    channel = as_channel_axis(axis, x.shape)
    return [other for other in range(1, len(x.shape)) if other != channel]


def each_axis(name: str, value: Any, rank: int, least: int = 1) -> list[int]:
    """An integer for each spatial axis, from one or from a list of them."""
    values = items if isinstance(items := hashable(value), list | tuple) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"{name} is {value}; it must be an integer, or a list of {rank}")
    counts = [as_count(name, item, least) for item in values]
    if max(counts) > MAX_EXTENT:
        raise ValueError(f"{name} is {value}; the limit is 2**30")
    return counts
