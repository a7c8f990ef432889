"""Each primitive's formula in float64, for checking. No primitive ever calls these.

They take arrays of any real type, and return their results unrounded, by name. All but reorder
leave post-ops and the result's scales to `epilogue`, and layer norm takes x plus any residual.
"""

from amd_backend.reference.batch_norm import batch_norm_backward, batch_norm_forward
from amd_backend.reference.binary import binary, select
from amd_backend.reference.concat import concat
from amd_backend.reference.convolution import (
    convolution_backward,
    convolution_forward,
    deconvolution_backward,
    deconvolution_forward,
)
from amd_backend.reference.eltwise import eltwise, eltwise_backward
from amd_backend.reference.group_norm import group_norm_backward, group_norm_forward
from amd_backend.reference.layer_norm import layer_norm_backward, layer_norm_forward
from amd_backend.reference.lrn import lrn_backward, lrn_forward
from amd_backend.reference.matmul import matmul
from amd_backend.reference.pool import pool_backward, pool_forward
from amd_backend.reference.post_ops import epilogue
from amd_backend.reference.prelu import prelu, prelu_backward
from amd_backend.reference.reduce import reduce
from amd_backend.reference.reorder import pack, reorder, unpack
from amd_backend.reference.resample import resample, resample_backward
from amd_backend.reference.rnn import rnn_backward, rnn_forward
from amd_backend.reference.shuffle import shuffle, shuffle_backward
from amd_backend.reference.softmax import softmax, softmax_backward
from amd_backend.reference.weighted_sum import weighted_sum

__all__ = [
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "concat",
    "convolution_backward",
    "convolution_forward",
    "deconvolution_backward",
    "deconvolution_forward",
    "eltwise",
    "eltwise_backward",
    "epilogue",
    "group_norm_backward",
    "group_norm_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "lrn_backward",
    "lrn_forward",
    "matmul",
    "pack",
    "pool_backward",
    "pool_forward",
    "prelu",
    "prelu_backward",
    "reduce",
    "reorder",
    "resample",
    "resample_backward",
    "rnn_backward",
    "rnn_forward",
    "select",
    "shuffle",
    "shuffle_backward",
    "softmax",
    "softmax_backward",
    "unpack",
    "weighted_sum",
]
