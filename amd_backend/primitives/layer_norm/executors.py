"""The executors of layer and RMS norm."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core.axes import count, logical_axes
from amd_backend.core.dtypes import (
    EIGHT_BIT,
    F32,
    DTypeLike,
    arithmetic_type,
    is_integer,
    value_range,
)
from amd_backend.core.epilogue import Epilogue, Quantity
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix, View
from amd_backend.core.options import as_axis, as_flag, require_together
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.geometry import pack_for
from amd_backend.primitives.layer_norm import variants
from amd_backend.primitives.norm import (
    INPUT_TYPES,
    check_eps,
    check_unscaled,
    population,
    result_type,
)
from amd_backend.primitives.row_plans import RowProblem
from amd_backend.primitives.training import backward_device


class _Rows:
    """x as a matrix: a row for each index before `axis`, a column for each from it on."""

    def __init__(self, x: Layout, axis: int) -> None:
        self.x = x
        self.real = arithmetic_type(x.element)
        self.statistics = Layout(x.shape[:axis], self.real)
        self.parameter_shape = x.shape[axis:]
        outer, inner = logical_axes(x, range(axis)), logical_axes(x, range(axis, len(x.shape)))
        self.count, self.width = count(outer), count(inner)
        self.matrix = Matrix(x.shape, outer, inner, pack_for(x.element, self.width))

    def per_row(self, port: str, layout: Layout) -> View:
        return self.matrix.list_along(self.matrix.outer).view(port, layout, first_axis=0)

    def per_column(self, port: str, layout: Layout) -> View:
        return self.matrix.list_along(self.matrix.inner).view(port, layout)

    def problem(
        self, streamed: Sequence[Layout], constants: dict[str, bool], arguments: dict[str, Any]
    ) -> RowProblem:
        types = [layout.element for layout in streamed]
        return RowProblem(
            self.count, self.width, self.matrix.pack, self.real, types, constants, arguments
        )


class LayerNormForward(Executor):
    """Layer norm, or RMS norm if `rms`, planned for these layouts.

    When `training`, it has the results `mean` and `variance`, which may be left out. Under global
    statistics those names are inputs, and the results are `saved_mean` and `saved_variance`. With a
    residual the sum is the result `saved_x`, and a dynamic `dst_scale` is a result too.
    """

    _variants = variants.FORWARD

    def __init__(
        self,
        x: Layout,
        scale: Layout | None = None,
        shift: Layout | None = None,
        *,
        axis: int = -1,
        eps: float = 1e-5,
        mean: Layout | None = None,
        variance: Layout | None = None,
        dtype: DTypeLike = None,
        src_scale: Quantity = None,
        dst_scale: Quantity | str = None,
        post_ops: Sequence[PostOp] = (),
        residual: Layout | None = None,
        out: OutLayouts = None,
        rms: bool = False,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=INPUT_TYPES)
        self._rows = rows = _Rows(x, as_axis(axis, len(x.shape)))
        self._training = training = as_flag("training", training)
        if not as_flag("rms", rms):
            require_together(mean=mean, variance=variance)
        elif mean is not None:
            raise ValueError("mean is given with rms=True; RMS norm has no mean")
        self._statistics = ("variance",) if rms else ("mean", "variance")
        self._constants = {"CENTRED": not rms, "GLOBAL_STATISTICS": variance is not None}
        self._population = population(rows.width, check_eps(eps, rows.real))

        view = rows.matrix.view
        arguments: dict[str, Any] = {"x": view("x", x), "population": self._population}
        for name, layout in ports.add_inputs(rows.parameter_shape, scale=scale, shift=shift):
            arguments[name] = view(name, layout)
        for name, layout in ports.add_inputs(rows.statistics.shape, mean=mean, variance=variance):
            arguments[f"given_{name}"] = rows.per_row(name, layout)
        if residual is not None:
            arguments["residual"] = view(
                "residual", ports.add_input("residual", residual, x.shape, INPUT_TYPES)
            )

        element = result_type(ports, dtype, quantized=dst_scale is not None)
        arguments["y"] = view("y", ports.add_result("y", x.dense(element), over=["x"]))
        normalized = x if residual is None else _sum_layout(x, ports.requested("x"))
        if residual is not None and (training or ports.requested("x")):
            ports.add_result("x", normalized, over=["residual"])
            arguments["saved_x"] = view("saved_x", ports.layouts["saved_x"])
        for name in self._statistics if training else ():
            layout = ports.add_result(name, rows.statistics, optional=True)
            arguments[name] = rows.per_row(ports.produced[name], layout)

        dynamic = isinstance(dst_scale, str)
        if dynamic:
            arguments |= self._dynamic_scale(ports, dst_scale, training)
        scales = {
            "src_scale": src_scale,
            "dst_scale": None if isinstance(dst_scale, str) else dst_scale,
        }
        arguments |= Epilogue(ports, rows.real, post_ops, scales).arguments(rows.matrix)
        arguments["largest_result"] = value_range(element)[1] if dynamic else 0.0
        self._scaled = src_scale is not None or dst_scale is not None
        constants = {**self._constants, "DYNAMIC": dynamic}
        super().__init__(rows.problem([normalized], constants, arguments), ports, device)

    def _dynamic_scale(self, ports: Ports, dst_scale: object, training: bool) -> dict[str, View]:
        rows, result = self._rows, ports.layouts["y"]
        if dst_scale != "dynamic":
            raise ValueError(
                f'dst_scale is {dst_scale!r}; it must be a number, an array or "dynamic"'
            )
        if result.element not in EIGHT_BIT:
            raise TypeError(
                f'dst_scale is "dynamic" and the result is {result.dtype}; give an 8-bit dtype'
            )
        if not (training or ports.requested("dst_scale")):
            raise ValueError(
                'dst_scale is "dynamic", but this call has no way to return it; use the _forward '
                'function, or give out={"dst_scale": ...}'
            )
        kept = Layout((*rows.statistics.shape, *(1 for _ in rows.parameter_shape)), F32)
        return {"row_scale": rows.per_row("dst_scale", ports.add_result("dst_scale", kept))}


def _sum_layout(x: Layout, out: Layout | None) -> Layout:
    """Of x + residual. An integer type could not hold it, so that is used only if `out` has it."""
    as_x = not is_integer(x.element) or (out is not None and out.element == x.element)
    return x.dense(x.element if as_x else arithmetic_type(x.element))


class LayerNormBackward(Executor):
    """The backward pass of a LayerNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy and add_to_dx; the forward's scale, mean, variance and x (with a residual,
    the sum); and dx, dscale, dshift and dresidual, the last of which may be left out.
    """

    _variants = variants.BACKWARD

    def __init__(
        self,
        forward: LayerNormForward,
        dy: Layout | None = None,
        *,
        add_to_dx: Layout | None = None,
        params: bool = True,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, LayerNormForward, device)
        check_unscaled(forward._scaled)
        rows, theirs, made = forward._rows, forward._ports.layouts, forward._ports.produced
        view, ports = rows.matrix.view, Ports("dx", out)
        dy = ports.add_input("dy", theirs["y"] if dy is None else dy, rows.x.shape)
        x = ports.add_input("x", theirs.get("saved_x", rows.x))

        arguments: dict[str, Any] = {"population": forward._population}
        streamed = [("x", x), ("dy", dy), *ports.add_inputs(x.shape, add_to_dx=add_to_dx)]
        for name, layout in streamed + ports.add_inputs(
            rows.parameter_shape, scale=theirs.get("scale")
        ):
            arguments[name] = view(name, layout)
        for name in forward._statistics:
            arguments[name] = rows.per_row(name, ports.add_input(name, theirs[made[name]]))

        arguments["dx"] = view("dx", ports.add_result("dx", rows.x.dense(), over=["dy"]))
        if "residual" in theirs:
            layout = ports.add_result("dresidual", theirs["residual"].dense(), optional=True)
            arguments["dresidual"] = view("dresidual", layout)
        for name in ("scale", "shift") if as_flag("params", params) else ():
            if name in theirs:
                layout = ports.add_result(f"d{name}", theirs[name].dense())
                arguments[f"d{name}"] = rows.per_column(f"d{name}", layout)
        problem = rows.problem([layout for _, layout in streamed], forward._constants, arguments)
        super().__init__(problem, ports, device)
