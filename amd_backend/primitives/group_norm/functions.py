"""The executors and functions of group norm."""

from collections.abc import Sequence
from dataclasses import dataclass

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Saved
from amd_backend.loops.reductions.norm import NormGradients
from amd_backend.primitives.group_norm.ops import GroupNormBackwardOp, GroupNormOp


class GroupNormForward(PublicExecutor, op=GroupNormOp):
    """Group norm, planned for these layouts.

    When `training`, it writes the workspace and has the results `mean` and `variance`, which may be
    left out. Under global statistics those names are inputs, and the results are `saved_mean` and
    `saved_variance`.
    """


class GroupNormBackward(PublicExecutor, op=GroupNormBackwardOp):
    """The backward pass of a GroupNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy; the forward's x, scale, shift, mean, variance and workspace; and dx, dscale
    and dshift.
    """


@dataclass(slots=True, eq=False)
class GroupNormSaved(Saved):
    x: Array = None
    scale: Array | None = None
    shift: Array | None = None
    """Backward works out the activation's input from it."""
    mean: Array = None
    variance: Array = None
    """Biased, and without eps."""
    workspace: Array = None
    """Bytes, as the executor's `partition` describes them."""


def group_norm(
    x: Array,
    groups: int,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    activation: str | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """activation(scale * (x - mean) / sqrt(variance + eps) + shift), over groups of channels.

    Axis 0 is the batch and `axis` is the channel axis. `scale` and `shift` have one value for each
    channel. `mean` and `variance`, of shape (batch, groups), are computed from x unless they are
    given. `activation` is None, "silu" or "relu". The result is then stored as
    convert(post_ops(src_scale * result) / dst_scale), in `dtype`.
    """
    operands = x, scale, shift, mean, variance, src_scale, dst_scale
    return _inference.run(operands, (groups, axis, eps, activation, dtype), out, post_ops)[0]["y"]


def group_norm_forward(
    x: Array,
    groups: int,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    activation: str | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> tuple[Array, GroupNormSaved]:
    """`group_norm`, and what `group_norm_backward` needs."""
    operands = x, scale, shift, mean, variance, src_scale, dst_scale
    outcome = _forward.run(operands, (groups, axis, eps, activation, dtype), out, post_ops)
    read = [name for name in GroupNormBackwardOp.saved if activation or name != "shift"]
    inputs = {"x": x, "scale": scale, "shift": shift}
    return GroupNormSaved.keep("group_norm_forward", outcome, out, read, **inputs)


def group_norm_backward(
    dy: Array, saved: GroupNormSaved, *, params: bool = True, out: Out = None
) -> NormGradients:
    """The gradients of `group_norm_forward`. `params=False` skips dscale and dshift."""
    options = Saved.forward_op(saved, "group_norm_forward"), params
    operands = dy, saved.x, saved.scale, saved.shift, saved.mean, saved.variance, saved.workspace
    return NormGradients(**_backward.run(operands, options, out)[0])


_inference = Function(group_norm, GroupNormOp, training=False)
_forward = Function(group_norm_forward, GroupNormOp)
_backward = Function(group_norm_backward, GroupNormBackwardOp)
