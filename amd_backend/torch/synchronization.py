"""SyncBatchNorm, and the conversion of a model's batch norms to it."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from amd_backend.torch import fusion, mixing
from amd_backend.torch.modules import Synchronized


class SyncBatchNorm(Synchronized):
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
        """Makes each batch norm in the module one of these, in place, as `convert` would.

        Leaving one out would be wrong, so that is refused.
        """
        mixing.require_module(module)
        norms = {name: m for name, m in module.named_modules() if isinstance(m, _BatchNorm)}
        pending = {name: m for name, m in norms.items() if not isinstance(m, SyncBatchNorm)}
        for name, norm in pending.items():
            if reason := _obstacle(norm):
                raise TypeError(
                    f"{name or 'module'} is a {type(norm).__name__}, which cannot be synchronized "
                    f"because {reason}"
                )
        for norm in pending.values():
            mixing.reclass(norm, SyncBatchNorm)
        for norm in norms.values():
            norm.process_group = process_group
        for part in module.modules():
            if isinstance(part, fusion.Fused):
                fusion.fuse(part)  # its guards name the norms' old classes
        return module

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")


def _obstacle(norm: nn.Module) -> str:
    if isinstance(norm, nn.SyncBatchNorm):
        return mixing.norm_obstacle(norm, nn.SyncBatchNorm, SyncBatchNorm)
    return mixing.norm_obstacle(norm, _BatchNorm, SyncBatchNorm, "process_group")
