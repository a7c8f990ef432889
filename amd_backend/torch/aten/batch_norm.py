"""Batch norm: PyTorch's own operators, and those that stand for MIOpen and cuDNN.

PyTorch makes instance norm of these too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from amd_backend.torch.aten import checks
from amd_backend.torch.aten.statistics import AtenBatchNormBackwardOp, AtenBatchNormOp
from amd_backend.torch.formats import (
    HALVES,
    ROW_MAJOR,
    blank,
    dense_format,
    statistics_type,
    suggested_format,
)
from amd_backend.torch.launcher import Recipe, layout_of, require

_STATISTICS = ("mean", "inv_std")
_MOMENTUM_DIGITS = 4


def _forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    vendor: bool = False,
) -> Recipe:
    require(x.dim() > 1, "its input has no channels")
    running = running_mean, running_variance
    dtype = checks.require_parameters(x, x.shape[1:2], weight, bias, *running, mixed=True)
    require(x.numel() > x.shape[1] or not training, "a channel has only one value")
    require(training or running_mean is not None, "it has no statistics to evaluate with")
    checks.require_eps(eps)
    # A cumulative average's differs at each step, and planning takes longer than we would save.
    momentum = momentum if training and running_mean is not None else 0.0
    steady = math.isclose(momentum, round(momentum, _MOMENTUM_DIGITS))
    require(steady, "its momentum seems to change at each step")

    if vendor:
        wanted = torch.float32 if x.dtype in HALVES else x.dtype
        require(
            None not in map(layout_of, (weight, bias)) and dtype == wanted,
            "its parameters do not suit it",
        )
        require(x.is_contiguous(memory_format=suggested_format(x)), "its input is not contiguous")
        y = blank(x, suggested_format(x))
    else:
        y = (
            torch.empty_like(x, device="meta")
            if x.is_cuda
            else blank(x, dense_format(x) or suggested_format(x))
        )
    on_cpu = x.is_cpu and not vendor
    saves = training or not (vendor or on_cpu)
    statistic = blank(x, shape=(x.shape[1] * saves,), dtype=dtype if on_cpu else statistics_type(x))

    names = ("running_mean", "running_variance") if training else ("mean", "variance")
    inputs = {"scale": weight, "shift": bias, **dict(zip(names, running, strict=True))}
    layouts = {port: layout_of(tensor) for port, tensor in inputs.items()}
    out = dict.fromkeys(_STATISTICS, layout_of(statistic)) if saves else None
    op = AtenBatchNormOp(layout_of(y), **layouts, eps=eps, momentum=momentum, out=out)
    # Statistics that are not saved are returned empty, under names that no port has.
    results = dict.fromkeys(_STATISTICS if saves else ("no mean", "no inv_std"), statistic)
    return Recipe(op, {"x": x, **inputs}, {"y": y, **results})


def _forward_untracked(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> Recipe:
    return _forward(x, weight, bias, None, None, *options)


def _backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    mean: Tensor | None,
    inv_std: Tensor | None,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
    vendor: bool = False,
) -> Recipe:
    """The weight stands for the bias too, whose values are not needed."""
    running = running_mean, running_variance
    saved = _forward(x, weight, weight, *running, training, 0.0, eps, vendor).results
    checks.require_floats(x, dy)
    require(dy.shape == x.shape, "the gradient has another shape")
    dx = saved["y"] if vendor else _native_gradient(dy, x, training)
    if training:
        checks.require_saved(statistics := {"mean": mean, "inv_std": inv_std}, saved)
    else:
        statistics = {"mean": running_mean, "variance": running_variance}
    layouts = {port: layout_of(tensor) for port, tensor in statistics.items()}
    keywords = {"out": layouts} if training else layouts
    forward = AtenBatchNormOp(*map(layout_of, (dx, weight, weight)), eps=eps, **keywords)
    gradients = checks.gradients_like({"dx": x, "dscale": weight, "dshift": weight}, wanted)
    gradients["dx"] = dx if wanted[0] else None
    op = AtenBatchNormBackwardOp(forward, params=any(wanted[1:]))
    return Recipe(op, {"dy": dy, "x": x, "scale": weight, **statistics}, gradients)


def _native_gradient(dy: Tensor, x: Tensor, training: bool) -> Tensor:
    """On a GPU, dx's strides depend on which of its kernels PyTorch would choose."""
    if x.is_cpu:
        alike = dense_format(dy) and suggested_format(dy) == suggested_format(x)
        return blank(x, (alike and dense_format(x)) or suggested_format(x))
    channels_last = dense_format(x) not in (None, ROW_MAJOR) or (
        x.is_contiguous() and x.stride(1) == 1
    )
    if not (training and channels_last):
        return blank(x)
    require(dense_format(x) and dense_format(x) == dense_format(dy), "its tensors' strides differ")
    return torch.empty_like(x, device="meta")


def _miopen_forward(*arguments: Any) -> Recipe:
    return _forward(*arguments, vendor=True)  # type: ignore[misc]


def _cudnn_forward(x: Tensor, *arguments: Any) -> Recipe:
    op, inputs, results, _ = _miopen_forward(x, *arguments)
    return Recipe(op, inputs, {**results, "reserve": blank(x, shape=(0,), dtype=torch.uint8)})


def _vendor_backward(x: Tensor, dy: Tensor, *arguments: Any) -> Recipe:
    """These are only for training. cuDNN's has its reserve last."""
    weight, running_mean, running_variance, mean, inv_std, eps, *_ = arguments
    statistics = running_mean, running_variance, mean, inv_std
    return _backward(dy, x, weight, *statistics, True, eps, [True] * 3, vendor=True)


PLANNERS: dict[str, Any] = {
    "native_batch_norm": _forward,
    "_native_batch_norm_legit": _forward,
    "_native_batch_norm_legit.no_stats": _forward_untracked,
    "native_batch_norm_backward": _backward,
    "miopen_batch_norm": _miopen_forward,
    "miopen_batch_norm_backward": _vendor_backward,
    "cudnn_batch_norm": _cudnn_forward,
    "cudnn_batch_norm_backward": _vendor_backward,
}
