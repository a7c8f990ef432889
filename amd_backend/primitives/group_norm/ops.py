"""The Ops of group norm."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

from amd_backend.core import formula
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.epilogue import Quantity
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.operands import Matrix, View
from amd_backend.core.options import as_flag, require_together
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import Target
from amd_backend.loops.reductions.norm import (
    INPUT_TYPES,
    add_gradients,
    check_eps,
    population,
    result_type,
    statistics_views,
)
from amd_backend.primitives.group_norm.groups import GroupLoop, Groups
from amd_backend.primitives.group_norm.variants import BACKWARD, FORWARD

_ACTIVATIONS = {
    None: formula.CARRIED,
    "silu": formula.eltwise("swish", (1.0, 0.0)),
    "relu": formula.eltwise("relu", (0.0, 0.0)),
}


class GroupNormOp(Op):
    x: Layout
    groups: int
    scale: Layout | None = None
    shift: Layout | None = None
    _: KW_ONLY
    axis: int = 1
    eps: float = 1e-5
    mean: Layout | None = None
    variance: Layout | None = None
    activation: str | None = None
    dtype: DTypeLike = None
    src_scale: Quantity = None
    dst_scale: Quantity = None
    post_ops: Sequence[PostOp] = ()
    training: bool = True

    variants = FORWARD

    @cached_property
    def grouped(self) -> Groups:
        return Groups(self.x, self.groups, self.axis)

    def declare(self, ports: Ports) -> None:
        x, activation = ports.add_input("x", self.x, types=INPUT_TYPES), self.activation
        statistics = self.grouped.statistics
        if not (isinstance(activation, str | None) and activation in _ACTIVATIONS):
            raise ValueError(f'activation is {activation!r}; it must be None, "silu" or "relu"')
        require_together(mean=self.mean, variance=self.variance)
        check_eps(self.eps, self.compute_type)
        ports.add_inputs((self.grouped.channels,), scale=self.scale, shift=self.shift)
        ports.add_inputs(statistics.shape, mean=self.mean, variance=self.variance)
        element = result_type(ports, self.dtype, quantized=self.dst_scale is not None)
        ports.add_result("y", x.dense(element), over=["x"])
        if as_flag("training", self.training):
            for name in ("mean", "variance"):
                ports.add_result(name, statistics, optional=True)
            # What the rounded means and variances do not tell.
            parts = dict.fromkeys(("mean_offset", "inv_std"), statistics.nbytes)
            ports.add_workspace(self.compute_type.itemsize, **parts)

    @property
    def constants(self) -> dict[str, bool]:
        """Those that are the same forward and backward."""
        return {"CENTRED": True, "GLOBAL_STATISTICS": self.mean is not None}

    @property
    def arguments(self) -> dict[str, Any]:
        """Likewise."""
        places = {part: self.ports.in_workspace(part) for part in self.ports.partition}
        length = self.grouped.count
        views = {part: View.of_list(at, self.compute_type, length) for part, at in places.items()}
        return {**views, "population": population(self.grouped.members, self.eps)}

    def loop(self, target: Target) -> GroupLoop:
        def arguments_in(matrix: Matrix) -> dict[str, Any]:
            views = self.views(matrix, "scale", "shift", axis=groups.axis)
            epilogue = self.epilogue.arguments(matrix, first=_ACTIVATIONS[self.activation])
            return views | self.views(matrix, "x", "y") | epilogue

        groups, constants = self.grouped, {**self.constants, "DYNAMIC": False}
        arguments = {**self.arguments, "largest_result": 0.0}
        arguments |= statistics_views(self.ports, groups.per_group, axis=0)
        return GroupLoop(groups, [self.x.element], constants, arguments, arguments_in)


class GroupNormBackwardOp(BackwardOp):
    forward: GroupNormOp
    _: KW_ONLY
    params: bool = True

    variants = BACKWARD
    saved = ("x", "scale", "shift", "mean", "variance", "workspace")

    def declare(self, ports: Ports) -> None:
        add_gradients(ports, self.forward.ports, self.params)

    def loop(self, target: Target) -> GroupLoop:
        def arguments_in(matrix: Matrix) -> dict[str, Any]:
            views = self.views(matrix, "scale", "shift", axis=groups.axis)
            return views | self.views(matrix, "dy", "x", "dx")

        forward, groups = self.forward, self.forward.grouped
        arguments = forward.arguments | self.views(groups.per_group, "mean")
        arguments |= self.views(groups.per_channel, "dscale", "dshift", axis=groups.axis)
        constants = {"SILU": forward.activation == "silu", "RELU": forward.activation == "relu"}
        types = [self.ports.layouts[name].element for name in ("x", "dy")]
        return GroupLoop(groups, types, constants | forward.constants, arguments, arguments_in)
