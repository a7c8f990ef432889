"""The functions of group norm."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.group_norm.executors import GroupNormBackward, GroupNormForward
from amd_backend.primitives.norm import named_scales
from amd_backend.primitives.training import Gradients, Saved, check_saved, save

_INPUTS = ("x", "scale", "shift", "mean", "variance")
_forward = Operation(
    GroupNormForward, "y", _INPUTS, ("groups", "axis", "eps", "activation", "dtype", "training")
)
_KEPT = (*_INPUTS, "workspace")
_backward = Operation(GroupNormBackward, "dx", ("dy", *_KEPT), ("forward", "params"), _KEPT)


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
    inputs, options = (x, scale, shift, mean, variance), (groups, axis, eps, activation, dtype)
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    return _forward.run(inputs, (*options, False), out, post_ops, scales)[0]["y"]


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
) -> tuple[Array, Saved]:
    """`group_norm`, and what `group_norm_backward` needs."""
    inputs, options = (x, scale, shift, mean, variance), (groups, axis, eps, activation, dtype)
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    outcome = _forward.run(inputs, (*options, True), out, post_ops, scales)
    read = _KEPT if activation else ("x", "scale", "mean", "variance", "workspace")
    return save("group_norm_forward", x, scale, out, outcome, read, shift)


def group_norm_backward(
    dy: Array, saved: Saved, *, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `group_norm_forward`. `params=False` skips dscale and dshift."""
    check_saved(saved, "group_norm_forward")
    inputs = dy, saved.x, saved.scale, saved.shift, saved.mean, saved.variance, saved.workspace
    return Gradients.of(_backward.run(inputs, (saved._forward, params), out))
