"""PyTorch's norm modules, with only their arithmetic replaced.

They keep no state of their own, so `convert` has only to change a module's class.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from amd_backend.torch import functional
from amd_backend.torch.operators import real_type


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm(_BatchNorm):
    """What the batch norms share."""

    def forward(
        self,
        input: Tensor,
        *,
        residual: Any = None,
        activation: str | None = None,
        inplace: bool = False,
    ) -> Tensor:
        """activation(batch_norm(input) + residual), where `activation` is None or "relu".

        With `inplace` the sum is as by `+=`: it keeps the input's type, whatever the residual's.
        """
        if activation not in (None, "relu"):
            raise ValueError(f'activation is {activation!r}; it must be None or "relu"')
        self._check_input_dim(input)
        if residual is None or _is_like(residual, input):
            return self._normalize(input, residual, activation is not None)
        y = self._normalize(input, None, False)
        total = y.add_(residual) if inplace else y + residual  # which broadcasts or promotes
        return total if activation is None else total.relu()

    def _normalize(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        momentum = 0.0 if self.momentum is None else self.momentum
        if self.training and self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:  # a plain average, with no wait for the count
                momentum = self.num_batches_tracked.to(x.device, real_type(x)).reciprocal()
        uses_running = self.track_running_stats or not self.training
        mean, variance = (self.running_mean, self.running_var) if uses_running else (None, None)
        training = self.training or (mean is None and variance is None)
        options = training, momentum, self.eps, residual, relu, self._group()
        return functional.fused_batch_norm(x, mean, variance, self.weight, self.bias, *options)

    def _group(self) -> Any:
        """The processes that share the batch, if there are several."""
        return None


def _is_like(other: Any, x: Tensor) -> bool:
    return isinstance(other, Tensor) and other.shape == x.shape and other.dtype == x.dtype


class BatchNorm1d(BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(BatchNorm, nn.BatchNorm3d):
    pass


class SyncBatchNorm(BatchNorm):
    """In training, the statistics are those of the batches of all the processes in the group.

    It is no torch.nn.SyncBatchNorm, which DistributedDataParallel refuses on the CPU.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, **options
        )
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes each batch norm in the module one of these, in place, as `convert` would."""
        from amd_backend.torch.conversion import synchronize

        return synchronize(module, process_group)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")

    def _group(self) -> Any:
        if not (self.training and distributed.is_available() and distributed.is_initialized()):
            return None
        group = self.process_group or distributed.group.WORLD
        return group if distributed.get_world_size(group) > 1 else None


class InstanceNorm(_InstanceNorm):
    """What the instance norms share."""

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        return functional.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )


class InstanceNorm1d(InstanceNorm, nn.InstanceNorm1d):
    pass


class InstanceNorm2d(InstanceNorm, nn.InstanceNorm2d):
    pass


class InstanceNorm3d(InstanceNorm, nn.InstanceNorm3d):
    pass


REPLACEMENTS: dict[type, type] = {
    torch.nn.LayerNorm: LayerNorm,
    torch.nn.RMSNorm: RMSNorm,
    torch.nn.GroupNorm: GroupNorm,
    torch.nn.BatchNorm1d: BatchNorm1d,
    torch.nn.BatchNorm2d: BatchNorm2d,
    torch.nn.BatchNorm3d: BatchNorm3d,
    torch.nn.SyncBatchNorm: SyncBatchNorm,
    torch.nn.InstanceNorm1d: InstanceNorm1d,
    torch.nn.InstanceNorm2d: InstanceNorm2d,
    torch.nn.InstanceNorm3d: InstanceNorm3d,
}
