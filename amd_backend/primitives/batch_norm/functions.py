"""The functions of batch norm."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.batch_norm.executors import BatchNormBackward, BatchNormForward
from amd_backend.primitives.training import Gradients, Saved, check_saved, save

_forward = Operation(
    BatchNormForward,
    "y",
    inputs=(
        "x",
        "scale",
        "shift",
        "mean",
        "variance",
        "residual",
        "running_mean",
        "running_variance",
    ),
    options=("axis", "eps", "activation", "dtype", "momentum", "training"),
)
_KEPT = ("x", "scale", "workspace")
_backward = Operation(BatchNormBackward, "dx", ("dy", *_KEPT), ("forward", "params"), _KEPT)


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
    channel. The last two are computed from x unless they are given. `activation` is None or "relu".
    The result is stored in `dtype`.
    """
    inputs = x, scale, shift, mean, variance, residual, None, None
    return _forward.run(inputs, (axis, eps, activation, dtype, 0.0, False), out, post_ops)[0]["y"]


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
) -> tuple[Array, Saved]:
    """`batch_norm`, and what `batch_norm_backward` needs.

    The running statistics move in place, by `momentum`, towards the batch's mean and its unbiased
    variance.
    """
    inputs = x, scale, shift, mean, variance, residual, running_mean, running_variance
    outcome = _forward.run(inputs, (axis, eps, activation, dtype, momentum, True), out, post_ops)
    return save("batch_norm_forward", x, scale, out, outcome, _KEPT)


def batch_norm_backward(
    dy: Array, saved: Saved, *, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `batch_norm_forward`. `params=False` skips dscale and dshift."""
    check_saved(saved, "batch_norm_forward")
    inputs = dy, saved.x, saved.scale, saved.workspace
    return Gradients.of(_backward.run(inputs, (saved._forward, params), out))
