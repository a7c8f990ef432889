"""Batch norm over a batch that several processes share, with one collective each way.

PyTorch's own does not run on the CPU, so these steps are custom operators, which any tracer takes.
"""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, distributed

from amd_backend.core.dtypes import as_dtype
from amd_backend.core.function import Function
from amd_backend.core.layout import Layout
from amd_backend.core.libraries.pytorch import address_of
from amd_backend.core.operands import pack_for
from amd_backend.primitives.batch_norm.ops import BatchNormOp
from amd_backend.primitives.batch_norm.stages import (
    MOMENTS_VALUES,
    FromMomentsOp,
    FromSumsOp,
    LocalMomentsOp,
    LocalSumsOp,
)
from amd_backend.primitives.batch_norm.variants import SENT_SUMS_VALUES
from amd_backend.torch import stock
from amd_backend.torch.formats import (
    FLOATS,
    ROW_MAJOR,
    format_of,
    in_format,
    is_like,
    new,
    statistics_type,
)
from amd_backend.torch.running import update_running
from amd_backend.torch.serving import count_declined, hindrance
from amd_backend.torch.tally import tally_of

Step = Callable[..., Any]


def _operator(fake: Step, function: Step) -> Step:
    """An ordinary call goes round PyTorch's dispatch to Python, which takes over 100 us."""
    registered = torch.library.custom_op(
        f"amd_backend::{function.__name__}", function, mutates_args=()
    )
    registered.register_fake(fake)
    registered.register_autograd(_refuse_second_derivative)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        seen = torch.compiler.is_compiling() or torch.is_grad_enabled() or hindrance(arguments[0])
        return (registered if seen else function)(*arguments)

    return call


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> NoReturn:
    raise NotImplementedError("like PyTorch's, a synchronized batch norm has no second derivatives")


def _table(x: Tensor, *rows: int) -> Tensor:
    return new(x, shape=(*rows, x.shape[1]), dtype=statistics_type(x))


def new_workspace(x: Tensor, relu: bool) -> Tensor:
    """Large enough for any plan, by a formula that holds for symbolic sizes too."""
    channels, pixels = x.shape[1], math.prod(x.shape[2:])
    last = channels > 1 and (pixels == 1 or format_of(x) != ROW_MAJOR)
    record = x.numel() // pack_for(as_dtype(x.dtype), channels if last else pixels) if relu else 0
    return x.new_empty(2 * channels * statistics_type(x).itemsize + record, dtype=torch.uint8)


def _readable(x: Tensor, *tensors: Any) -> list[Any]:
    """Those of x's rank, in its format. Weights mapped from a file may lie at any byte."""
    large = [
        in_format(t, format_of(x)) if t is not None and t.dim() == x.dim() else t for t in tensors
    ]
    return [t.clone() if t is not None and address_of(t) % t.itemsize else t for t in large]


def _forward_op(x: Layout, relu: bool, **layouts: Any) -> BatchNormOp:
    """Autograd keeps tensors and not Ops, so it is made again."""
    return BatchNormOp(x, **layouts, activation="relu" if relu else None)


def _sums_op(dy: Layout, x: Layout, relu: bool, out: Any) -> LocalSumsOp:
    return LocalSumsOp(_forward_op(x, relu), dy, out=out)


def _gradients_op(
    dy: Layout,
    x: Layout,
    count: Layout,
    relu: bool,
    residual: bool,
    out: Any,
    scale: Layout | None = None,
) -> FromSumsOp:
    parameter = Layout(count.shape, count.element)
    layouts = {"scale": scale, "shift": parameter, "residual": x if residual else None}
    return FromSumsOp(_forward_op(x, relu, **layouts), dy, count=count, out=out)


_moments = Function(("x",), LocalMomentsOp)
_OPERANDS = ("x", "scale", "shift", "residual", "all_moments")
_forward = Function((*_OPERANDS, "eps", "activation"), FromMomentsOp)
_sums = Function(("dy", "x", "workspace", "relu"), _sums_op)
_KEPT = ("dy", "x", "scale", "workspace", "local_sums", "all_sums", "count")
_gradients = Function((*_KEPT, "relu", "residual"), _gradients_op)


@partial(_operator, lambda x: _table(x, MOMENTS_VALUES))
def local_moments(x: Tensor) -> Tensor:
    return _moments.run(_readable(x, x), ())[0]["local_moments"]


def _fake_forward(x: Tensor, *rest: Any) -> list[Tensor]:
    return [new(x, format_of(x)), _table(x), _table(x), new_workspace(x, rest[-1]), _table(x)]


