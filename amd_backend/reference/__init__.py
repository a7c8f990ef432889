"""Each primitive's formula in float64, for checking. No primitive ever calls these.

They take arrays of any real type, and return their results unrounded, by name. The norms leave
their scales and post-ops to `epilogue`, and layer norm takes x with any residual already added.
"""

from amd_backend.reference.batch_norm import batch_norm_backward, batch_norm_forward
from amd_backend.reference.group_norm import group_norm_backward, group_norm_forward
from amd_backend.reference.layer_norm import layer_norm_backward, layer_norm_forward
from amd_backend.reference.post_ops import epilogue
from amd_backend.reference.reorder import pack, reorder, unpack

__all__ = [
    "batch_norm_backward",
    "batch_norm_forward",
    "epilogue",
    "group_norm_backward",
    "group_norm_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "pack",
    "reorder",
    "unpack",
]
