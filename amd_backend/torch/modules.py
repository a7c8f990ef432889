"""PyTorch's norm modules, with only their arithmetic replaced.

They keep no state of their own, so `convert` has only to change a module's class.
"""

import inspect
import warnings  # noqa: F401 (TorchScript looks up the names in PyTorch's source here)
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch  # noqa: F401
from torch import Tensor, distributed, nn
from torch.fx import Proxy
from torch.nn import functional as F  # noqa: F401, N812
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from amd_backend.loops.reductions.norm import check_activation
from amd_backend.primitives.batch_norm.ops import ACTIVATIONS as BATCH_ACTIVATIONS
from amd_backend.primitives.group_norm.ops import ACTIVATIONS as GROUP_ACTIVATIONS
from amd_backend.torch import functional
from amd_backend.torch.distributed import shared_batch_norm

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _scripted_as(stock: Callable[..., Any]) -> Callable[[_Method], _Method]:
    """Has TorchScript, which follows __wrapped__, compile PyTorch's source in place of ours."""

    def decorate(method: _Method) -> _Method:
        vars(method).update(__signature__=inspect.signature(method), __wrapped__=stock)
        return method

    return decorate


def _as_leaf(module: nn.Module, x: Proxy, **options: Any) -> Any:
    """torch.fx records a call of the module, as it does for PyTorch's own."""
    given = {name: value for name, value in options.items() if value is not None}
    return x.tracer.create_proxy("call_module", x.tracer.path_of_module(module), (x,), given)


def _is_leaf(module: nn.Module, x: Any) -> bool:
    return isinstance(x, Proxy) and module is not x.tracer.root


class LayerNorm(nn.LayerNorm):
    @_scripted_as(nn.LayerNorm.forward)
    def forward(self, input: Tensor, *, residual: Any = None) -> Any:
        """With a residual, the result is (layer_norm(input + residual), input + residual)."""
        if _is_leaf(self, input):
            return _as_leaf(self, input, residual=residual)
        options = residual, self.normalized_shape, self.eps
        return functional.fused_layer_norm(input, self.weight, self.bias, *options)


class RMSNorm(nn.RMSNorm):
    @_scripted_as(nn.RMSNorm.forward)
    def forward(self, x: Tensor, *, residual: Any = None) -> Any:
        """With a residual, the result is (rms_norm(x + residual), x + residual)."""
        if _is_leaf(self, x):
            return _as_leaf(self, x, residual=residual)
        return functional.fused_rms_norm(x, self.weight, residual, self.normalized_shape, self.eps)


class GroupNorm(nn.GroupNorm):
    @_scripted_as(nn.GroupNorm.forward)
    def forward(self, input: Tensor, *, activation: str | None = None) -> Tensor:
        """activation(group_norm(input)), where `activation` is None, "silu" or "relu"."""
        if activation is not None:
            check_activation(activation, GROUP_ACTIVATIONS)
        if _is_leaf(self, input):
            return _as_leaf(self, input, activation=activation)
        options = self.num_groups, self.eps, activation
        return functional.fused_group_norm(input, self.weight, self.bias, *options)


class BatchNorm(_BatchNorm):
    """What the batch norms share."""

    @_scripted_as(_BatchNorm.forward)
    def forward(
        self, input: Tensor, *, residual: Any = None, activation: str | None = None
    ) -> Tensor:
        """activation(batch_norm(input) + residual).

        `activation` is None, "relu", "relu6", "silu" or "hardswish".
        """
        if activation is not None:
            check_activation(activation, BATCH_ACTIVATIONS)
        if _is_leaf(self, input):
            return _as_leaf(self, input, residual=residual, activation=activation)
        self._check_input_dim(input)
        training, momentum = self.training, self.momentum
        run: Callable[..., Tensor] = functional.fused_batch_norm
        mean = variance = batches = None
        if self.track_running_stats or not training:
            mean, variance = self.running_mean, self.running_var
            batches = self.num_batches_tracked if training else None
        if momentum is None and (batches is None or mean is None):
            momentum = 0.0
        if training and isinstance(self, Synchronized) and (group := _group(self)):
            run = partial(shared_batch_norm, group)
        elif momentum is None:
            run = functional.averaging_batch_norm
        training = training or (mean is None and variance is None)
        options = training, momentum, self.eps, activation, None
        return run(input, self.weight, self.bias, residual, mean, variance, batches, *options)


class Synchronized(BatchNorm):
    """The arithmetic of SyncBatchNorm."""


def _group(norm: Synchronized) -> Any:
    """The processes that share the batch, if there are several. No user's method can hide this."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    group = norm.process_group or distributed.group.WORLD
    return group if distributed.get_world_size(group) > 1 else None


class BatchNorm1d(BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(BatchNorm, nn.BatchNorm3d):
    pass


class InstanceNorm(_InstanceNorm):
    """What the instance norms share."""

    @_scripted_as(_InstanceNorm.forward)
    def forward(self, input: Tensor) -> Tensor:
        return _as_leaf(self, input) if _is_leaf(self, input) else super().forward(input)

    @_scripted_as(_InstanceNorm._apply_instance_norm)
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
