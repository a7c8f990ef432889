"""torch.nn.functional's norms, with its signatures, and the fused forms that the modules call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from amd_backend.torch import compiled, norms, stock
from amd_backend.torch.autograd import Norm
from amd_backend.torch.formats import statistics_type
from amd_backend.torch.launcher import refuse_lost_memory, require
from amd_backend.torch.running import update_running
from amd_backend.torch.serving import Served


def _served(norm: Norm, by_pytorch: Any) -> Served:
    return Served(norm.operator, norm, by_pytorch, norm.names)


_layer_norm = _served(norms.layer_norm, stock.layer_norm)
_rms_norm = _served(norms.rms_norm, stock.rms_norm)
_group_norm = _served(norms.group_norm, stock.group_norm)
fused_batch_norm = _served(norms.batch_norm, stock.batch_norm)


def _widens(name: str) -> frozenset[str]:
    """The devices on which autocast makes PyTorch's own operator return f32. Versions differ."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
    return frozenset(device for device, key in keys.items() if has_rule(f"aten::{name}", key))


_LAYER_NORM_WIDENS, _RMS_NORM_WIDENS = _widens("layer_norm"), _widens("rms_norm")
_GROUP_NORM_WIDENS = _widens("group_norm")


def _widened_type(x: Any, widening: frozenset[str]) -> Any:
    """The result's type if autocast widens it, or None."""
    if not isinstance(x, Tensor):
        return None
    device = "cuda" if x.is_cuda else "cpu"
    return statistics_type(x) if device in widening and torch.is_autocast_enabled(device) else None


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return fused_layer_norm(input, weight, bias, None, normalized_shape, eps)


def fused_layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Any,
    shape: Sequence[int],
    eps: float,
) -> Any:
    return _layer_norm(x, weight, bias, residual, shape, eps, _widened_type(x, _LAYER_NORM_WIDENS))


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return fused_rms_norm(input, weight, None, normalized_shape, eps)


def fused_rms_norm(
    x: Tensor, weight: Tensor | None, residual: Any, shape: Sequence[int], eps: float | None
) -> Any:
    return _rms_norm(x, weight, None, residual, shape, eps, _widened_type(x, _RMS_NORM_WIDENS))


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return fused_group_norm(input, weight, bias, num_groups, eps, None)


def fused_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    activation: str | None,
) -> Tensor:
    dtype = _widened_type(x, _GROUP_NORM_WIDENS)
    if torch.compiler.is_compiling() and compiled.beats_inductor(x, weight, bias):
        return compiled.group_norm(x, weight, bias, groups, eps, activation, dtype)[0]
    return _group_norm(x, weight, bias, None, groups, eps, activation, dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    statistics = running_mean, running_var, None
    return fused_batch_norm(
        input, weight, bias, None, *statistics, training, momentum, eps, None, None
    )


def _averaging_batch_norm(x: Tensor, *arguments: Any) -> Tensor:
    """For a momentum of None. The norm's own kernels take only a number."""
    weight, bias, residual, mean, variance, batches, _, _, *options = arguments
    found = _statistics(x, x.shape[1:2])
    y = norms.batch_norm(x, weight, bias, residual, None, None, None, True, 0.0, *options, *found)
    update_running(found, mean, variance, batches, x.numel() // x.shape[1], None)
    return y


averaging_batch_norm = Served(
    norms.batch_norm.operator, _averaging_batch_norm, stock.batch_norm, norms.batch_norm.names
)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    options = use_input_stats, momentum, eps
    return _instance_norm(input, weight, bias, running_mean, running_var, *options)


def _normalize_instances(x: Tensor, *arguments: Any) -> Tensor:
    """A group norm in which each channel is a group."""
    weight, bias, mean, variance, use_input_stats, momentum, eps = arguments
    if not use_input_stats:
        given = mean, variance, None, False, 0.0, eps, None, None
        return norms.instance_norm_of_running(x, weight, bias, None, *given)
    require(x.dim() > 2 and x.shape[2:].numel() > 1, "an instance has only one value")
    found = () if mean is None and variance is None else _statistics(x, x.shape[:2])
    if weight is not None and x.requires_grad and torch.is_grad_enabled():
        refuse_lost_memory([("input", x), ("weight", weight)])
        weight = weight.clone()  # as in PyTorch, it may then change before the backward pass
    y = norms.instance_norm(x, weight, bias, None, x.shape[1], eps, None, None, *found)
    if found:
        update_running(found, mean, variance, None, x.shape[2:].numel(), momentum)
    return y


_NAMES = ("input", "weight", "bias", "running_mean", "running_var")
_instance_norm = Served("instance_norm", _normalize_instances, stock.instance_norm, _NAMES)


def _statistics(x: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """For a mean and a variance."""
    return [x.new_empty(shape, dtype=statistics_type(x)) for _ in range(2)]
