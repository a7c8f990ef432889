"""Batch norm over a batch that several processes share, with one collective each way."""

from typing import Any

import torch
from torch import Tensor, distributed

from amd_backend.core.calls import Operation
from amd_backend.primitives.batch_norm.stages import (
    SHARE_REALS,
    MergeShares,
    ShareOfStatistics,
    ShareOfSums,
)
from amd_backend.primitives.row_plans import SUMS_REALS
from amd_backend.torch.batch_norm_operators import batch_norm, gradients
from amd_backend.torch.operators import Operator, format_of, in_format, real_type, type_of

_statistics = Operation(ShareOfStatistics, "share", ("x",), ())
_merge = Operation(MergeShares, "mean", ("shares",), ())
_sums = Operation(ShareOfSums, "sums", ("dy", "x", "workspace"), ("relu",), kept=("workspace",))


@Operator
def share_of_statistics(x: Tensor) -> Tensor:
    return _statistics.run((in_format(x, format_of(x)),), (), None)[0]["share"]


@Operator
def merge_shares(shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's count, mean and variance."""
    results, _ = _merge.run((shares,), (), None)
    return results["count"], results["mean"], results["variance"]


@Operator
def share_of_sums(dy: Tensor, x: Tensor, workspace: Tensor, relu: bool) -> Tensor:
    inputs = in_format(dy, format_of(x)), in_format(x, format_of(x)), workspace
    return _sums.run(inputs, (relu,), None)[0]["sums"]


def _fake_table(rows: int, x: Tensor) -> Tensor:
    return x.new_empty((rows, x.shape[1]), dtype=real_type(x))


share_of_statistics.register_fake(lambda x: _fake_table(SHARE_REALS, x))
share_of_sums.register_fake(lambda dy, x, workspace, relu: _fake_table(SUMS_REALS, x))
merge_shares.register_fake(
    lambda shares: tuple(shares.new_empty(shares.shape[2]) for _ in range(3))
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
        share, processes = share_of_statistics(x), distributed.get_world_size(group)
        shares = share.new_empty((processes * SHARE_REALS, x.shape[1]))
        distributed.all_gather_into_tensor(shares, share, group=group)
        count, mean, variance = merge_shares(shares.view(processes, *share.shape))
        y, _, _, workspace = batch_norm(x, weight, bias, residual, mean, variance, eps, relu, True)
        ctx.save_for_backward(x, weight, workspace, count)
        ctx.mark_non_differentiable(count, mean, variance)
        ctx.relu, ctx.group, ctx.bias_type = relu, group, type_of(bias)
        return y, count, mean, variance

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, weight, workspace, count = ctx.saved_tensors
        own_sums = share_of_sums(dy.detach(), x.detach(), workspace, ctx.relu)
        all_sums = own_sums.clone()
        distributed.all_reduce(all_sums, group=ctx.group)
        kept = x, weight, ctx.bias_type, workspace, own_sums, all_sums, count
        return gradients(dy, kept, False, ctx.relu, ctx.needs_input_grad)
