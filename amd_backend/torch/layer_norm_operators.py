"""The operators of layer and RMS norm. Their results are row-major, as PyTorch's are."""

from typing import Any

import torch
from torch import Tensor

from amd_backend.core.calls import Operation
from amd_backend.core.layout import Layout
from amd_backend.primitives.layer_norm.executors import LayerNormBackward, LayerNormForward
from amd_backend.primitives.layer_norm.functions import layer_norm_forward, rms_norm_forward
from amd_backend.torch.operators import (
    Operator,
    differentiate_norm,
    fake_gradient,
    or_empty,
    real_type,
    row_major,
)

Three = tuple[Tensor, Tensor, Tensor]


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
    forward = rms_norm_forward if rms else layer_norm_forward
    y, saved = forward(*map(row_major, (x, weight, bias)), axis=axis, eps=eps, dtype=dtype)
    return y, or_empty(saved.mean, saved.variance), saved.variance


def _fake_layer_norm(
    x: Tensor, weight: Any, bias: Any, axis: int, eps: float, rms: bool, dtype: torch.dtype
) -> Three:
    variance = x.new_empty(x.shape[:axis], dtype=real_type(x))
    return (
        x.new_empty(x.shape, dtype=dtype),
        variance.new_empty(0 if rms else variance.shape),
        variance,
    )


def _plan_backward(
    dy: Layout, x: Layout, bias_type: Any, params: bool, out: Any, device: Any, **rest: Any
) -> LayerNormBackward:
    """Autograd keeps tensors and not executors, so the forward one is made again."""
    shift = bias_type and Layout(x.shape[rest["axis"] :], bias_type)
    forward = LayerNormForward(x, shift=shift, device=device, **rest)
    return LayerNormBackward(forward, dy, params=params, out=out)


_backward = Operation(
    _plan_backward,
    "dx",
    inputs=("dy", "x", "scale", "mean", "variance"),
    options=("bias_type", "axis", "eps", "rms", "params"),
    kept=("mean", "variance"),
)


@Operator
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    axis: int,
    eps: float,
    rms: bool,
    params: bool,
) -> Three:
    """The gradients of x, the weight and the bias."""
    inputs = tuple(map(row_major, (dy, x, weight, None if rms else mean, variance)))
    options = None if bias is None else bias.dtype, axis, eps, rms, params
    results, _ = _backward.run(inputs, options, None)
    return results["dx"], or_empty(results.get("dscale"), x), or_empty(results.get("dshift"), x)


def _fake_backward(dy: Tensor, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Three:
    return (
        x.new_empty(x.shape),
        fake_gradient(weight, rest[-1], x),
        fake_gradient(bias, rest[-1], x),
    )


layer_norm.register_fake(_fake_layer_norm)
layer_norm_backward.register_fake(_fake_backward)
differentiate_norm(layer_norm, layer_norm_backward)
