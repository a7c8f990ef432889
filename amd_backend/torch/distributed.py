"""Batch norm over a batch that several processes share, with one collective each way."""

from typing import Any

import torch
from torch import Tensor, distributed

from amd_backend.core.function import Function
from amd_backend.core.layout import Layout
from amd_backend.primitives.batch_norm.ops import BatchNormOp
from amd_backend.primitives.batch_norm.stages import (
    MOMENTS_VALUES,
    FromMomentsOp,
    LocalMomentsOp,
    LocalSumsOp,
)
from amd_backend.primitives.batch_norm.variants import SENT_SUMS_VALUES
from amd_backend.torch.batch_norm_operators import fake_batch_norm, gradients, new_workspace
from amd_backend.torch.operators import Operator, format_of, in_format, statistics_type, type_of


def _local_sums_op(dy: Layout, x: Layout, relu: bool, out: Any) -> LocalSumsOp:
    return LocalSumsOp(BatchNormOp(x, activation="relu" if relu else None), dy, out=out)


_moments = Function(("x",), LocalMomentsOp)
_OPERANDS = ("x", "scale", "shift", "residual", "all_moments")
_forward = Function((*_OPERANDS, "eps", "activation"), FromMomentsOp)
_sums = Function(("dy", "x", "workspace", "relu"), _local_sums_op)


@Operator
def local_moments(x: Tensor) -> Tensor:
    return _moments.run((in_format(x, format_of(x)),), ())[0]["local_moments"]


@Operator
def batch_norm_from_moments(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    all_moments: Tensor,
    eps: float,
    relu: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """y, the mean, the variance, the workspace and each channel's count."""
    memory_format, out = format_of(x), {"workspace": new_workspace(x, relu)}
    x, residual = in_format(x, memory_format), in_format(residual, memory_format)
    options = eps, "relu" if relu else None
    found, _ = _forward.run((x, weight, bias, residual, all_moments), options, out)
    return found["y"], found["mean"], found["variance"], found["workspace"], found["count"]


@Operator
def local_sums(dy: Tensor, x: Tensor, workspace: Tensor, relu: bool) -> Tensor:
    inputs = in_format(dy, format_of(x)), in_format(x, format_of(x)), workspace
    return _sums.run(inputs, (relu,))[0]["local_sums"]


def _fake_table(x: Tensor, *rows: int) -> Tensor:
    return x.new_empty((*rows, x.shape[1]), dtype=statistics_type(x))


local_moments.register_fake(lambda x: _fake_table(x, MOMENTS_VALUES))
local_sums.register_fake(lambda dy, x, workspace, relu: _fake_table(x, SENT_SUMS_VALUES))
batch_norm_from_moments.register_fake(
    lambda x, *rest: (*fake_batch_norm(x, rest[-1], True), _fake_table(x))
)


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
        ctx.relu, ctx.group, ctx.bias_type = relu, group, type_of(bias)
        return y, count, mean, variance

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, weight, workspace, count = ctx.saved_tensors
        own_sums = local_sums(dy.detach(), x.detach(), workspace, ctx.relu)
        all_sums = own_sums.clone()
        distributed.all_reduce(all_sums, group=ctx.group)
        kept = x, weight, ctx.bias_type, workspace, own_sums, all_sums, count
        return gradients(dy, kept, False, ctx.relu, ctx.needs_input_grad)
