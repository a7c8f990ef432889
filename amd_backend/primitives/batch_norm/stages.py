"""Batch norm in stages, between which processes that each have part of a batch exchange sums.

Forward:  LocalMomentsOp, gather, FromMomentsOp, and UpdateRunningOp.
Backward: LocalSumsOp, add up, FromSumsOp.

These serve amd_backend.torch and are not public. batch_norm/exchange.h has their tables.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any

from amd_backend.core.axes import Axis, ceil_div
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Instance, Matrix, Place, View, temporary
from amd_backend.core.options import as_number
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.core.ports import Ports
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.norm import population
from amd_backend.loops.reductions.reduction import Reduction
from amd_backend.loops.reductions.tuning import ReductionTuning
from amd_backend.primitives.batch_norm import variants as planners
from amd_backend.primitives.batch_norm.ops import BatchNormBackwardOp, BatchNormOp

MOMENTS_VALUES = 5
# What is sent has a scale whatever the type of x, since another process's may be wider.
_SENT = {"CENTRED": True, "GLOBAL_STATISTICS": False, "RESCALES": True}


def _tables(op: Op, *ports: str) -> dict[str, View]:
    return {port: _table(Place(port), op.ports.layouts[port]) for port in ports}


def _table(place: Place, layout: Layout) -> View:
    """A column for each channel, which is the last axis."""
    axes = [Axis(extent, logical) for logical, extent in enumerate(layout.shape)]
    matrix = Matrix(layout.shape, axes[-2::-1], axes[-1:])
    return replace(matrix.view(place.array, layout), place=place)


def _extended(loop: ReductionLoop, arguments: Mapping[str, Any]) -> ReductionLoop:
    constants = {**loop.constants, **_SENT}
    return replace(loop, constants=constants, arguments={**loop.arguments, **arguments})


def _thread_to_a_channel(kernel: str, op: Op, target: Target, arguments: dict[str, Any]) -> Kernels:
    threads, file = ReductionTuning.of(target).threads, f"batch_norm/{kernel}.hip"
    launch = Launch(kernel, ceil_div(arguments["channels"], threads))
    constants = {**_SENT, "MOMENTS_VALUES": MOMENTS_VALUES}
    return Kernels(file, threads, op.compute_type, constants, arguments, [launch])


class LocalMomentsOp(Op):
    """The moments of this process's part of each channel on axis 1."""

    x: Layout

    variants = planners.FORWARD_IN_STAGES
    main_result = "local_moments"

    def declare(self, ports: Ports) -> None:
        shape = MOMENTS_VALUES, ports.add_input("x", self.x).shape[1]
        ports.add_result("local_moments", Layout(shape, self.compute_type))

    def loop(self, target: Target) -> ReductionLoop:
        channels, types = Reduction(self.x, [1]), [self.x.element]
        arguments = self.views(channels.matrix, "x", "y") | self.epilogue.arguments(channels.matrix)
        arguments |= _tables(self, "local_moments") | {"momentum": 0.0, "unbias": 0.0}
        arguments["population"] = population(channels.members, eps=0)
        constants = {**_SENT, "ACTIVATION": 0}
        return channels.loop(target, self.compute_type, types, constants, arguments)


class FromMomentsOp(BatchNormOp):
    """Takes every process's moments, stacked, and has each channel's `count` as a result too."""

    _: KW_ONLY
    all_moments: Layout

    variants = planners.FORWARD_IN_STAGES

    def declare(self, ports: Ports) -> None:
        super().declare(ports)
        shape = self.all_moments.shape[0], MOMENTS_VALUES, self.channels.segments
        ports.add_input("all_moments", self.all_moments, shape)
        ports.add_result("count", Layout(shape[-1], self.compute_type))

    def loop(self, target: Target) -> ReductionLoop:
        processes, *shape = self.all_moments.shape
        table = Layout(shape, self.compute_type)
        merged = {"merged": _table(temporary("merged", table.nbytes), table)}
        arguments = {"processes": processes, "channels": shape[-1], **merged}
        arguments |= _tables(self, "all_moments", "count")
        merge = _thread_to_a_channel("merge_moments", self, target, arguments)
        loop = _extended(super().loop(target), merged)
        return replace(loop, before=[merge, *loop.before])


class LocalSumsOp(BatchNormBackwardOp):
    """A backward pass's sums over this process's part of each channel."""

    variants = planners.BACKWARD_IN_STAGES
    main_result = "local_sums"
    saved = ("x", "workspace")

    def declare(self, ports: Ports) -> None:
        shape = planners.SENT_SUMS_VALUES, self.forward.channels.segments
        ports.add_result("local_sums", Layout(shape, self.compute_type))

    def loop(self, target: Target) -> ReductionLoop:
        loop = _extended(super().loop(target), _tables(self, "local_sums"))
        return replace(loop, before=())  # it reads no scale


class FromSumsOp(BatchNormBackwardOp):
    """Takes local_sums, their total all_sums, and each channel's count.

    The parameter gradients are this process's part of the whole.
    """

    _: KW_ONLY
    count: Layout

    variants = planners.BACKWARD_IN_STAGES

    def declare(self, ports: Ports) -> None:
        super().declare(ports)
        shape = planners.SENT_SUMS_VALUES, self.forward.channels.segments
        sums = Layout(shape, self.compute_type)
        ports.add_inputs(sums.shape, local_sums=sums, all_sums=sums)
        ports.add_input("count", self.count, sums.shape[1:])

    def loop(self, target: Target) -> ReductionLoop:
        tables = _tables(self, "local_sums", "all_sums", "count")
        return _extended(super().loop(target), tables)


def thread_to_a_channel(op: "UpdateRunningOp", target: Target) -> Plan:
    channels = op.mean.shape[-1]
    arguments: dict[str, Any] = {"samples": op.mean.size // max(channels, 1), "channels": channels}
    for name in {"count", "momentum"} - op.ports.layouts.keys():
        arguments[name] = Instance("Number", (), (as_number(name, getattr(op, name)),))
    arguments |= _tables(op, *op.ports.layouts)
    return Plan([_thread_to_a_channel("update_running", op, target, arguments)])


class UpdateRunningOp(Op):
    """Updates running statistics in place, from those of one batch or of several samples."""

    mean: Layout
    variance: Layout
    running_mean: Layout
    running_variance: Layout
    count: Layout | float
    momentum: Layout | float

    variants = (thread_to_a_channel,)

    def declare(self, ports: Ports) -> None:
        ports.add_inputs(self.mean.shape, mean=self.mean, variance=self.variance)
        running = {"running_mean": self.running_mean, "running_variance": self.running_variance}
        for name in ports.add_inputs(shape := self.mean.shape[-1:], **running):
            ports.mark_written(name)
        for name, value, wanted in (("count", self.count, shape), ("momentum", self.momentum, ())):
            if isinstance(value, Layout):
                ports.add_input(name, value, wanted)
