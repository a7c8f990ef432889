"""Any PyTorch model on this library's kernels. See docs/torch.md."""

from amd_backend.torch.conversion import convert, revert
from amd_backend.torch.dispatcher import disable, enable
from amd_backend.torch.functional import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from amd_backend.torch.fusion import fusions
from amd_backend.torch.modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from amd_backend.torch.recurrent import GRU, LSTM, RNN
from amd_backend.torch.synchronization import SyncBatchNorm
from amd_backend.torch.tally import report

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
    "SyncBatchNorm",
    "batch_norm",
    "convert",
    "disable",
    "enable",
    "fusions",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "report",
    "revert",
    "rms_norm",
]

# So that pickles name the modules by their public path.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
