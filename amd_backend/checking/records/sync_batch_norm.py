"""The records of SyncBatchNorm's stages. One plan plays two processes, each with half the batch."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.records import batch_norm
from amd_backend.core.dtypes import F32
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Place, temporary
from amd_backend.core.plan import Fill, Plan, Step
from amd_backend.core.saved import Saved
from amd_backend.devices import Target
from amd_backend.loops.reductions.norm import NormGradients
from amd_backend.primitives.batch_norm import stages
from amd_backend.primitives.batch_norm.functions import BatchNormSaved
from amd_backend.primitives.batch_norm.ops import BatchNormBackwardOp, BatchNormOp
from amd_backend.primitives.batch_norm.variants import SENT_SUMS_VALUES
from amd_backend.primitives.weighted_sum import WeightedSumOp

_LARGE = ("x", "y", "dy", "dx")


def _halves(op: Op) -> Iterator[tuple[dict[str, Layout], dict[str, Place]]]:
    """Each process's layouts and places, by port."""
    samples = op.ports.layouts["x"].shape[0]
    for start, end in ((0, samples // 2), (samples // 2, samples)):
        layouts, places = dict(op.ports.layouts), {port: Place(port) for port in op.ports.layouts}
        for port in layouts.keys() & _LARGE:
            layouts[port], offset = layouts[port].narrowed(0, start, end - start)
            places[port] = Place(port, offset)
        yield layouts, places


def _steps(op: Op, target: Target, places: dict[str, Place], **more: Place) -> list[Step]:
    return op.steps(target, **{p: at for p, at in (places | more).items() if p in op.ports.layouts})


def in_two_halves(op: BatchNormOp, target: Target) -> Plan:
    both = Layout((2, stages.MOMENTS_VALUES, op.channels.segments), op.compute_type)
    counts, first, second = Layout(op.channels.segments, op.compute_type), [], []
    sent = {"all_moments": temporary("all", both.nbytes), "count": temporary("n", counts.nbytes)}
    for rank, (layouts, places) in enumerate(_halves(op)):
        own = sent["all_moments"]._replace(offset=rank * both.nbytes // 2)
        first += _steps(stages.LocalMomentsOp(layouts["x"]), target, places, local_moments=own)
        inputs = layouts["x"], op.scale, op.shift
        rest = stages.FromMomentsOp(*inputs, all_moments=both, out=layouts["y"])
        second += _steps(rest, target, places | sent)
    if op.running_mean and op.running_variance:
        running = op.running_mean, op.running_variance
        update = stages.UpdateRunningOp(counts, counts, *running, counts, op.momentum)
        second += _steps(update, target, places | sent)
    return Plan([*first, *second])


def gradient_in_two_halves(op: BatchNormBackwardOp, target: Target) -> Plan:
    channels, (scale, shift) = op.forward.channels, (op.forward.scale, op.forward.shift)
    table = Layout((SENT_SUMS_VALUES, channels.segments), op.compute_type)
    counts, sums = Layout(channels.segments, F32), [temporary(n, table.nbytes) for n in "01"]
    sent = {"all_sums": temporary("all", table.nbytes), "count": temporary("n", counts.nbytes)}
    first: list[Step] = [Fill(sent["count"], channels.members, channels.segments)]
    addends = {f"arrays[{rank}]": place for rank, place in enumerate(sums)}
    second = WeightedSumOp([table, table]).steps(target, y=sent["all_sums"], **addends)
    for own, (layouts, places) in zip(sums, _halves(op), strict=True):
        half, dy = BatchNormOp(layouts["x"], scale, shift), layouts["dy"]
        first += _steps(stages.LocalSumsOp(half, dy), target, places, local_sums=own)
        rest = stages.FromSumsOp(half, dy, count=counts, out=layouts["dx"])
        # The last process takes the total for its own, and so gives the whole parameter gradients.
        second += _steps(rest, target, places | sent, local_sums=sent["all_sums"])
    return Plan([*first, *second])


class _ForwardOp(BatchNormOp):
    variants = (in_two_halves,)
    loop = Op.loop


class _BackwardOp(BatchNormBackwardOp):
    variants = (gradient_in_two_halves,)
    loop = Op.loop


class _Forward(PublicExecutor, op=_ForwardOp): ...


class _Backward(PublicExecutor, op=_BackwardOp): ...


def sync_batch_norm_forward(
    x: Any,
    scale: Any = None,
    shift: Any = None,
    running_mean: Any = None,
    running_variance: Any = None,
    out: Out = None,
) -> tuple[Any, BatchNormSaved]:
    outcome = _forward.run((x, scale, shift, running_mean, running_variance), (), out)
    return BatchNormSaved.keep("sync_batch_norm_forward", outcome, out, (), x=x, scale=scale)


def sync_batch_norm_backward(dy: Any, saved: BatchNormSaved, out: Out = None) -> NormGradients:
    options = (Saved.forward_op(saved, "sync_batch_norm_forward"),)
    operands = dy, saved.x, saved.scale, saved.residual, saved.workspace
    return NormGradients(**_backward.run(operands, options, out)[0])


_forward = Function(sync_batch_norm_forward, _ForwardOp)
_backward = Function(sync_batch_norm_backward, _BackwardOp)


def _draw(dice: Dice, shape: Shape) -> list[str]:
    x = f"{dice.pick(FLOAT_NAMES)}:{'x'.join(map(str, shape))}:{dice.pick(('abx', 'axb'))}"
    return [f"x={x}", *dice.arrays(shape[1:2], 0.7, "scale", "shift")]


_COMMON: dict[str, Any] = {
    "draw_arguments": _draw,
    "tall_arguments": ("x=f16:{n}x5x24x24 scale=f32:5",),
    "sample_arguments": (
        "x=f32:5x6x8x8 scale=f32:6 shift=f32:6 running_mean=f32:6 running_variance=f32:6",
        "x=bf16:1x16x5x5:nhwc",
    ),
}
_FORWARD = replace(batch_norm.FORWARD, function=sync_batch_norm_forward, **_COMMON)
RECORDS = (
    _FORWARD,
    replace(batch_norm.BACKWARD, function=sync_batch_norm_backward, forward=_FORWARD, **_COMMON),
)
