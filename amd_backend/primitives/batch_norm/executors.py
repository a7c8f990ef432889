"""The executors of batch norm, in the flow of oneDNN's MIOpen executor.

1. A missing scale or shift is an f32 buffer in scratch, filled by a memset on the call's stream.
2. Training writes one workspace: mean[C] | inverse standard deviation[C] | ReLU record.
3. Backward partitions the same workspace, and sends unwanted parameter gradients to scratch.
"""

from typing import Any

from amd_backend.core.axes import Digit, count, digits_of, fastest_first
from amd_backend.core.dtypes import F32, U8, arithmetic_type
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Arena, Matrix, View
from amd_backend.core.options import as_axis, as_flag, as_number, require_together
from amd_backend.core.plan import Scratch
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike
from amd_backend.primitives.batch_norm import variants
from amd_backend.primitives.norm import (
    NormProblem,
    backward_device,
    check_eps,
    pack_for,
    population,
)

_DEFAULTS = {"scale": 1.0, "shift": 0.0}


class _Channels:
    """x as a matrix of channels and their members, whose inner index is the faster of the two."""

    def __init__(self, x: Layout, axis: int) -> None:
        self.x = x
        self.real = arithmetic_type(x.element)
        others = fastest_first(x, (other for other in range(len(x.shape)) if other != axis))
        self.count, self.members = x.shape[axis], count(x, others)
        moving = [a for a in reversed(x.order) if x.shape[a] > 1 and x.strides[a]]
        self.last = moving[:1] == [axis]
        outer, inner = (others, (axis,)) if self.last else ((axis,), others)
        self.matrix = Matrix(outer, inner, pack_for(x.element, digits_of(x, inner)[0].extent))

    def workspace(self, relu: bool) -> tuple[Arena, dict[str, View]]:
        """The partition of the workspace, and the kernels' views of its parts."""
        arena, views = Arena("workspace", alignment=1), {}
        for name in ("mean", "inv_std"):
            place = arena.take(name, self.count * self.real.itemsize)
            views[f"workspace_{name}"] = View.of_list(place, self.real, self.count)
        if relu:
            lines = count(self.x, self.matrix.outer)
            packs = count(self.x, self.matrix.inner) // self.matrix.pack
            place = arena.take("relu", lines * packs)
            views["record"] = View(place, U8, (Digit(lines, packs),), (Digit(packs, 1),))
        return arena, views

    def parameter(self, name: str, ports: Ports, scratch: Scratch) -> View:
        if name in ports.layouts:
            return _per_channel(name, ports.layouts[name])
        return scratch.constant(name, self.count, _DEFAULTS[name])


def _per_channel(port: str, layout: Layout) -> View:
    return Matrix((), (0,)).view(port, layout)


