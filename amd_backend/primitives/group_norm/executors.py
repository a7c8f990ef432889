"""The executors of group norm."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core import formula
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.epilogue import Epilogue, Quantity
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_flag, require_together
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.group_norm import variants
from amd_backend.primitives.group_norm.problem import Grouping, GroupProblem
from amd_backend.primitives.norm import (
    INPUT_TYPES,
    check_eps,
    check_unscaled,
    population,
    result_type,
)
from amd_backend.primitives.training import backward_device

_ACTIVATIONS = {
    None: formula.CARRIED,
    "silu": formula.eltwise("swish", (1.0, 0.0)),
    "relu": formula.eltwise("relu", (0.0, 0.0)),
}
_STATISTICS = ("mean", "variance")


class GroupNormForward(Executor):
    """Group norm, planned for these layouts.

    When `training`, it writes the workspace and has the results `mean` and `variance`, which may be
    left out. Under global statistics those names are inputs, and the results are `saved_mean` and
    `saved_variance`.
    """

    _variants = variants.FORWARD

    def __init__(
        self,
        x: Layout,
        groups: int,
        scale: Layout | None = None,
        shift: Layout | None = None,
        *,
        axis: int = 1,
        eps: float = 1e-5,
        mean: Layout | None = None,
        variance: Layout | None = None,
        activation: str | None = None,
        dtype: DTypeLike = None,
        src_scale: Quantity = None,
        dst_scale: Quantity = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=INPUT_TYPES)
        self._grouping = grouping = Grouping(x, groups, axis)
        self._training = as_flag("training", training)
        if not (isinstance(activation, str | None) and activation in _ACTIVATIONS):
            raise ValueError(f'activation is {activation!r}; it must be None, "silu" or "relu"')
        self._activation = activation
        given = require_together(mean=mean, variance=variance)
        self._constants = {"CENTRED": True, "GLOBAL_STATISTICS": given}
        self._population = population(grouping.members, check_eps(eps, grouping.real))
        self._scaled = src_scale is not None or dst_scale is not None

        arguments: dict[str, Any] = {"population": self._population, "largest_result": 0.0}
        ports.add_inputs((grouping.channels,), scale=scale, shift=shift)
        statistics = grouping.statistics
        for name, layout in ports.add_inputs(statistics.shape, mean=mean, variance=variance):
            arguments[f"given_{name}"] = grouping.per_group(name, layout)
        element = result_type(ports, dtype, quantized=dst_scale is not None)
        ports.add_result("y", x.dense(element), over=["x"])
        scales = {"src_scale": src_scale, "dst_scale": dst_scale}
        epilogue = Epilogue(ports, grouping.real, post_ops, scales, first=_ACTIVATIONS[activation])

        workspace = None
        if training:
            for name in _STATISTICS:
                layout = ports.add_result(name, statistics, optional=True)
                arguments[name] = grouping.per_group(ports.produced[name], layout)
            workspace, views = grouping.workspace(ports, written=True)
            arguments |= views

        constants = {**self._constants, "DYNAMIC": False}
        operands = grouping.operands(ports, "x", "y")
        problem = GroupProblem(grouping, [x.element], constants, operands, arguments, epilogue)
        super().__init__(problem, ports, device, workspace)


class GroupNormBackward(Executor):
    """The backward pass of a GroupNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy; the forward's x, scale, shift, mean, variance and workspace; and dx, dscale
    and dshift.
    """

    _variants = variants.BACKWARD

    def __init__(
        self,
        forward: GroupNormForward,
        dy: Layout | None = None,
        *,
        params: bool = True,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, GroupNormForward, device)
        check_unscaled(forward._scaled)
        grouping, theirs, made = forward._grouping, forward._ports.layouts, forward._ports.produced
        x, ports = grouping.x, Ports("dx", out)
        dy = ports.add_input("dy", theirs["y"] if dy is None else dy, x.shape)
        ports.add_input("x", x)
        parameters = ports.add_inputs(
            (grouping.channels,), scale=theirs.get("scale"), shift=theirs.get("shift")
        )

        arguments: dict[str, Any] = {"population": forward._population}
        for name in _STATISTICS:
            arguments[name] = grouping.per_group(name, ports.add_input(name, theirs[made[name]]))
        workspace, views = grouping.workspace(ports, written=False)
        arguments |= views
        ports.add_result("dx", x.dense(), over=["dy"])
        for name, layout in parameters if as_flag("params", params) else ():
            port = f"d{name}"
            arguments[port] = grouping.per_channel(port, ports.add_result(port, layout.dense()))

        activation = forward._activation
        constants = {"SILU": activation == "silu", "RELU": activation == "relu"}
        constants |= forward._constants
        operands = grouping.operands(ports, "dy", "x", "dx")
        problem = GroupProblem(grouping, [x.element, dy.element], constants, operands, arguments)
        super().__init__(problem, ports, device, workspace)
