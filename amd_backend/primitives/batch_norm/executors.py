"""The executors of batch norm, in the flow of oneDNN's MIOpen executor.

1. A missing scale or shift is an f32 buffer in scratch, filled by a memset on the call's stream.
2. Training writes one workspace: mean[C] | inverse standard deviation[C] | ReLU record.
3. Backward partitions the same workspace, and sends unwanted parameter gradients to scratch.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from amd_backend.core.dtypes import F32, S8, U8, DTypeLike
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import View
from amd_backend.core.options import as_axis, as_flag, as_number, require_together
from amd_backend.core.plan import Scratch, Variant
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.batch_norm import variants
from amd_backend.primitives.batch_norm.channels import DEFAULTS, Channels
from amd_backend.primitives.norm import (
    INPUT_TYPES,
    check_eps,
    population,
    result_type,
)
from amd_backend.primitives.row_plans import RowProblem
from amd_backend.primitives.training import backward_device


class BatchNormForward(Executor):
    """Batch norm, planned for these layouts.

    When `training`, it writes the workspace and has the results `mean` and `variance`, which may be
    left out. Under global statistics those names are inputs, and the results are `saved_mean` and
    `saved_variance`.
    """

    _variants: ClassVar[Sequence[Variant[RowProblem]]] = variants.FORWARD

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
        residual: Layout | None = None,
        activation: str | None = None,
        dtype: DTypeLike = None,
        post_ops: Sequence[PostOp] = (),
        running_mean: Layout | None = None,
        running_variance: Layout | None = None,
        momentum: float = 0.1,
        out: OutLayouts = None,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports, scratch = Ports("y", out), Scratch()
        ports.add_input("x", x, types=INPUT_TYPES)
        if len(x.shape) < 2:
            raise ValueError(f"x has shape {x.shape}; batch norm needs at least 2 axes")
        self._channels = channels = Channels(x, as_axis(axis, len(x.shape)))
        self._training = training = as_flag("training", training)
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
        arguments |= {name: channels.parameter(name, ports, scratch) for name in DEFAULTS}
        for name, layout in ports.add_inputs(shape, mean=mean, variance=variance):
            arguments[f"given_{name}"] = channels.per_channel(name, layout)
        for name, layout in ports.add_inputs(shape, **running):
            ports.mark_written(name)
            if members:  # an empty batch has nothing to say about them
                arguments[name] = channels.per_channel(name, layout)
        streamed = [x.element]
        if residual is not None:
            ports.add_input("residual", residual, x.shape, INPUT_TYPES)
            arguments["residual"] = channels.matrix.view("residual", residual)
            streamed.append(residual.element)
        # oneDNN's int8 inference: the scale and shift are taken to quantize the result.
        y = x.dense(result_type(ports, dtype, quantized=given and x.element == S8))
        arguments["y"] = channels.matrix.view("y", ports.add_result("y", y, over=["x"]))
        arguments |= Epilogue(ports, channels.real, post_ops, {}).arguments(channels.matrix)

        workspace = None
        if training:
            for name in ("mean", "variance"):
                layout = ports.add_result(name, Layout(shape, channels.real), optional=True)
                arguments[name] = channels.per_channel(ports.produced[name], layout)
            workspace, views = channels.workspace(self._relu)
            ports.add_bytes("workspace", workspace.size, channels.real.itemsize, written=True)
            arguments |= views

        constants = {**self._constants, "RELU": self._relu}
        problem = channels.problem(streamed, constants, arguments, scratch)
        super().__init__(self._adapt(problem, ports), ports, device, workspace)

    def _adapt(self, problem: RowProblem, ports: Ports) -> RowProblem:
        """For a subclass that has more to declare."""
        return problem


class BatchNormBackward(Executor):
    """The backward pass of a BatchNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x, scale and workspace, and dx, dscale, dshift and
    dresidual, the last of which may be left out.
    """

    _variants: ClassVar[Sequence[Variant[RowProblem]]] = variants.BACKWARD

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
        if "residual" in theirs:
            layout = ports.add_result("dresidual", theirs["residual"].dense(), optional=True)
            arguments["dresidual"] = matrix.view("dresidual", layout)
        for name in DEFAULTS:
            port = f"d{name}"
            if as_flag("params", params) and name in theirs:
                arguments[port] = channels.per_channel(
                    port, ports.add_result(port, theirs[name].dense())
                )
            else:
                place = scratch.take(port, channels.count * F32.itemsize)
                arguments[port] = View.of_list(place, F32, channels.count)

        streamed = [x.element, dy.element, *([U8] if forward._relu else [])]
        problem = channels.problem(streamed, forward._constants, arguments, scratch)
        super().__init__(self._adapt(problem, ports), ports, device, workspace)

    def _adapt(self, problem: RowProblem, ports: Ports) -> RowProblem:
        """For a subclass that has more to declare."""
        return problem
