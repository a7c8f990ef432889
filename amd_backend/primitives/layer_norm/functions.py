"""The functions of layer and RMS norm."""

from collections.abc import Sequence
from functools import partial

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.layer_norm.executors import LayerNormBackward, LayerNormForward
from amd_backend.primitives.norm import named_scales
from amd_backend.primitives.training import Gradients, Saved, check_saved, save


def _forward(rms: bool, training: bool) -> Operation:
    build = partial(LayerNormForward, rms=rms, training=training)
    inputs = ("x", "scale", "shift", *["mean"] * (not rms), "variance", *["residual"] * training)
    return Operation(build, "y", inputs, ("axis", "eps", "dtype"))


_layer, _layer_training = _forward(rms=False, training=False), _forward(rms=False, training=True)
_rms, _rms_training = _forward(rms=True, training=False), _forward(rms=True, training=True)
_KEPT = ("x", "scale", "mean", "variance")
_backward = Operation(
    LayerNormBackward, "dx", ("dy", "add_to_dx", *_KEPT), ("forward", "params"), _KEPT
)


def layer_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | str | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """scale * (x - mean) / sqrt(variance + eps) + shift, over the axes from `axis` on.

    `scale` and `shift` have shape x.shape[axis:]. `mean` and `variance`, of shape x.shape[:axis],
    are computed from x unless they are given. The result is then stored as
    convert(post_ops(src_scale * result) / dst_scale), in `dtype`.
    """
    inputs = x, scale, shift, mean, variance
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    return _layer.run(inputs, (axis, eps, dtype), out, post_ops, scales)[0]["y"]


def layer_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | str | None = None,
    post_ops: Sequence[PostOp] = (),
    residual: Array | None = None,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`layer_norm`, and what `layer_norm_backward` needs.

    `residual` is added to x before normalizing, and `saved.x` is the sum. With an 8-bit `dtype`,
    `dst_scale="dynamic"` gives each row a scale of its own, returned as `saved.dst_scale`.
    """
    inputs = x, scale, shift, mean, variance, residual
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    outcome = _layer_training.run(inputs, (axis, eps, dtype), out, post_ops, scales)
    return save("layer_norm_forward", x, scale, out, outcome, _KEPT)


def layer_norm_backward(
    dy: Array, saved: Saved, *, add_to_dx: Array | None = None, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `layer_norm_forward`. `params=False` skips dscale and dshift.

    `add_to_dx` is the gradient that reaches `saved.x` from elsewhere.
    """
    return _gradients("layer_norm_forward", dy, saved, add_to_dx, params, out)


def rms_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    variance: Array | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | str | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """scale * x / sqrt(variance + eps) + shift, over the axes from `axis` on.

    `variance` is the mean of x**2 unless it is given. Shapes are as in `layer_norm`.
    """
    inputs = x, scale, shift, variance
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    return _rms.run(inputs, (axis, eps, dtype), out, post_ops, scales)[0]["y"]


def rms_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    variance: Array | None = None,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | str | None = None,
    post_ops: Sequence[PostOp] = (),
    residual: Array | None = None,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`rms_norm`, and what `rms_norm_backward` needs. See `layer_norm_forward`."""
    inputs = x, scale, shift, variance, residual
    scales = None if src_scale is dst_scale is None else named_scales(src_scale, dst_scale)
    outcome = _rms_training.run(inputs, (axis, eps, dtype), out, post_ops, scales)
    return save("rms_norm_forward", x, scale, out, outcome, _KEPT)


def rms_norm_backward(
    dy: Array, saved: Saved, *, add_to_dx: Array | None = None, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `rms_norm_forward`. See `layer_norm_backward`."""
    return _gradients("rms_norm_forward", dy, saved, add_to_dx, params, out)


def _gradients(
    function: str, dy: Array, saved: Saved, add_to_dx: Array | None, params: bool, out: Out
) -> Gradients:
    check_saved(saved, function)
    inputs = dy, add_to_dx, saved.x, saved.scale, saved.mean, saved.variance
    return Gradients.of(_backward.run(inputs, (saved._forward, params), out))
