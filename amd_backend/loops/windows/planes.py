"""How the window primitives see an array."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

from amd_backend.core import promotion
from amd_backend.core.axes import Axis, count
from amd_backend.core.dtypes import DType, DTypeLike
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Matrix, View
from amd_backend.core.plan import Plan
from amd_backend.core.promotion import IntegerRange
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.loops.reductions import totalling
from amd_backend.loops.reductions.reduction import Reduction
from amd_backend.loops.windows.axes import spatial_axes
from amd_backend.loops.windows.variants import WindowLoop


class Planes:
    """Arrays as matrices of planes, and of positions along the `axes` that windows move on.

    They all have x's planes, and x's memory order decides how those are packed.
    """

    def __init__(self, x: Layout, axes: Sequence[int], max_pack: int = 8) -> None:
        self.x, self.axes = x, axes
        reduction = Reduction(x, set(range(len(x.shape))) - set(axes), may_fold=False)
        self.planes = reduction.list.inner
        # A single pixel's planes are always side by side, though a larger result's may not be.
        across = reduction.across and bool(x.format.blocks or x.format.order[-1] not in axes)
        self._pack = min(reduction.matrix.pack, max_pack) if across else 1
        self.run = reduction.matrix.view("x", x).inner.digits[0].extent * across
        """How many planes are side by side in memory, or 0 if the positions are instead."""

    def resized(self, extents: Sequence[int], element: DType) -> Layout:
        """In x's memory order, with these extents along the axes."""
        new = dict(zip(self.axes, extents, strict=True))
        shape = [new.get(axis, extent) for axis, extent in enumerate(self.x.shape)]
        return Layout(shape, element, str(self.x.format))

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

    def reduced(self, op: Op, algorithm: str, source: str, target: Target) -> Plan:
        """Where one window has all of a plane, it is a reduction."""
        totals = totalling.Totals(self.x, [axis.logical for axis in self.planes], target)
        y = op.ports.layouts[op.main_result]
        results = totals.list._replace(shape=y.shape)
        views = {"x": totals.matrix.view(source, self.x), "y": results.view(op.main_result, y)}
        loop = totals.by(algorithm, op.compute_type, views | op.epilogue.arguments(results), 1, 0.0)
        answers = (variant(loop, target) for variant in totalling.VARIANTS)
        return next(answer for answer in answers if isinstance(answer, Plan))

    def loop(
        self,
        op: Op,
        file: str,
        kernel: str,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> WindowLoop:
        """It has yet to be given its axes."""
        packs = count(self.planes) // self._pack, self.run // self._pack
        constants = {**constants, "VEC": self._pack}
        return WindowLoop(file, kernel, op.compute_type, *packs, constants, arguments)


class ImageOp(Op):
    """Its windows move on the spatial axes of its first input, and blend or pick its values."""

    _: KW_ONLY
    axis: int = 1
    dtype: DTypeLike = None

    @cached_property
    def planes(self) -> Planes:
        port, source = next(iter(self.ports.layouts.items()))
        return Planes(source, spatial_axes(port, source, self.axis))

    def declare_result(self, extents: Sequence[int], types: Sequence[DType]) -> None:
        default = promotion.default_type([self.planes.x.element], self._result_range)
        element = self.ports.result_type(self.dtype, default, types)
        self.ports.add_result(self.main_result, self.planes.resized(extents, element))

    @cached_property
    def compute_type(self) -> DType:
        stored = self.ports.layouts[self.main_result].element
        return promotion.compute_type([self.planes.x.element], stored, self._result_range)

    @property
    def blends(self) -> bool:
        return True

    @cached_property
    def _result_range(self) -> IntegerRange | None:
        whole = IntegerRange.of_type(self.planes.x.element)
        blended = whole and whole._replace(exact=not self.blends)
        return promotion.after_post_ops(blended, self.post_ops, self.ports)
