"""The executors and functions of batch norm."""

from collections.abc import Sequence
from dataclasses import dataclass

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Saved
from amd_backend.loops.reductions.norm import ResidualNormGradients
from amd_backend.primitives.batch_norm.ops import SMOOTH, BatchNormBackwardOp, BatchNormOp


class BatchNormForward(PublicExecutor, op=BatchNormOp):
    """Batch norm, planned for these layouts.

    When `training`, it writes the workspace and has the results `mean` and `variance`, which may be
    left out. Under global statistics those names are inputs, and the results are `saved_mean` and
    `saved_variance`.
    """


class BatchNormBackward(PublicExecutor, op=BatchNormBackwardOp):
    """The backward pass of a BatchNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x, scale and workspace, and dx, dscale, dshift and
    dresidual, the last of which may be left out. After "silu" or "hardswish" it takes any residual.
    """


@dataclass(slots=True, eq=False)
class BatchNormSaved(Saved):
    x: Array = None
    scale: Array | None = None
    mean: Array = None
    variance: Array = None
    """Biased, and without eps."""
    workspace: Array = None
    """Bytes, as the executor's `partition` describes them."""
    residual: Array | None = None
    """Kept only for "silu" and "hardswish"."""


def batch_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    residual: Array | None = None,
    activation: str | None = None,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops(activation(scale * (x - mean) / sqrt(variance + eps) + shift + residual)).

    `axis` is the channel axis, and `scale`, `shift`, `mean` and `variance` have one value for each
    channel. The last two are computed from x unless they are given. `activation` is None, "relu",
    "relu6", "silu" or "hardswish". The result is stored in `dtype`.
    """
    operands = x, scale, shift, mean, variance, residual
    return _inference.run(operands, (axis, eps, activation, dtype), out, post_ops)[0]["y"]


def batch_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    residual: Array | None = None,
    activation: str | None = None,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    running_mean: Array | None = None,
    running_variance: Array | None = None,
    momentum: float = 0.1,
    out: Out = None,
) -> tuple[Array, BatchNormSaved]:
    """`batch_norm`, and what `batch_norm_backward` needs.

    The running statistics move in place, by `momentum`, towards the batch's mean and its unbiased
    variance.
    """
    operands = x, scale, shift, mean, variance, residual, running_mean, running_variance
    outcome = _forward.run(operands, (axis, eps, activation, dtype, momentum), out, post_ops)
    kept = {"x": x, "scale": scale, "residual": residual if activation in SMOOTH else None}
    return BatchNormSaved.keep(
        "batch_norm_forward", outcome, out, BatchNormBackwardOp.saved, **kept
    )


def batch_norm_backward(
    dy: Array, saved: BatchNormSaved, *, params: bool = True, out: Out = None
) -> ResidualNormGradients:
    """The gradients of `batch_norm_forward`. `params=False` skips dscale and dshift."""
    options = Saved.forward_op(saved, "batch_norm_forward"), params
    operands = dy, saved.x, saved.scale, saved.residual, saved.workspace
    return ResidualNormGradients(**_backward.run(operands, options, out)[0])


_inference = Function(batch_norm, BatchNormOp, momentum=0.0, training=False)
_forward = Function(batch_norm_forward, BatchNormOp)
_backward = Function(batch_norm_backward, BatchNormBackwardOp)