@partial(_operator, _fake_forward)
def batch_norm_from_moments(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    all_moments: Tensor,
    eps: float,
    relu: bool,
) -> list[Tensor]:
    """y, the mean, the variance, the workspace and each channel's count."""
    inputs = *_readable(x, x, weight, bias, residual), all_moments
    out = {"y": new(x, format_of(x)), "workspace": new_workspace(x, relu)}
    found, _ = _forward.run(inputs, (eps, "relu" if relu else None), out)
    tally_of("batch_norm_elemt").served += 1
    return [found[name] for name in ("y", "mean", "variance", "workspace", "count")]


@partial(_operator, lambda dy, x, workspace, relu: _table(x, SENT_SUMS_VALUES))
def local_sums(dy: Tensor, x: Tensor, workspace: Tensor, relu: bool) -> Tensor:
    return _sums.run((*_readable(x, dy, x), workspace), (relu,))[0]["local_sums"]


def _fake_gradients(dy: Tensor, x: Tensor, weight: Any, *rest: Any) -> list[Tensor]:
    dweight = new(x, shape=(0,)) if weight is None else new(weight)
    return [new(x, format_of(x)), dweight, _table(x), *[new(x, format_of(x))] * rest[-1]]


@partial(_operator, _fake_gradients)
def gradients_from_sums(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    workspace: Tensor,
    own_sums: Tensor,
    all_sums: Tensor,
    count: Tensor,
    relu: bool,
    residual: bool,
) -> list[Tensor]:
    """Those of x, the weight and the bias, and of the `residual` if that is asked for."""
    inputs = *_readable(x, dy, x, weight), workspace, own_sums, all_sums, count
    out = {name: new(x, format_of(x)) for name in ("dx", "dresidual")[: 1 + residual]}
    found, _ = _gradients.run(inputs, (relu, residual), out)
    tally_of("batch_norm_backward_elemt").served += 1
    dweight = new(x, shape=(0,)) if weight is None else found["dscale"]
    return [found["dx"], dweight, found["dshift"], *([found["dresidual"]] if residual else [])]


class SharedBatchNorm(torch.autograd.Function):
    """Gives y, and each channel's count, mean and variance over all the processes."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        eps: float,
        relu: bool,
        group: Any,
    ) -> tuple[Tensor, ...]:
        own, processes = local_moments(x), distributed.get_world_size(group)
        gathered = own.new_empty((processes * MOMENTS_VALUES, x.shape[1]))
        distributed.all_gather_into_tensor(gathered, own, group=group)
        inputs = x, weight, bias, residual, gathered.view(processes, *own.shape)
        y, mean, variance, workspace, count = batch_norm_from_moments(*inputs, eps, relu)
        ctx.save_for_backward(x, weight, workspace, count)
        ctx.mark_non_differentiable(count, mean, variance)
        ctx.relu, ctx.group = relu, group
        return y, count, mean, variance

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        (x, weight, workspace, count), needed = ctx.saved_tensors, ctx.needs_input_grad
        own_sums = local_sums(dy.detach(), x.detach(), workspace, ctx.relu)
        all_sums = own_sums.clone()
        distributed.all_reduce(all_sums, group=ctx.group)
        kept = x, weight, workspace, own_sums, all_sums, count
        found = [*gradients_from_sums(dy, *kept, ctx.relu, ctx.relu and needed[3]), dy]
        return tuple(found[n] if need else None for n, need in enumerate(needed))


def shared_batch_norm(group: Any, x: Tensor, *arguments: Any) -> Tensor:
    """Takes stock.batch_norm's arguments. The kernels take in a ReLU, and a residual like x."""
    weight, bias, residual, mean, variance, batches, _, momentum, eps, activation, _ = arguments
    if x.dtype not in FLOATS:
        raise TypeError(f"input has type {x.dtype}; it must be f64, f32, f16 or bf16")
    apart = residual is not None and not is_like(residual, x)
    relu = activation == "relu" and not apart
    inputs = x, weight, bias, None if apart else residual
    y, count, *statistics = SharedBatchNorm.apply(*inputs, eps, relu, group)
    if mean is not None or variance is not None:
        update_running(statistics, mean, variance, batches, count, momentum)
    if apart or (activation and not relu):
        count_declined("batch_norm_elemt", "PyTorch does the add or the activation after it")
    return y if relu else stock.ACTIVATIONS[activation](y + residual if apart else y)
