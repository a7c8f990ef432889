"""The Ops of batch norm, in the flow of oneDNN's MIOpen executor.

1. A missing scale or shift is an f32 buffer in scratch, filled by a memset on the call's stream.
2. Training writes one workspace: mean[C] | inverse standard deviation[C] | the activation's part.
3. Backward partitions the same workspace, and sends unwanted parameter gradients to scratch.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, ClassVar

from amd_backend.core.axes import IndexMap, count
from amd_backend.core.dtypes import F32, S8, U8, DType
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import View, temporary
from amd_backend.core.options import as_axis, as_number, require_together
from amd_backend.core.plan import Fill
from amd_backend.core.ports import Ports
from amd_backend.core.tuning import Planner, Variant
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.norm import (
    INPUT_TYPES,
    NormBackwardOp,
    NormOp,
    check_activation,
    population,
)
from amd_backend.loops.reductions.reduction import Reduction
from amd_backend.primitives.batch_norm.variants import BACKWARD, FORWARD

ACTIVATIONS = (None, "relu", "relu6", "silu", "hardswish")
"""In the order of the kernels' enum."""
SMOOTH = ("silu", "hardswish")
"""Backward finds their slopes from x. The others leave a record."""
_DEFAULTS = {"scale": 1.0, "shift": 0.0}


class BatchNormOp(NormOp):
    scale: Layout | None = None
    shift: Layout | None = None
    _: KW_ONLY
    axis: int = 1
    residual: Layout | None = None
    activation: str | None = None
    running_mean: Layout | None = None
    running_variance: Layout | None = None
    momentum: float = 0.1

    variants: ClassVar[Sequence[Planner]] = FORWARD

    @cached_property
    def channel_axis(self) -> int:
        if len(self.x.shape) < 2:
            raise ValueError(f"x has shape {self.x.shape}; batch norm needs at least 2 axes")
        return as_axis(self.axis, len(self.x.shape))

    @cached_property
    def channels(self) -> Reduction:
        return Reduction(self.x, [self.channel_axis])

    def declare(self, ports: Ports) -> None:
        x = ports.add_input("x", self.x, types=INPUT_TYPES)
        statistics = Layout(self.channels.segments, self.compute_type)
        check_activation(self.activation, ACTIVATIONS)
        running = {"running_mean": self.running_mean, "running_variance": self.running_variance}
        given = require_together(mean=self.mean, variance=self.variance)
        if require_together(**running) and given:
            raise ValueError(
                "running_mean and running_variance are given with mean and variance; global "
                "statistics leave nothing to update them with, so give one pair"
            )
        as_number("momentum", self.momentum, 0, 1)
        ports.add_inputs(statistics.shape, scale=self.scale, shift=self.shift)
        for name in ports.add_inputs(statistics.shape, **running):
            ports.mark_written(name)
        if self.residual is not None:
            ports.add_input("residual", self.residual, x.shape, INPUT_TYPES)

        # oneDNN's int8 inference: the scale and shift are taken to quantize the result.
        self.declare_norm(ports, statistics, quantized=given and x.element == S8)
        if self.training:
            self.save_statistics(ports, statistics)

    def save_statistics(self, ports: Ports, statistics: Layout) -> None:
        super().save_statistics(ports, statistics)
        parts = {"mean": statistics.nbytes, "inv_std": statistics.nbytes}
        if self.activation in SMOOTH:
            parts["bias"] = statistics.nbytes
        elif self.activation:
            parts["relu"] = math.prod(self._record_shape)
        ports.add_workspace(self.compute_type.itemsize, **parts)

    @property
    def _record_shape(self) -> tuple[int, int]:
        """The ReLU record has a byte for each pack."""
        matrix = self.channels.matrix
        return count(matrix.outer), count(matrix.inner) // matrix.pack

    def loop(self, target: Target) -> ReductionLoop:
        channels, axis, members = self.channels, self.channel_axis, self.channels.members
        arguments = {
            **self.views(channels.matrix, "x", "residual", "y"),
            **self.views(channels.list, "scale", "shift", axis=axis),
            **self.statistics_views(channels.list, axis),
            **self.epilogue.arguments(channels.matrix),
            "population": population(members, self.eps),
            "momentum": float(self.momentum),
            "unbias": members / max(members - 1, 1),
        }
        if members:  # an empty batch has nothing to say about them
            arguments |= self.views(channels.list, "running_mean", "running_variance", axis=axis)
        types = [layout.element for layout in (self.x, self.residual) if layout]
        return self.channel_loop(target, types, arguments)

    def channel_loop(
        self, target: Target, input_types: list[DType], arguments: dict[str, Any]
    ) -> ReductionLoop:
        """Adds the workspace, and scratch for the parameters and gradients that are None."""
        length, fills = self.channels.segments, []
        for name in ("scale", "shift", "dscale", "dshift"):
            if name in arguments and arguments[name] is None:
                place = temporary(name, length * F32.itemsize)
                arguments[name] = View.of_list(place, F32, length)
                fills += [Fill(place, _DEFAULTS[name], length)] if name in _DEFAULTS else []
        for part in self.ports.partition:
            place = self.ports.in_workspace(part)
            if part == "relu":
                lines, packs = self._record_shape
                maps = IndexMap((Digit(lines, packs),)), IndexMap((Digit(packs, 1),))
                arguments["record"] = View(place, U8, *maps)
            else:
                arguments[f"kept_{part}"] = View.of_list(place, self.compute_type, length)
        constants = self.constants | {"ACTIVATION": ACTIVATIONS.index(self.activation)}
        loop = self.channels.loop(target, self.compute_type, input_types, constants, arguments)
        return replace(loop, before=fills)


class BatchNormBackwardOp(NormBackwardOp):
    forward: BatchNormOp

    variants: ClassVar[Sequence[Variant | Planner]] = BACKWARD
    saved: ClassVar[tuple[str, ...]] = ("x", "scale", "residual", "workspace")

    def reads(self, name: str) -> bool:
        return name != "residual" or self.forward.activation in SMOOTH

    def loop(self, target: Target) -> ReductionLoop:
        forward, channels = self.forward, self.forward.channels
        arguments = {
            **self.views(channels.matrix, "dy", "x", "residual", "dx", "dresidual"),
            **self.views(channels.list, "scale", "dscale", "dshift", axis=forward.channel_axis),
            "inverse_count": 1 / max(channels.members, 1),
            "eps": float(forward.eps),
        }
        record = [U8] if "relu" in forward.ports.partition else []
        large = (self.ports.layouts.get(name) for name in ("x", "dy", "residual"))
        types = [*(layout.element for layout in large if layout), *record]
        return forward.channel_loop(target, types, arguments)
