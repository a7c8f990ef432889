"""Each primitive's formula in float64, for checking. No primitive ever calls these.

They take arrays of any real type, and return their results unrounded, by name. All but reorder
leave post-ops and the result's scales to `epilogue`, and layer norm takes x plus any residual.
"""

from amd_backend.reference.batch_norm import batch_norm_backward, batch_norm_forward
from amd_backend.reference.elementwise import (
    binary,
    eltwise,
    eltwise_backward,
    prelu,
    prelu_backward,
    select,
    shuffle,
    shuffle_backward,
    weighted_sum,
)
from amd_backend.reference.group_norm import group_norm_backward, group_norm_forward
from amd_backend.reference.layer_norm import layer_norm_backward, layer_norm_forward
from amd_backend.reference.post_ops import epilogue
from amd_backend.reference.reduce import reduce
from amd_backend.reference.reorder import pack, reorder, unpack
from amd_backend.reference.softmax import softmax, softmax_backward
from amd_backend.reference.windows import (
    lrn_backward,
    lrn_forward,
    pool_backward,
    pool_forward,
    resample,
    resample_backward,
)

__all__ = [
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "eltwise",
    "eltwise_backward",
    "epilogue",
    "group_norm_backward",
    "group_norm_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "lrn_backward",
    "lrn_forward",
    "pack",
    "pool_backward",
    "pool_forward",
    "prelu",
    "prelu_backward",
    "reduce",
    "reorder",
    "resample",
    "resample_backward",
    "select",
    "shuffle",
    "shuffle_backward",
    "softmax",
    "softmax_backward",
    "unpack",
    "weighted_sum",
]
