"""PyTorch's norm modules, with only their arithmetic replaced.

They keep no state of their own, so `convert` has only to change a module's class.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.utils._device import DeviceContext

from amd_backend.torch import functional
from amd_backend.torch.operators import statistics_type

# Any other subclass may have its own add or ReLU. The last two are what tracers pass.
_PLAIN_TENSORS = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)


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
        self, input: Tensor, *, residual: Any = None, activation: str | None = None
    ) -> Tensor:
        """activation(batch_norm(input) + residual), where `activation` is None or "relu"."""
        if activation not in (None, "relu"):
            raise ValueError(f'activation is {activation!r}; it must be None or "relu"')
        self._check_input_dim(input)
        if residual is None or _is_like(residual, input):
            return _normalize(self, input, residual, activation is not None)
        total = _normalize(self, input, None, False) + residual  # which broadcasts or promotes
        return total if activation is None else total.relu()


# Functions and not methods, so that they cannot collide with the names in a user's subclass.


def _normalize(norm: BatchNorm, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    momentum = 0.0 if norm.momentum is None else norm.momentum
    if norm.training and norm.track_running_stats and norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
        if norm.momentum is None:  # a plain average, with no wait for the count
            momentum = norm.num_batches_tracked.to(x.device, statistics_type(x)).reciprocal()
    uses_running = norm.track_running_stats or not norm.training
    mean, variance = (norm.running_mean, norm.running_var) if uses_running else (None, None)
    training = norm.training or (mean is None and variance is None)
    options = training, momentum, norm.eps, residual, relu, _group(norm)
    return functional.fused_batch_norm(x, mean, variance, norm.weight, norm.bias, *options)


def _group(norm: BatchNorm) -> Any:
    """The processes that share the batch, if there are several."""
    shares = norm.training and isinstance(norm, SyncBatchNorm)
    if not (shares and distributed.is_available() and distributed.is_initialized()):
        return None
    group = norm.process_group or distributed.group.WORLD
    return group if distributed.get_world_size(group) > 1 else None


def can_take_in(x: Tensor, *residual: Tensor) -> bool:
    """Whether a norm of x that adds and rectifies is, for this call, the same as separate steps.

    A sum's strides depend on the order of its operands, and a frozen norm saves nothing for a
    residual's gradient. A mode may change any operator, unless it only sets the default device.
    """
    modes = torch.overrides._get_current_function_mode_stack()
    watched = not torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack()
    if type(x) not in _PLAIN_TENSORS or watched or any(type(m) is not DeviceContext for m in modes):
        return False
    return all(
        _is_like(r, x) and r.stride() == x.stride() and (x.requires_grad or not r.requires_grad)
        for r in residual
    )


def _is_like(other: Any, x: Tensor) -> bool:
    """Whether the kernel's add of it is PyTorch's: it is dense, and is not broadcast or cast."""
    dense = type(other) in _PLAIN_TENSORS and other.layout == torch.strided and not other.is_nested
    return dense and other.shape == x.shape and other.dtype == x.dtype and other.device == x.device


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
