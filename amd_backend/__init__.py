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
from amd_backend.primitives.elementwise.binary import Binary, Select, binary, select
from amd_backend.primitives.elementwise.eltwise import (
    Eltwise,
    EltwiseBackward,
    eltwise,
    eltwise_backward,
)
from amd_backend.primitives.elementwise.weighted_sum import WeightedSum, weighted_sum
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
from amd_backend.primitives.lrn.executors import LrnBackward, LrnForward
from amd_backend.primitives.lrn.functions import lrn, lrn_backward, lrn_forward
from amd_backend.primitives.pool.executors import PoolBackward, PoolForward
from amd_backend.primitives.pool.functions import pool, pool_backward, pool_forward
from amd_backend.primitives.prelu.executors import PRelu, PReluBackward
from amd_backend.primitives.prelu.functions import prelu, prelu_backward
from amd_backend.primitives.reduce.executors import Reduce
from amd_backend.primitives.reduce.functions import reduce
from amd_backend.primitives.reorder.executors import Reorder
from amd_backend.primitives.reorder.functions import reorder
from amd_backend.primitives.resample.executors import Resample, ResampleBackward
from amd_backend.primitives.resample.functions import resample, resample_backward
from amd_backend.primitives.shuffle import Shuffle, ShuffleBackward, shuffle, shuffle_backward
from amd_backend.primitives.softmax.executors import Softmax, SoftmaxBackward
from amd_backend.primitives.softmax.functions import softmax, softmax_backward

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "Eltwise",
    "EltwiseBackward",
    "GroupNormBackward",
    "GroupNormForward",
    "LayerNormBackward",
    "LayerNormForward",
    "Layout",
    "LrnBackward",
    "LrnForward",
    "PRelu",
    "PReluBackward",
    "Packed",
    "PoolBackward",
    "PoolForward",
    "Reduce",
    "Reorder",
    "Resample",
    "ResampleBackward",
    "Select",
    "Shuffle",
    "ShuffleBackward",
    "Softmax",
    "SoftmaxBackward",
    "WeightedSum",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "eltwise",
    "eltwise_backward",
    "explain",
    "group_norm",
    "group_norm_backward",
    "group_norm_forward",
    "layer_norm",
    "layer_norm_backward",
    "layer_norm_forward",
    "lrn",
    "lrn_backward",
    "lrn_forward",
    "pool",
    "pool_backward",
    "pool_forward",
    "post",
    "prelu",
    "prelu_backward",
    "reduce",
    "reorder",
    "resample",
    "resample_backward",
    "rms_norm",
    "rms_norm_backward",
    "rms_norm_forward",
    "select",
    "shuffle",
    "shuffle_backward",
    "softmax",
    "softmax_backward",
    "weighted_sum",
]
