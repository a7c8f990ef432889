"""How the window primitives see an array."""

from collections.abc import Mapping, Sequence
from typing import Any

from amd_backend.core.axes import Axis, count
from amd_backend.core.dtypes import DType
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Arena, Matrix, View
from amd_backend.core.plan import Plan, choose
from amd_backend.core.ports import Ports
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.primitives.groups import Groups
from amd_backend.primitives.reduce import variants as reductions
from amd_backend.primitives.reduce.executors import reduction
from amd_backend.primitives.windows.axes import WindowAxis, along
from amd_backend.primitives.windows.variants import WindowProblem


class Planes:
    """Arrays as matrices of planes, and of positions along the `axes` that windows move on.

    They all have x's planes, and x's memory order decides how those are packed.
    """

    def __init__(self, x: Layout, axes: Sequence[int], real: DType) -> None:
        self.x, self.axes, self.real = x, axes, real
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
        groups = reductions.ReducedGroups(self.x, [axis.logical for axis in self.planes], self.real)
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
