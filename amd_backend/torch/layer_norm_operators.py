"""The operators of layer and RMS norm. Their results are row-major, as PyTorch's are."""

from typing import Any

import torch
from torch import Tensor

from amd_backend.core.function import Function
from amd_backend.core.layout import Layout
from amd_backend.primitives.layer_norm.ops import LayerNormBackwardOp, LayerNormOp
from amd_backend.torch.operators import (
    Operator,
    differentiate_norm,
    fake_gradients,
    or_empty,
    row_major,
    statistics_type,
)

Three = tuple[Tensor, Tensor, Tensor]

_forward = Function(("x", "scale", "shift", "axis", "eps", "rms", "dtype"), LayerNormOp)


@Operator
def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    rms: bool,
    dtype: torch.dtype,
) -> Three:
    """y, the mean and the variance."""
    inputs = row_major(x), row_major(weight), row_major(bias)
    results, _ = _forward.run(inputs, (axis, eps, rms, dtype))
    return results["y"], or_empty(results.get("mean"), results["variance"]), results["variance"]


def _fake_layer_norm(
    x: Tensor, weight: Any, bias: Any, axis: int, eps: float, rms: bool, dtype: torch.dtype
) -> Three:
    variance = x.new_empty(x.shape[:axis], dtype=statistics_type(x))
    return (
        x.new_empty(x.shape, dtype=dtype),
        variance.new_empty(0 if rms else variance.shape),
        variance,
    )


def _backward_op(
    dy: Layout, x: Layout, options: tuple[Any, ...], out: Any, scale: Layout | None = None
) -> LayerNormBackwardOp:
    """Autograd keeps tensors and not Ops, so the forward one is made again."""
    bias_type, axis, eps, rms, params = options
    shift = bias_type and Layout(x.shape[axis:], bias_type)
    forward = LayerNormOp(x, scale, shift, axis=axis, eps=eps, rms=rms)
    return LayerNormBackwardOp(forward, dy, params=params, out=out)


_backward = Function(("dy", "x", "scale", "mean", "variance", "options"), _backward_op)


@Operator
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias_type: torch.dtype | None,
    mean: Tensor,
    variance: Tensor,
    axis: int,
    eps: float,
    rms: bool,
    params: bool,
) -> Three:
    """The gradients of x, the weight and the bias."""
    inputs = tuple(map(row_major, (dy, x, weight, None if rms else mean, variance)))
    results, _ = _backward.run(inputs, ((bias_type, axis, eps, rms, params),))
    return results["dx"], or_empty(results.get("dscale"), x), or_empty(results.get("dshift"), x)


def _fake_backward(dy: Tensor, x: Tensor, weight: Any, bias_type: Any, *rest: Any) -> Three:
    *_, axis, _, _, params = rest
    dweight, dbias = fake_gradients(x, x.shape[axis:], weight, bias_type, params)
    return x.new_empty(x.shape), dweight, dbias


layer_norm.register_fake(_fake_layer_norm)
layer_norm_backward.register_fake(_fake_backward)
differentiate_norm(layer_norm, layer_norm_backward)
