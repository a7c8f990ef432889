"""The operators of batch norm. Their results are channels-last if x is, and otherwise row-major."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amd_backend.core.dtypes import as_dtype
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.operands import pack_for
from amd_backend.primitives.batch_norm.ops import BatchNormBackwardOp, BatchNormOp
from amd_backend.primitives.batch_norm.stages import FromSumsOp, UpdateRunningOp
from amd_backend.torch.operators import (
    Operator,
    fake_gradients,
    fake_like,
    format_of,
    in_format,
    or_empty,
    refuse_second_derivative,
    statistics_type,
    type_of,
)

Four = tuple[Tensor, Tensor, Tensor, Tensor]

_RUNNING = ("running_mean", "running_variance")
_OPERANDS = ("x", "scale", "shift", "mean", "variance", "residual", *_RUNNING)
_forward = Function((*_OPERANDS, "eps", "activation", "momentum", "training"), BatchNormOp)


def new_workspace(x: Tensor, relu: bool) -> Tensor:
    """Large enough for any plan, by a formula that holds for symbolic sizes too."""
    channels, pixels = x.shape[1], math.prod(x.shape[2:])
    last = channels > 1 and (pixels == 1 or format_of(x) != torch.contiguous_format)
    record = x.numel() // pack_for(as_dtype(x.dtype), channels if last else pixels) if relu else 0
    return x.new_empty(2 * channels * statistics_type(x).itemsize + record, dtype=torch.uint8)


def _normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    relu: bool,
    training: bool,
    running: tuple[Tensor | None, Tensor | None] = (None, None),
    momentum: float = 0.0,
    out: Out = None,
) -> Four:
    """Only an eager call can give `running`, the statistics to update in passing."""
    memory_format = format_of(x)
    x, residual = in_format(x, memory_format), in_format(residual, memory_format)
    inputs = x, weight, bias, mean, variance, residual, *running
    results, _ = _forward.run(inputs, (eps, "relu" if relu else None, momentum, training), out)
    if not training:
        return results["y"], x.new_empty(0), x.new_empty(0), x.new_empty(0)
    return results["y"], results["mean"], results["variance"], results["workspace"]


@partial(Operator, eager=_normalize)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    relu: bool,
    training: bool,
) -> Four:
    """y and, when `training`, the mean, the variance and the workspace."""
    out = {"workspace": new_workspace(x, relu)} if training else None
    return _normalize(x, weight, bias, residual, mean, variance, eps, relu, training, out=out)


def fake_batch_norm(x: Tensor, *rest: Any) -> Four:
    *_, relu, training = rest
    if not training:
        return fake_like(x), x.new_empty(0), x.new_empty(0), x.new_empty(0)
    mean = x.new_empty(x.shape[1], dtype=statistics_type(x))
    return fake_like(x), mean, torch.empty_like(mean), new_workspace(x, relu)


def _backward_op(
    dy: Layout,
    x: Layout,
    bias_type: Any,
    given: bool,
    relu: bool,
    residual: bool,
    params: bool,
    out: Any,
    scale: Layout | None = None,
    count: Layout | None = None,
) -> BatchNormBackwardOp:
    """Autograd keeps tensors and not Ops, so the forward one is made again."""
    statistic = Layout(x.shape[1], "f32") if given else None
    forward = BatchNormOp(
        x,
        scale,
        bias_type and Layout(x.shape[1], bias_type),
        mean=statistic,
        variance=statistic,
        residual=x if residual else None,
        activation="relu" if relu else None,
    )
    kind = partial(FromSumsOp, count=count) if count else BatchNormBackwardOp
    return kind(forward, dy, params=params, out=out)


_KEPT = ("dy", "x", "scale", "workspace", "local_sums", "all_sums", "count")
_backward = Function((*_KEPT, "bias_type", "given", "relu", "residual", "params"), _backward_op)


@Operator
def batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias_type: torch.dtype | None,
    workspace: Tensor,
    local_sums: Tensor | None,
    all_sums: Tensor | None,
    count: Tensor | None,
    given: bool,
    relu: bool,
    residual: bool,
    params: bool,
) -> Four:
    """The gradients of x, the weight, the bias and the residual."""
    memory_format = format_of(x)
    large = in_format(dy, memory_format), in_format(x, memory_format)
    inputs = *large, weight, workspace, local_sums, all_sums, count
    options = bias_type, given, relu, residual, params
    results, _ = _backward.run(inputs, options)
    dscale, dshift, dresidual = (
        or_empty(results.get(n), x) for n in ("dscale", "dshift", "dresidual")
    )
    return results["dx"], dscale, dshift, dresidual


def _fake_backward(dy: Tensor, x: Tensor, weight: Any, bias_type: Any, *rest: Any) -> Four:
    *_, residual, params = rest
    dresidual = fake_like(x) if residual else x.new_empty(0)
    dweight, dbias = fake_gradients(x, x.shape[1], weight, bias_type, params)
    return fake_like(x), dweight, dbias, dresidual


def gradients(
    dy: Tensor, kept: tuple[Any, ...], given: bool, relu: bool, needed: tuple[bool, ...]
) -> tuple[Tensor | None, ...]:
    """For inputs that start with x, the weight, the bias and the residual."""
    found = batch_norm_backward(dy, *kept, given, relu, relu and needed[3], any(needed[1:3]))
    found = found if relu else (*found[:3], dy)
    return tuple(found[n] if need and n < len(found) else None for n, need in enumerate(needed))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Four) -> None:
    x, weight, bias, _, mean, _, _, ctx.relu, *_ = inputs
    ctx.given, ctx.bias_type = mean is not None, type_of(bias)
    ctx.save_for_backward(x, weight, output[3])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * len(ctx.needs_input_grad)
    x, weight, workspace = ctx.saved_tensors
    kept = x, weight, ctx.bias_type, workspace, None, None, None
    return gradients(dy, kept, ctx.given, ctx.relu, ctx.needs_input_grad)


batch_norm.register_fake(fake_batch_norm)
batch_norm.register_autograd(_differentiate, _keep)
batch_norm_backward.register_fake(_fake_backward)
refuse_second_derivative(batch_norm_backward)

_update = Function(("mean", "variance", *_RUNNING, "count", "momentum"), UpdateRunningOp)


@partial(Operator, mutated=_RUNNING)
def update_running(
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    variance: Tensor,
    count: int,
    momentum: float,
    counts: Tensor | None,
    momentum_on_device: Tensor | None,
) -> None:
    """An operator of its own, since one that mutates can have no gradient.

    Each of the last two, if given, stands for the number before.
    """
    count_given = count if counts is None else counts
    momentum_given = momentum if momentum_on_device is None else momentum_on_device
    _update.run((mean, variance, running_mean, running_variance, count_given, momentum_given), ())
