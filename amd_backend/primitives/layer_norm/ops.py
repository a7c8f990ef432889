"""The Ops of layer and RMS norm."""

from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, ClassVar

from amd_backend.core.axes import count, logical_axes
from amd_backend.core.dtypes import EIGHT_BIT, F32, DType, arithmetic_type, is_integer, value_range
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Instance, Matrix, pack_for
from amd_backend.core.options import as_axis, as_flag
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.quantities import Quantity
from amd_backend.core.tuning import ProblemClass
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.norm import INPUT_TYPES, NormBackwardOp, NormOp, population
from amd_backend.loops.reductions.reduction import class_of_rows, in_wide_packs
from amd_backend.loops.reductions.tuning import ReductionTuning
from amd_backend.primitives.layer_norm.variants import BACKWARD, FORWARD


class _Rows:
    """x as a matrix: a row for each index before `axis`, a column for each from it on."""

    def __init__(self, x: Layout, axis: int) -> None:
        self.statistics = Layout(x.shape[:axis], arithmetic_type(x.element))
        self.parameter_shape = x.shape[axis:]
        outer, inner = logical_axes(x, range(axis)), logical_axes(x, range(axis, len(x.shape)))
        self.count, self.width = count(outer), count(inner)
        self._element = x.element
        self._matrix = Matrix(x.shape, outer, inner, pack_for(x.element, self.width))
        self.per_row, self.per_column = map(self._matrix.list_along, (outer, inner))

    def matrix(self, target: Target) -> Matrix:
        return in_wide_packs(self._matrix, self._element, target)

    def parameters(self, op: Op, target: Target, *ports: str) -> dict[str, Any]:
        """NVIDIA need not piece these together, as it does a ragged row's other packs."""
        views: dict[str, Any] = op.views(self.matrix(target), *ports)
        for port, view in views.items():
            if view and view.access == "UNALIGNED" and view.ragged and not target.is_amd:
                views[port] = Instance("SharedRow", (), (replace(view, ragged=False),))
        return views


class LayerNormOp(NormOp):
    scale: Layout | None = None
    shift: Layout | None = None
    _: KW_ONLY
    axis: int = -1
    src_scale: Quantity = None
    dst_scale: Quantity | str = None
    residual: Layout | None = None
    rms: bool = False

    variants = FORWARD

    @cached_property
    def rows(self) -> _Rows:
        return _Rows(self.x, as_axis(self.axis, len(self.x.shape)))

    @property
    def centred(self) -> bool:
        return not self.rms

    def declare(self, ports: Ports) -> None:
        x = ports.add_input("x", self.x, types=INPUT_TYPES)
        if as_flag("rms", self.rms) and self.mean is not None:
            raise ValueError("mean is given with rms=True; RMS norm has no mean")
        ports.add_inputs(self.rows.parameter_shape, scale=self.scale, shift=self.shift)
        self.declare_norm(ports, self.rows.statistics, quantized=self.dst_scale is not None)
        if self.residual is not None:
            ports.add_input("residual", self.residual, x.shape, INPUT_TYPES)
            if self.training or ports.requested("x"):
                ports.add_result("x", x.dense(self._normalized_type), over=["residual"])
        if self.training:
            self.save_statistics(ports, self.rows.statistics)
        if isinstance(self.dst_scale, str):
            self._declare_dynamic_scale(ports, ports.layouts["y"].element)

    def _declare_dynamic_scale(self, ports: Ports, result: DType) -> None:
        if self.dst_scale != "dynamic":
            raise ValueError(
                f'dst_scale is {self.dst_scale!r}; it must be a number, an array or "dynamic"'
            )
        if result not in EIGHT_BIT:
            raise TypeError(
                f'dst_scale is "dynamic" and the result is {result}; give an 8-bit dtype'
            )
        if not (self.training or ports.requested("dst_scale")):
            raise ValueError(
                'dst_scale is "dynamic", but this call has no way to return it; use the _forward '
                'function, or give out={"dst_scale": ...}'
            )
        shape = (*self.rows.statistics.shape, *(1 for _ in self.rows.parameter_shape))
        ports.add_result("dst_scale", Layout(shape, F32))

    @property
    def scales(self) -> dict[str, Any]:
        return {"src_scale": self.src_scale} if isinstance(self.dst_scale, str) else super().scales

    @property
    def _normalized_type(self) -> DType:
        """Of x + residual. An integer type could not hold it, so is used only if `out` has it."""
        x, out = self.x.element, self.ports.requested("x")
        as_x = self.residual is None or not is_integer(x) or (out is not None and out.element == x)
        return x if as_x else self.compute_type

    def problem_class(self, default: Plan) -> ProblemClass:
        return class_of_rows(self, self.x.element, self.rows.width)

    def loop(self, target: Target) -> ReductionLoop:
        rows, dynamic, layouts = self.rows, isinstance(self.dst_scale, str), self.ports.layouts
        arguments = {
            **self.views(rows.matrix(target), "x", "residual", "saved_x", "y"),
            **rows.parameters(self, target, "scale", "shift"),
            **self.statistics_views(rows.per_row, axis=0),
            **self.epilogue.arguments(rows.matrix(target)),
            "largest_result": value_range(layouts["y"].element)[1] if dynamic else 0.0,
        }
        if dynamic:
            arguments["row_scale"] = rows.per_row.view("dst_scale", layouts["dst_scale"], 0)
        return self.row_loop(target, [self._normalized_type], arguments, DYNAMIC=dynamic)

    def row_loop(
        self, target: Target, input_types: list[DType], arguments: dict[str, Any], **constants: int
    ) -> ReductionLoop:
        """With what is the same forward and backward."""
        rows, constants = self.rows, self.constants | constants
        arguments = {**arguments, "population": population(rows.width, self.eps)}
        sizes, tuning = (
            (rows.count, rows.width, rows.matrix(target).pack),
            ReductionTuning.of(target),
        )
        return ReductionLoop(*sizes, self.compute_type, input_types, constants, arguments, tuning)


class LayerNormBackwardOp(NormBackwardOp):
    forward: LayerNormOp
    _: KW_ONLY
    add_to_dx: Layout | None = None

    variants = BACKWARD
    saved: ClassVar[tuple[str, ...]] = ("x", "scale", "mean", "variance")

    def declare(self, ports: Ports) -> None:
        ports.add_inputs(self.forward.x.shape, add_to_dx=self.add_to_dx)
        super().declare(ports)

    def problem_class(self, default: Plan) -> ProblemClass:
        return class_of_rows(self, self.forward.x.element, self.forward.rows.width)

    def loop(self, target: Target) -> ReductionLoop:
        rows, layouts = self.forward.rows, self.ports.layouts
        arguments = rows.parameters(self, target, "scale")
        arguments |= self.views(rows.matrix(target), "x", "dy", "add_to_dx", "dx", "dresidual")
        arguments |= self.views(rows.per_row, "mean", "variance", "inv_std", axis=0)
        arguments |= self.views(rows.per_column, "dscale", "dshift")
        types = [layouts[name].element for name in ("x", "dy", "add_to_dx") if name in layouts]
        return self.forward.row_loop(target, types, arguments)
