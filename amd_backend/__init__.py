"""oneDNN's primitives for AMD GPUs, on CuPy and NumPy arrays."""

from amd_backend import post
from amd_backend.autotune import tuning
from amd_backend.core.explain import explain
from amd_backend.core.layout import Layout
from amd_backend.core.packed import Packed
from amd_backend.devices import BackendError
from amd_backend.primitives.batch_norm.functions import (
    BatchNormBackward,
    BatchNormForward,
    batch_norm,
    batch_norm_backward,
    batch_norm_forward,
)
from amd_backend.primitives.binary import Binary, Select, binary, select
from amd_backend.primitives.concat import Concat, concat
from amd_backend.primitives.convolution.functions import (
    ConvolutionBackward,
    ConvolutionForward,
    DeconvolutionBackward,
    DeconvolutionForward,
    convolution,
    convolution_backward,
    convolution_forward,
    deconvolution,
    deconvolution_backward,
    deconvolution_forward,
)
from amd_backend.primitives.eltwise import Eltwise, EltwiseBackward, eltwise, eltwise_backward
from amd_backend.primitives.group_norm.functions import (
    GroupNormBackward,
    GroupNormForward,
    group_norm,
    group_norm_backward,
    group_norm_forward,
)
from amd_backend.primitives.layer_norm.functions import (
    LayerNormBackward,
    LayerNormForward,
    layer_norm,
    layer_norm_backward,
    layer_norm_forward,
    rms_norm,
    rms_norm_backward,
    rms_norm_forward,
)
from amd_backend.primitives.lrn import LrnBackward, LrnForward, lrn, lrn_backward, lrn_forward
from amd_backend.primitives.matmul import Matmul, matmul
from amd_backend.primitives.pool import PoolBackward, PoolForward, pool, pool_backward, pool_forward
from amd_backend.primitives.prelu import PRelu, PReluBackward, prelu, prelu_backward
from amd_backend.primitives.reduce import Reduce, reduce
from amd_backend.primitives.reorder import Reorder, reorder
from amd_backend.primitives.resample import Resample, ResampleBackward, resample, resample_backward
from amd_backend.primitives.rnn.functions import (
    RnnBackward,
    RnnForward,
    rnn,
    rnn_backward,
    rnn_forward,
)
from amd_backend.primitives.shuffle import Shuffle, ShuffleBackward, shuffle, shuffle_backward
from amd_backend.primitives.softmax import Softmax, SoftmaxBackward, softmax, softmax_backward
from amd_backend.primitives.weighted_sum import WeightedSum, weighted_sum

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "Concat",
    "ConvolutionBackward",
    "ConvolutionForward",
    "DeconvolutionBackward",
    "DeconvolutionForward",
    "Eltwise",
    "EltwiseBackward",
    "GroupNormBackward",
    "GroupNormForward",
    "LayerNormBackward",
    "LayerNormForward",
    "Layout",
    "LrnBackward",
    "LrnForward",
    "Matmul",
    "PRelu",
    "PReluBackward",
    "Packed",
    "PoolBackward",
    "PoolForward",
    "Reduce",
    "Reorder",
    "Resample",
    "ResampleBackward",
    "RnnBackward",
    "RnnForward",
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
    "concat",
    "convolution",
    "convolution_backward",
    "convolution_forward",
    "deconvolution",
    "deconvolution_backward",
    "deconvolution_forward",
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
    "matmul",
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
    "rnn",
    "rnn_backward",
    "rnn_forward",
    "select",
    "shuffle",
    "shuffle_backward",
    "softmax",
    "softmax_backward",
    "tuning",
    "weighted_sum",
]
