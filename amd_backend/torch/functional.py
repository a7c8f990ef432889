"""torch.nn.functional's norms, with its signatures."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from amd_backend.core.libraries.pytorch import address_of, check_readable
from amd_backend.torch import (
    batch_norm_operators,
    group_norm_operators,
    layer_norm_operators,
    operators,
)
from amd_backend.torch.distributed import SharedBatchNorm

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def _widens(name: str) -> frozenset[str]:
    """The devices on which autocast makes PyTorch's own operator return f32. Versions differ."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
    return frozenset(device for device, key in keys.items() if has_rule(f"aten::{name}", key))


_LAYER_NORM_WIDENS, _RMS_NORM_WIDENS = _widens("layer_norm"), _widens("rms_norm")
_GROUP_NORM_WIDENS = _widens("group_norm")


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dtype, axis = _result_type(input, _LAYER_NORM_WIDENS), _first_axis(input, normalized_shape)
    return layer_norm_operators.layer_norm(input, weight, bias, axis, eps, False, dtype)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    dtype, axis = _result_type(input, _RMS_NORM_WIDENS), _first_axis(input, normalized_shape)
    eps = torch.finfo(operators.statistics_type(input)).eps if eps is None else eps
    return layer_norm_operators.layer_norm(input, weight, None, axis, eps, True, dtype)[0]


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dtype = _result_type(input, _GROUP_NORM_WIDENS)
    return group_norm_operators.group_norm(input, weight, bias, num_groups, eps, dtype)[0]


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
    return fused_batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def fused_batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
    residual: Tensor | None = None,
    relu: bool = False,
    group: Any = None,
) -> Tensor:
    """relu(batch_norm(x) + residual), over the batches of all the processes in `group`."""
    _check_channels(x, running_mean, running_var, needed=not training)
    if not training:
        tracked = torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in (x, weight, bias, residual)
        )
        tracked = tracked or torch.jit.is_tracing()  # whose graph must serve either mode
        arguments = x, weight, bias, residual, running_mean, running_var, eps, relu, tracked
        return batch_norm_operators.batch_norm(*arguments)[0]

    count, counts = x.shape[0] * math.prod(x.shape[2:]), None
    if group is not None:
        y, counts, mean, variance = SharedBatchNorm.apply(
            x, weight, bias, residual, eps, relu, group
        )
    elif count == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {x.shape}"
        )
    else:
        arguments = x, weight, bias, residual, None, None, eps, relu, True
        if _can_update_in_passing(x, running_mean, running_var, momentum):
            running = running_mean, running_var
            return batch_norm_operators.batch_norm.eager(*arguments, running, momentum)[0]
        y, mean, variance, _ = batch_norm_operators.batch_norm(*arguments)
    if running_mean is not None:
        number, tensor = (0.0, momentum) if isinstance(momentum, Tensor) else (momentum, None)
        batch_norm_operators.update_running(
            running_mean, running_var, mean, variance, count, number, counts, tensor
        )
    return y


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
    """A batch norm in which each sample's channels are channels of their own."""
    _check_channels(input, running_mean, running_var, needed=not use_input_stats)
    x = input if input.is_contiguous() else operators.contiguous(input)
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    samples, channels, count = x.shape[0], x.shape[1], math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(
            f"Expected more than 1 spatial element when training, got input size {x.shape}"
        )
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != (channels,):
            shape = tuple(parameter.shape)
            raise ValueError(f"{name} has shape {shape}; it must have shape {(channels,)}")
        if parameter is not None and operators.is_eager(input):
            check_readable(parameter, name)  # before PyTorch's repeat reads it
    weights, biases = (None if p is None else p.repeat(samples) for p in (weight, bias))
    y, mean, variance, _ = batch_norm_operators.batch_norm(
        x.view(1, samples * channels, count), weights, biases, None, None, None, eps, False, True
    )
    if running_mean is not None and samples > 0:
        statistics = mean.view(samples, channels), variance.view(samples, channels)
        batch_norm_operators.update_running(
            running_mean, running_var, *statistics, count, momentum, None, None
        )
    return y.view(x.shape)


def _can_update_in_passing(x: Tensor, mean: Any, variance: Any, momentum: float | Tensor) -> bool:
    """Whether the batch norm's own kernels can update the running statistics, saving a launch."""
    if mean is None or isinstance(momentum, Tensor) or not operators.is_eager(x):
        return False
    return 0 <= momentum <= 1 and not (address_of(mean) | address_of(variance)) % mean.itemsize


def _check_float(input: Tensor) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"input is a {type(input).__name__}; it must be a tensor")
    if input.dtype not in _FLOATS:
        raise TypeError(f"input has type {input.dtype}; it must be f64, f32, f16 or bf16")


def _check_channels(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, needed: bool
) -> None:
    _check_float(input)
    if input.dim() < 2:
        raise ValueError(f"input has shape {tuple(input.shape)}; it needs at least 2 axes")
    for name, running in (("running_mean", running_mean), ("running_var", running_var)):
        if running is None:
            if needed or running_mean is not None or running_var is not None:
                raise ValueError(
                    f"{name} is None; give both running statistics, as evaluation must"
                )
        elif running.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} needs a gradient; running statistics cannot have one")
        elif running.is_meta and not input.is_meta:
            raise TypeError(f"{name} is a meta tensor; it must be on {input.device}")
        elif type(running) is not Tensor and operators.is_eager(input):
            check_readable(running, name)  # a subclass would take over update_running


def _result_type(input: Tensor, widening: frozenset[str]) -> Any:
    _check_float(input)
    device = input.device.type
    widens = device in widening and torch.is_autocast_enabled(device)
    return operators.statistics_type(input) if widens else input.dtype


def _first_axis(input: Tensor, normalized_shape: Sequence[int]) -> int:
    shape = tuple(normalized_shape)
    if not shape or tuple(input.shape[-len(shape) :]) != shape:
        raise ValueError(
            f"normalized_shape is {shape}; input's shape must end so, but is {tuple(input.shape)}"
        )
    return int(input.dim()) - len(shape)
