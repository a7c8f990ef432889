"""oneDNN's primitives for AMD GPUs, on CuPy and NumPy arrays."""

from amd_backend import post
from amd_backend.core.explain import explain
from amd_backend.core.layout import Layout
from amd_backend.core.packed import Packed
from amd_backend.devices import BackendError
from amd_backend.primitives.batch_norm.executors import BatchNormBackward, BatchNormForward
from amd_backend.primitives.batch_norm.functions import (
    batch_norm,
    batch_norm_backward,
    batch_norm_forward,
)
from amd_backend.primitives.group_norm.executors import GroupNormBackward, GroupNormForward
from amd_backend.primitives.group_norm.functions import (
    group_norm,
    group_norm_backward,
    group_norm_forward,
)
from amd_backend.primitives.layer_norm.executors import LayerNormBackward, LayerNormForward
from amd_backend.primitives.layer_norm.functions import (
    layer_norm,
    layer_norm_backward,
    layer_norm_forward,
    rms_norm,
    rms_norm_backward,
    rms_norm_forward,
)
from amd_backend.primitives.reorder.executors import Reorder
from amd_backend.primitives.reorder.functions import reorder

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "BatchNormBackward",
    "BatchNormForward",
    "GroupNormBackward",
    "GroupNormForward",
    "LayerNormBackward",
    "LayerNormForward",
    "Layout",
    "Packed",
    "Reorder",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_forward",
    "explain",
    "group_norm",
    "group_norm_backward",
    "group_norm_forward",
    "layer_norm",
    "layer_norm_backward",
    "layer_norm_forward",
    "post",
    "reorder",
    "rms_norm",
    "rms_norm_backward",
    "rms_norm_forward",
]
