"""The operators of group norm. Their results are channels-last if x is, and otherwise row-major."""

from typing import Any

import torch
from torch import Tensor

from amd_backend.core.function import Function
from amd_backend.core.layout import Layout
from amd_backend.primitives.group_norm.ops import GroupNormBackwardOp, GroupNormOp
from amd_backend.torch.operators import (
    Operator,
    differentiate_norm,
    fake_gradients,
    fake_like,
    format_of,
    in_format,
    or_empty,
    row_major,
    statistics_type,
    type_of,
)

_forward = Function(("x", "scale", "shift", "groups", "eps", "dtype"), GroupNormOp)


@Operator
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """y, the mean, the variance and the workspace."""
    inputs = in_format(x, format_of(x)), row_major(weight), row_major(bias)
    results, _ = _forward.run(inputs, (groups, eps, dtype))
    return results["y"], results["mean"], results["variance"], results["workspace"]


def _fake_group_norm(
    x: Tensor, weight: Any, bias: Any, groups: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, ...]:
    mean = x.new_empty(x.shape[0], groups, dtype=statistics_type(x))
    workspace = x.new_empty(2 * mean.numel() * mean.itemsize, dtype=torch.uint8)
    return fake_like(x, dtype), mean, torch.empty_like(mean), workspace


def _backward_op(
    dy: Layout,
    x: Layout,
    groups: int,
    eps: float,
    params: bool,
    out: Any,
    scale: Layout | None = None,
    shift: Layout | None = None,
) -> GroupNormBackwardOp:
    """Autograd keeps tensors and not Ops, so the forward one is made again."""
    forward = GroupNormOp(x, groups, scale, shift, eps=eps)
    return GroupNormBackwardOp(forward, dy, params=params, out=out)


_backward = Function(("dy", *GroupNormBackwardOp.saved, "groups", "eps", "params"), _backward_op)


@Operator
def group_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias_type: torch.dtype | None,
    mean: Tensor,
    variance: Tensor,
    workspace: Tensor,
    groups: int,
    eps: float,
    params: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias."""
    memory_format = format_of(x)
    large = in_format(dy, memory_format), in_format(x, memory_format)
    # With no activation the shift's values go unused, so any array of its type stands in.
    shift = weight
    if bias_type != type_of(weight):
        shift = bias_type and x.new_empty(x.shape[1], dtype=bias_type)
    inputs = *large, *map(row_major, (weight, shift, mean, variance)), workspace
    results, _ = _backward.run(inputs, (groups, eps, params))
    return results["dx"], or_empty(results.get("dscale"), x), or_empty(results.get("dshift"), x)


def _fake_backward(
    dy: Tensor, x: Tensor, weight: Any, bias_type: Any, *rest: Any
) -> tuple[Tensor, ...]:
    return fake_like(x), *fake_gradients(x, x.shape[1], weight, bias_type, rest[-1])


group_norm.register_fake(_fake_group_norm)
group_norm_backward.register_fake(_fake_backward)
differentiate_norm(group_norm, group_norm_backward)
