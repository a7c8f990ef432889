"""The Ops of group norm."""

from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, ClassVar

from amd_backend.core import formula
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix, View
from amd_backend.core.ports import Ports
from amd_backend.core.quantities import Quantity
from amd_backend.devices import Target
from amd_backend.loops.reductions.norm import (
    INPUT_TYPES,
    NormBackwardOp,
    NormOp,
    check_activation,
    population,
)
from amd_backend.primitives.group_norm.groups import GroupLoop, Groups
from amd_backend.primitives.group_norm.variants import BACKWARD, FORWARD

ACTIVATIONS = {
    None: formula.CARRIED,
    "silu": formula.eltwise("swish", (1.0, 0.0)),
    "relu": formula.eltwise("relu", (0.0, 0.0)),
}


class GroupNormOp(NormOp):
    groups: int
    scale: Layout | None = None
    shift: Layout | None = None
    _: KW_ONLY
    axis: int = 1
    activation: str | None = None
    src_scale: Quantity = None
    dst_scale: Quantity = None

    variants = FORWARD

    @cached_property
    def grouped(self) -> Groups:
        return Groups(self.x, self.groups, self.axis)

    def declare(self, ports: Ports) -> None:
        ports.add_input("x", self.x, types=INPUT_TYPES)
        statistics = self.grouped.statistics
        check_activation(self.activation, ACTIVATIONS)
        ports.add_inputs((self.grouped.channels,), scale=self.scale, shift=self.shift)
        self.declare_norm(ports, statistics, quantized=self.dst_scale is not None)
        if self.training:
            self.save_statistics(ports, statistics)

    def save_statistics(self, ports: Ports, statistics: Layout) -> None:
        """The workspace has what the rounded means and variances do not tell."""
        super().save_statistics(ports, statistics)
        parts = dict.fromkeys(("mean_offset", "inv_std"), statistics.nbytes)
        ports.add_workspace(self.compute_type.itemsize, **parts)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that are the same forward and backward."""
        places = {part: self.ports.in_workspace(part) for part in self.ports.partition}
        length = self.grouped.count
        views = {part: View.of_list(at, self.compute_type, length) for part, at in places.items()}
        return {**views, "population": population(self.grouped.members, self.eps)}

    def loop(self, target: Target) -> GroupLoop:
        def arguments_in(matrix: Matrix) -> dict[str, Any]:
            views = self.views(matrix, "scale", "shift", axis=groups.axis)
            epilogue = self.epilogue.arguments(matrix, first=ACTIVATIONS[self.activation])
            return views | self.views(matrix, "x", "y") | epilogue

        groups, constants = self.grouped, {**self.constants, "DYNAMIC": False}
        arguments = {**self.arguments, "largest_result": 0.0}
        arguments |= self.statistics_views(groups.per_group, axis=0)
        return GroupLoop(groups, [self.x.element], constants, arguments, arguments_in)


class GroupNormBackwardOp(NormBackwardOp):
    forward: GroupNormOp

    variants = BACKWARD
    saved: ClassVar[tuple[str, ...]] = ("x", "scale", "shift", "mean", "variance", "workspace")

    def loop(self, target: Target) -> GroupLoop:
        def arguments_in(matrix: Matrix) -> dict[str, Any]:
            views = self.views(matrix, "scale", "shift", axis=groups.axis)
            return views | self.views(matrix, "dy", "x", "dx")

        forward, groups = self.forward, self.forward.grouped
        arguments = self.views(groups.per_group, "mean", "inv_std") | forward.arguments
        arguments |= self.views(groups.per_channel, "dscale", "dshift", axis=groups.axis)
        constants = {"SILU": forward.activation == "silu", "RELU": forward.activation == "relu"}
        types = [self.ports.layouts[name].element for name in ("x", "dy")]
        return GroupLoop(groups, types, constants | forward.constants, arguments, arguments_in)