class BatchNormForward(Executor):
    """Batch norm, planned for these layouts.

    `execute` takes x, scale, shift, the running statistics and y, and when `training` the
    workspace. `mean` and `variance` are inputs if they are given here (global statistics), and
    otherwise, when `training`, results that may be left out.
    """

    _variants = variants.FORWARD

    def __init__(
        self,
        x: Layout,
        scale: Layout | None = None,
        shift: Layout | None = None,
        *,
        axis: int = 1,
        eps: float = 1e-5,
        mean: Layout | None = None,
        variance: Layout | None = None,
        activation: str | None = None,
        running_mean: Layout | None = None,
        running_variance: Layout | None = None,
        momentum: float = 0.1,
        out: OutLayouts = None,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports, scratch = Ports("y", out), Scratch()
        ports.add_input("x", x)
        if len(x.shape) < 2:
            raise ValueError(f"x has shape {x.shape}; batch norm needs at least 2 axes")
        self._channels = channels = _Channels(x, as_axis(axis, len(x.shape)))
        training = as_flag("training", training)
        if not (activation is None or (isinstance(activation, str) and activation == "relu")):
            raise ValueError(f'activation is {activation!r}; it must be None or "relu"')
        self._relu = activation is not None
        running = {"running_mean": running_mean, "running_variance": running_variance}
        given = require_together(mean=mean, variance=variance)
        if require_together(**running) and given:
            raise ValueError(
                "running_mean and running_variance are given with mean and variance; global "
                "statistics leave nothing to update them with, so give one pair"
            )
        self._constants = {
            "CENTRED": True,
            "CHANNELS_LAST": channels.last,
            "GLOBAL_STATISTICS": given,
        }

        shape, members = (channels.count,), channels.members
        arguments: dict[str, Any] = {
            "x": channels.matrix.view("x", x),
            "population": population(members, check_eps(eps, channels.real)),
            "momentum": as_number("momentum", momentum, 0, 1),
            "unbias": members / max(members - 1, 1),
        }
        ports.add_inputs(shape, scale=scale, shift=shift)
        arguments |= {name: channels.parameter(name, ports, scratch) for name in _DEFAULTS}
        for name, layout in ports.add_inputs(shape, mean=mean, variance=variance):
            arguments[f"given_{name}"] = _per_channel(name, layout)
        for name, layout in ports.add_inputs(shape, **running):
            ports.mark_written(name)
            if members:  # an empty batch has nothing to say about them
                arguments[name] = _per_channel(name, layout)
        arguments["y"] = channels.matrix.view("y", ports.add_result("y", x.dense(), over=["x"]))

        workspace = None
        if training:
            for name in ("mean", "variance"):
                layout = ports.add_result(name, Layout(shape, channels.real), optional=True)
                arguments[name] = _per_channel(ports.produced[name], layout)
            workspace, views = channels.workspace(self._relu)
            ports.add_bytes("workspace", workspace.size, channels.real.itemsize, written=True)
            arguments |= views

        constants = {**self._constants, "RELU": self._relu}
        problem = NormProblem(
            channels.count,
            members,
            channels.matrix.pack,
            channels.real,
            [x.element],
            constants,
            arguments,
            scratch,
        )
        super().__init__(problem, ports, device, workspace)


class BatchNormBackward(Executor):
    """The backward pass of a BatchNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x, scale and workspace, and dx, dscale and dshift.
    """

    _variants = variants.BACKWARD

    def __init__(
        self,
        forward: BatchNormForward,
        dy: Layout | None = None,
        *,
        params: bool = True,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, BatchNormForward, device)
        channels, theirs = forward._channels, forward._ports.layouts
        x, matrix, members = channels.x, channels.matrix, channels.members
        ports, scratch = Ports("dx", out), Scratch()
        dy = ports.add_input("dy", theirs["y"] if dy is None else dy, x.shape)
        ports.add_inputs((channels.count,), scale=theirs.get("scale"))
        workspace, views = channels.workspace(forward._relu)
        ports.add_bytes("workspace", workspace.size, channels.real.itemsize, written=False)

        arguments: dict[str, Any] = {
            "dy": matrix.view("dy", dy),
            "x": matrix.view("x", ports.add_input("x", x)),
            "dx": matrix.view("dx", ports.add_result("dx", x.dense(), over=["dy"])),
            "scale": channels.parameter("scale", ports, scratch),
            "inverse_count": 1 / max(members, 1),
            **views,
        }
        for name in _DEFAULTS:
            port = f"d{name}"
            if as_flag("params", params) and name in theirs:
                arguments[port] = _per_channel(port, ports.add_result(port, theirs[name].dense()))
            else:
                place = scratch.take(port, channels.count * F32.itemsize)
                arguments[port] = View.of_list(place, F32, channels.count)

        streamed = [x.element, dy.element, *([U8] if forward._relu else [])]
        problem = NormProblem(
            channels.count,
            members,
            matrix.pack,
            channels.real,
            streamed,
            forward._constants,
            arguments,
            scratch,
        )
        super().__init__(problem, ports, device, workspace)
