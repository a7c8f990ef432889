"""Batch norm in stages, between which processes that share a batch exchange their sums.

Forward:  ShareOfMoments, gather, MergeShares, ForwardFromMoments.
Backward: ShareOfSums, add up, BackwardFromSums.

These serve amd_backend.torch and are not public. hip_kernels/batch_norm/share.h has their tables.
"""

from dataclasses import replace
from typing import Any

from amd_backend.core.axes import Axis
from amd_backend.core.dtypes import U8, DType, arithmetic_type
from amd_backend.core.executor import Executor
from amd_backend.core.formula import CARRIED
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Matrix, View
from amd_backend.core.options import as_number
from amd_backend.core.plan import Launch, Plan, Scratch
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike, Target
from amd_backend.primitives import tuning
from amd_backend.primitives.batch_norm import variants
from amd_backend.primitives.batch_norm.channels import Channels
from amd_backend.primitives.batch_norm.executors import BatchNormBackward, BatchNormForward
from amd_backend.primitives.geometry import ceil_div
from amd_backend.primitives.norm import population
from amd_backend.primitives.row_plans import RowProblem

SHARE_REALS = 5
SUMS_REALS = 6
_OWN_STATISTICS = {"CENTRED": True, "GLOBAL_STATISTICS": False}
# Moments and sums are sent with a scale whatever the type of x, since another process's may be wider.
_FROM_ANY_TYPE = {**_OWN_STATISTICS, "RESCALES": True}


def _table(port: str, layout: Layout) -> View:
    """A column for each channel, which is the last axis."""
    axes = [Axis(extent, logical) for logical, extent in enumerate(layout.shape)]
    return Matrix(layout.shape, axes[-2::-1], axes[-1:]).view(port, layout)


class ShareOfMoments(Executor):
    """The moments of this process's part of each channel on axis 1, as the result `share`."""

    _variants = variants.FORWARD_IN_STAGES

    def __init__(self, x: Layout, *, out: OutLayouts = None, device: DeviceLike = None) -> None:
        ports = Ports("share", out)
        channels = Channels(ports.add_input("x", x), 1)
        share = ports.add_result("share", Layout((SHARE_REALS, channels.count), channels.real))
        arguments = {
            "x": channels.matrix.view("x", x),
            "share": _table("share", share),
            "population": population(channels.members, eps=0),
            "epilogue": {"first": CARRIED},
            "momentum": 0.0,
            "unbias": 0.0,
        }
        constants = {**_FROM_ANY_TYPE, "RELU": False}
        super().__init__(
            channels.problem([x.element], constants, arguments, Scratch()), ports, device
        )


class ForwardFromMoments(BatchNormForward):
    """`execute` also takes `merged`, the moments of each channel in all the processes."""

    _variants = variants.FORWARD_IN_STAGES

    def _adapt(self, problem: RowProblem, ports: Ports) -> RowProblem:
        table = Layout((SHARE_REALS, self._channels.count), self._channels.real)
        merged = _table("merged", ports.add_input("merged", table))
        constants = {**problem.constants, **_FROM_ANY_TYPE}
        arguments = {**problem.arguments, "merged": merged}
        return replace(problem, constants=constants, arguments=arguments)


class ShareOfSums(Executor):
    """A backward pass's sums over this process's part of each channel, as the result `sums`."""

    _variants = variants.BACKWARD_IN_STAGES

    def __init__(
        self,
        dy: Layout,
        x: Layout,
        *,
        relu: bool,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports, channels = Ports("sums", out), Channels(x, 1)
        workspace, arguments = channels.workspace(relu)
        for name, layout in ports.add_inputs(x.shape, dy=dy, x=x):
            arguments[name] = channels.matrix.view(name, layout)
        ports.add_bytes("workspace", workspace.size, channels.real.itemsize, written=False)
        sums = ports.add_result("sums", Layout((SUMS_REALS, channels.count), channels.real))
        everything = {**arguments, "own_sums": _table("sums", sums), "inverse_count": 0.0}
        streamed = [x.element, dy.element, *[U8] * relu]
        problem = channels.problem(streamed, _OWN_STATISTICS, everything, Scratch())
        super().__init__(problem, ports, device, workspace)


class BackwardFromSums(BatchNormBackward):
    """`execute` also takes own_sums, their total all_sums, and each channel's count.

    The parameter gradients are this process's part of theirs.
    """

    _variants = variants.BACKWARD_IN_STAGES

    def __init__(self, forward: BatchNormForward, dy: Layout, **options: Any) -> None:
        self._channels = forward._channels
        super().__init__(forward, dy, **options)

    def _adapt(self, problem: RowProblem, ports: Ports) -> RowProblem:
        count, real = self._channels.count, self._channels.real
        sums = Layout((SUMS_REALS, count), real)
        tables = {"own_sums": sums, "all_sums": sums, "count": Layout((count,), real)}
        views = {name: _table(name, ports.add_input(name, table)) for name, table in tables.items()}
        constants = {**problem.constants, **_FROM_ANY_TYPE}
        return replace(problem, constants=constants, arguments={**problem.arguments, **views})


def thread_to_a_channel(problem: tuple[str, DType, dict[str, Any]], target: Target) -> Plan:
    kernel, real, arguments = problem
    launch = Launch(kernel, ceil_div(arguments["channels"], tuning.THREADS))
    file = f"batch_norm/{kernel}.hip"
    return Plan(file, tuning.THREADS, real, _FROM_ANY_TYPE, arguments, [launch])


class MergeShares(Executor):
    """From every process's share, stacked: the results `merged` and `count`."""

    _variants = (thread_to_a_channel,)

    def __init__(
        self, shares: Layout, *, out: OutLayouts = None, device: DeviceLike = None
    ) -> None:
        ports = Ports("merged", out)
        processes, _, channels = shares.shape
        ports.add_input("shares", shares, (processes, SHARE_REALS, channels))
        real = arithmetic_type(shares.element)
        arguments = {
            "shares": _table("shares", shares),
            "processes": processes,
            "channels": channels,
        }
        for name, shape in (("merged", (SHARE_REALS, channels)), ("count", (channels,))):
            arguments[name] = _table(name, ports.add_result(name, Layout(shape, real)))
        super().__init__(("merge_shares", real, arguments), ports, device)


class UpdateRunning(Executor):
    """Updates running statistics in place, from those of one batch or of several samples."""

    _variants = (thread_to_a_channel,)

    def __init__(
        self,
        mean: Layout,
        variance: Layout,
        running_mean: Layout,
        running_variance: Layout,
        *,
        count: Layout | float,
        momentum: Layout | float,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports, channels = Ports("running_mean", out), mean.shape[-1]
        arguments: dict[str, Any] = {"samples": mean.size // max(channels, 1), "channels": channels}
        for name, layout in ports.add_inputs(mean.shape, mean=mean, variance=variance):
            arguments[name] = _table(name, layout)
        running = {"running_mean": running_mean, "running_variance": running_variance}
        for name, layout in ports.add_inputs((channels,), **running):
            ports.mark_written(name)
            arguments[name] = _table(name, layout)
        for name, value, shape in (("count", count, (channels,)), ("momentum", momentum, ())):
            if isinstance(value, Layout):
                arguments[name] = _table(name, ports.add_input(name, value, shape))
            else:
                arguments[name] = Instance("Number", (), (as_number(name, value),))
        super().__init__(
            ("update_running", arithmetic_type(mean.element), arguments), ports, device
        )
