"""Batch norm over a batch that several processes share, with one collective each way."""

from typing import Any

import torch
from torch import Tensor, distributed

from amd_backend.core.calls import Operation
from amd_backend.primitives.batch_norm.stages import (
    SHARE_REALS,
    SUMS_REALS,
    ForwardFromMoments,
    MergeShares,
    ShareOfMoments,
    ShareOfSums,
)
from amd_backend.torch.batch_norm_operators import Four, fake_batch_norm, gradients, new_workspace
from amd_backend.torch.operators import Operator, format_of, in_format, real_type, type_of

_moments = Operation(ShareOfMoments, "share", ("x",), ())
_merge = Operation(MergeShares, "merged", ("shares",), ())
_forward = Operation(
    ForwardFromMoments,
    "y",
    inputs=("x", "scale", "shift", "residual", "merged"),
    options=("eps", "activation"),
    kept=("merged",),
)
_sums = Operation(ShareOfSums, "sums", ("dy", "x", "workspace"), ("relu",), kept=("workspace",))


@Operator
def share_of_moments(x: Tensor) -> Tensor:
    return _moments.run((in_format(x, format_of(x)),), (), None)[0]["share"]


@Operator
def merge_shares(shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's moments and count."""
    results, _ = _merge.run((shares,), (), None)
    return results["merged"], results["count"]


@Operator
def batch_norm_from_moments(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    merged: Tensor,
    eps: float,
    relu: bool,
) -> Four:
    """y, the mean, the variance and the workspace."""
    memory_format, out = format_of(x), {"workspace": new_workspace(x, relu)}
    inputs = in_format(x, memory_format), weight, bias, in_format(residual, memory_format), merged
    results, _ = _forward.run(inputs, (eps, "relu" if relu else None), out)
    return results["y"], results["mean"], results["variance"], results["workspace"]


@Operator
def share_of_sums(dy: Tensor, x: Tensor, workspace: Tensor, relu: bool) -> Tensor:
    inputs = in_format(dy, format_of(x)), in_format(x, format_of(x)), workspace
    return _sums.run(inputs, (relu,), None)[0]["sums"]


def _fake_table(rows: int, x: Tensor) -> Tensor:
    return x.new_empty((rows, x.shape[1]), dtype=real_type(x))


share_of_moments.register_fake(lambda x: _fake_table(SHARE_REALS, x))
share_of_sums.register_fake(lambda dy, x, workspace, relu: _fake_table(SUMS_REALS, x))
merge_shares.register_fake(
    lambda shares: (shares.new_empty(shares.shape[1:]), shares.new_empty(shares.shape[2]))
)
batch_norm_from_moments.register_fake(lambda x, *rest: fake_batch_norm(x, rest[-1], True))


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
        share, processes = share_of_moments(x), distributed.get_world_size(group)
        shares = share.new_empty((processes * SHARE_REALS, x.shape[1]))
        distributed.all_gather_into_tensor(shares, share, group=group)
        merged, count = merge_shares(shares.view(processes, *share.shape))
        inputs = x, weight, bias, residual, merged
        y, mean, variance, workspace = batch_norm_from_moments(*inputs, eps, relu)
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
