"""The executors of layer and RMS norm."""

from typing import Any

from amd_backend.core.axes import count, fastest_first
from amd_backend.core.dtypes import arithmetic_type
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix, View
from amd_backend.core.options import as_axis, as_flag, require_together
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike
from amd_backend.primitives.layer_norm import variants
from amd_backend.primitives.norm import (
    NormProblem,
    backward_device,
    check_eps,
    pack_for,
    population,
)


class _Rows:
    """x as a matrix: a row for each index before `axis`, a column for each from it on."""

    def __init__(self, x: Layout, axis: int) -> None:
        self.x = x
        self.axis = axis
        self.real = arithmetic_type(x.element)
        self.statistics = Layout(x.shape[:axis], self.real)
        self.parameter_shape = x.shape[axis:]
        outer, inner = fastest_first(x, range(axis)), fastest_first(x, range(axis, len(x.shape)))
        self.count, self.width = count(x, outer), count(x, inner)
        self.matrix = Matrix(outer, inner, pack_for(x.element, self.width))

    def per_row(self, port: str, layout: Layout) -> View:
        return Matrix((), self.matrix.outer).view(port, layout)

    def per_column(self, port: str, layout: Layout) -> View:
        return Matrix((), self.matrix.inner).view(port, layout.broadcast(self.x.shape, self.axis))

    def parameter(self, port: str, layout: Layout) -> View:
        """Repeated on every row."""
        columns = self.matrix._replace(outer=())
        return columns.view(port, layout.broadcast(self.x.shape, self.axis))


class LayerNormForward(Executor):
    """Layer norm, or RMS norm if `rms`, planned for these layouts.

    `execute` takes x, scale, shift and y. `mean` and `variance` are inputs if they are given here
    (global statistics), and otherwise, when `training`, results for the backward pass.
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
        out: OutLayouts = None,
        rms: bool = False,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x)
        self._rows = rows = _Rows(x, as_axis(axis, len(x.shape)))
        training = as_flag("training", training)
        if not as_flag("rms", rms):
            require_together(mean=mean, variance=variance)
        elif mean is not None:
            raise ValueError("mean is given with rms=True; RMS norm has no mean")
        self._statistics = ("variance",) if rms else ("mean", "variance")
        self._constants = {"CENTRED": not rms, "GLOBAL_STATISTICS": variance is not None}
        self._population = population(rows.width, check_eps(eps, rows.real))

        arguments: dict[str, Any] = {"x": rows.matrix.view("x", x), "population": self._population}
        for name, layout in ports.add_inputs(rows.parameter_shape, scale=scale, shift=shift):
            arguments[name] = rows.parameter(name, layout)
        for name, layout in ports.add_inputs(rows.statistics.shape, mean=mean, variance=variance):
            arguments[f"given_{name}"] = rows.per_row(name, layout)
        arguments["y"] = rows.matrix.view("y", ports.add_result("y", x.dense(), over=["x"]))
        for name in self._statistics if training else ():
            layout = ports.add_result(name, rows.statistics, optional=True)
            arguments[name] = rows.per_row(ports.produced[name], layout)

        problem = NormProblem(
            rows.count,
            rows.width,
            rows.matrix.pack,
            rows.real,
            [x.element],
            self._constants,
            arguments,
        )
        super().__init__(problem, ports, device)


class LayerNormBackward(Executor):
    """The backward pass of a LayerNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x, scale, mean and variance, and dx, dscale and dshift.
    """

    _variants = variants.BACKWARD

    def __init__(
        self,
        forward: LayerNormForward,
        dy: Layout | None = None,
        *,
        params: bool = True,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, LayerNormForward, device)
        rows, theirs = forward._rows, forward._ports
        ports = Ports("dx", out)
        dy = ports.add_input("dy", theirs.layouts["y"] if dy is None else dy, rows.x.shape)

        arguments: dict[str, Any] = {
            "dy": rows.matrix.view("dy", dy),
            "x": rows.matrix.view("x", ports.add_input("x", rows.x)),
            "population": forward._population,
        }
        for name, layout in ports.add_inputs(
            rows.parameter_shape, scale=theirs.layouts.get("scale")
        ):
            arguments[name] = rows.parameter(name, layout)
        for name in forward._statistics:
            layout = ports.add_input(name, theirs.layouts[theirs.produced[name]])
            arguments[name] = rows.per_row(name, layout)
        arguments["dx"] = rows.matrix.view(
            "dx", ports.add_result("dx", rows.x.dense(), over=["dy"])
        )
        for name in ("scale", "shift") if as_flag("params", params) else ():
            if name in theirs.layouts:
                layout = ports.add_result(f"d{name}", theirs.layouts[name].dense())
                arguments[f"d{name}"] = rows.per_column(f"d{name}", layout)

        streamed = [rows.x.element, dy.element]
        problem = NormProblem(
            rows.count,
            rows.width,
            rows.matrix.pack,
            rows.real,
            streamed,
            forward._constants,
            arguments,
        )
        super().__init__(problem, ports, device)
