"""The executors and functions of layer and RMS norm."""

from collections.abc import Sequence
from dataclasses import dataclass

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Saved
from amd_backend.loops.reductions.norm import ResidualNormGradients
from amd_backend.primitives.layer_norm.ops import LayerNormBackwardOp, LayerNormOp


class LayerNormForward(PublicExecutor, op=LayerNormOp):
    """Layer norm, or RMS norm if `rms`, planned for these layouts.

    When `training`, it has the results `mean` and `variance`, which may be left out. Under global
    statistics those names are inputs, and the results are `saved_mean` and `saved_variance`. With a
    residual the sum is the result `saved_x`, and a dynamic `dst_scale` is a result too.
    """


class LayerNormBackward(PublicExecutor, op=LayerNormBackwardOp):
    """The backward pass of a LayerNormForward. `dy` has the layout of its y unless given.

    `execute` takes dy and add_to_dx; the forward's scale, mean, variance and x (with a residual,
    the sum); and dx, dscale, dshift and dresidual, the last of which may be left out.
    """


@dataclass(slots=True, eq=False)
class LayerNormSaved(Saved):
    x: Array = None
    """The array that was normalized. After a residual, the sum."""
    scale: Array | None = None
    mean: Array | None = None
    """None for RMS norm."""
    variance: Array = None
    """Biased, and without eps. For RMS norm, the mean of the squares."""
    dst_scale: Array | None = None
    """Each row's scale, if it was dynamic."""


_READ = LayerNormBackwardOp.saved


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
    operands = x, scale, shift, mean, variance, src_scale, dst_scale
    return _layer.run(operands, (axis, eps, dtype), out, post_ops)[0]["y"]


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
) -> tuple[Array, LayerNormSaved]:
    """`layer_norm`, and what `layer_norm_backward` needs.

    `residual` is added to x before normalizing, and `saved.x` is the sum. With an 8-bit `dtype`,
    `dst_scale="dynamic"` gives each row a scale of its own, returned as `saved.dst_scale`.
    """
    operands = x, scale, shift, mean, variance, src_scale, dst_scale, residual
    outcome = _layer_forward.run(operands, (axis, eps, dtype), out, post_ops)
    return LayerNormSaved.keep("layer_norm_forward", outcome, out, _READ, x=x, scale=scale)


def layer_norm_backward(
    dy: Array,
    saved: LayerNormSaved,
    *,
    add_to_dx: Array | None = None,
    params: bool = True,
    out: Out = None,
) -> ResidualNormGradients:
    """The gradients of `layer_norm_forward`. `params=False` skips dscale and dshift.

    `add_to_dx` is the gradient that reaches `saved.x` from elsewhere.
    """
    options = Saved.forward_op(saved, "layer_norm_forward"), params
    operands = dy, saved.x, saved.scale, saved.mean, saved.variance, add_to_dx
    return ResidualNormGradients(**_layer_backward.run(operands, options, out)[0])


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
    operands = x, scale, shift, variance, src_scale, dst_scale
    return _rms.run(operands, (axis, eps, dtype), out, post_ops)[0]["y"]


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
) -> tuple[Array, LayerNormSaved]:
    """`rms_norm`, and what `rms_norm_backward` needs. See `layer_norm_forward`."""
    operands = x, scale, shift, variance, src_scale, dst_scale, residual
    outcome = _rms_forward.run(operands, (axis, eps, dtype), out, post_ops)
    return LayerNormSaved.keep("rms_norm_forward", outcome, out, _READ, x=x, scale=scale)


def rms_norm_backward(
    dy: Array,
    saved: LayerNormSaved,
    *,
    add_to_dx: Array | None = None,
    params: bool = True,
    out: Out = None,
) -> ResidualNormGradients:
    """The gradients of `rms_norm_forward`. See `layer_norm_backward`."""
    options = Saved.forward_op(saved, "rms_norm_forward"), params
    operands = dy, saved.x, saved.scale, saved.mean, saved.variance, add_to_dx
    return ResidualNormGradients(**_rms_backward.run(operands, options, out)[0])


_layer = Function(layer_norm, LayerNormOp, training=False)
_layer_forward = Function(layer_norm_forward, LayerNormOp)
_layer_backward = Function(layer_norm_backward, LayerNormBackwardOp)
_rms = Function(rms_norm, LayerNormOp, rms=True, training=False)
_rms_forward = Function(rms_norm_forward, LayerNormOp, rms=True)
_rms_backward = Function(rms_norm_backward, LayerNormBackwardOp)
