"""The executors and functions of convolution and deconvolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.options import hashable
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Gradients, Saved
from amd_backend.loops.windows.axes import Extents, Padding
from amd_backend.primitives.convolution.ops import (
    ConvolutionBackwardOp,
    ConvolutionOp,
    DeconvolutionBackwardOp,
    DeconvolutionOp,
)


class ConvolutionForward(PublicExecutor, op=ConvolutionOp):
    """`convolution`, planned for these layouts. Its result is y."""


class ConvolutionBackward(PublicExecutor, op=ConvolutionBackwardOp):
    """The backward pass of a ConvolutionForward. `dy` has the layout of its y unless given.

    `execute` takes dy, x, weights, and the results: dx, dweights and dbias.
    """


class DeconvolutionForward(PublicExecutor, op=DeconvolutionOp):
    """`deconvolution`, planned for these layouts. Its result is y."""


class DeconvolutionBackward(PublicExecutor, op=DeconvolutionBackwardOp):
    """The backward pass of a DeconvolutionForward. `dy` has the layout of its y unless given.

    `execute` takes dy, x, weights, and the results: dx, dweights and dbias.
    """


@dataclass(slots=True, eq=False)
class ConvolutionSaved(Saved):
    x: Array = None
    weights: Array = None


@dataclass(slots=True, eq=False)
class ConvolutionGradients(Gradients):
    dx: Array | None = None
    dweights: Array | None = None
    dbias: Array | None = None


def convolution(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: Extents = 1,
    padding: Padding | str = 0,
    dilation: Extents = 1,
    groups: int = 1,
    axis: int = 1,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    weights_scale: Array | float | None = None,
    weights_zero_point: Array | float | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(x correlated with weights + bias) / dst_scale + dst_zero_point).

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. The weights have PyTorch's
    shape, (filters, channels / groups, *taps). `stride`, `padding` and `dilation` are as in `pool`,
    and padding="same" gives ceil(x's extent / stride) results. y has x's memory order.

    Types, scales and zero points are as in `matmul`. Padding stands for the value 0.
    """
    operands = x, weights, bias, src_scale, src_zero_point, weights_scale, weights_zero_point
    options = *map(hashable, (stride, padding, dilation)), groups, axis, dtype
    return _convolution.run((*operands, dst_scale, dst_zero_point), options, out, post_ops)[0]["y"]


def convolution_forward(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: Extents = 1,
    padding: Padding | str = 0,
    dilation: Extents = 1,
    groups: int = 1,
    axis: int = 1,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    weights_scale: Array | float | None = None,
    weights_zero_point: Array | float | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> tuple[Array, ConvolutionSaved]:
    """`convolution`, and what `convolution_backward` needs."""
    operands = x, weights, bias, src_scale, src_zero_point, weights_scale, weights_zero_point
    options = *map(hashable, (stride, padding, dilation)), groups, axis, dtype
    outcome = _convolution_forward.run(
        (*operands, dst_scale, dst_zero_point), options, out, post_ops
    )
    return ConvolutionSaved.keep("convolution_forward", outcome, out, _SAVED, x=x, weights=weights)


def convolution_backward(
    dy: Array, saved: ConvolutionSaved, *, data: bool = True, params: bool = True, out: Out = None
) -> ConvolutionGradients:
    """The gradients of `convolution_forward`: dx if `data`, and the others if `params`."""
    options = Saved.forward_op(saved, "convolution_forward"), data, params
    results, _ = _convolution_backward.run((dy, saved.x, saved.weights), options, out)
    return ConvolutionGradients(**results)


def deconvolution(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: Extents = 1,
    padding: Padding | str = 0,
    output_padding: Extents = 0,
    dilation: Extents = 1,
    groups: int = 1,
    axis: int = 1,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    weights_scale: Array | float | None = None,
    weights_zero_point: Array | float | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """The transpose of `convolution`, which spreads each of x's pixels over a window of y.

    The weights have PyTorch's shape, (channels, filters / groups, *taps). `padding` crops y, and
    `output_padding` adds to its end. padding="same" gives x's extent times the stride.
    """
    operands = x, weights, bias, src_scale, src_zero_point, weights_scale, weights_zero_point
    options = *map(hashable, (stride, padding, output_padding, dilation)), groups, axis, dtype
    return _deconvolution.run((*operands, dst_scale, dst_zero_point), options, out, post_ops)[0][
        "y"
    ]


def deconvolution_forward(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: Extents = 1,
    padding: Padding | str = 0,
    output_padding: Extents = 0,
    dilation: Extents = 1,
    groups: int = 1,
    axis: int = 1,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    weights_scale: Array | float | None = None,
    weights_zero_point: Array | float | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> tuple[Array, ConvolutionSaved]:
    """`deconvolution`, and what `deconvolution_backward` needs."""
    operands = x, weights, bias, src_scale, src_zero_point, weights_scale, weights_zero_point
    options = *map(hashable, (stride, padding, output_padding, dilation)), groups, axis, dtype
    outcome = _deconvolution_forward.run(
        (*operands, dst_scale, dst_zero_point), options, out, post_ops
    )
    return ConvolutionSaved.keep(
        "deconvolution_forward", outcome, out, _SAVED, x=x, weights=weights
    )


def deconvolution_backward(
    dy: Array, saved: ConvolutionSaved, *, data: bool = True, params: bool = True, out: Out = None
) -> ConvolutionGradients:
    """The gradients of `deconvolution_forward`: dx if `data`, and the others if `params`."""
    options = Saved.forward_op(saved, "deconvolution_forward"), data, params
    results, _ = _deconvolution_backward.run((dy, saved.x, saved.weights), options, out)
    return ConvolutionGradients(**results)


_SAVED = ConvolutionBackwardOp.saved
_convolution = Function(convolution, ConvolutionOp, training=False)
_convolution_forward = Function(convolution_forward, ConvolutionOp)
_convolution_backward = Function(convolution_backward, ConvolutionBackwardOp)
_deconvolution = Function(deconvolution, DeconvolutionOp, training=False)
_deconvolution_forward = Function(deconvolution_forward, DeconvolutionOp)
_deconvolution_backward = Function(deconvolution_backward, DeconvolutionBackwardOp)
