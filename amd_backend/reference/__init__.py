"""Each primitive's formula in float64, for checking. No primitive ever calls these.

They take arrays of any real type, and return their results unrounded, by name.
"""

from amd_backend.reference.batch_norm import batch_norm_backward, batch_norm_forward
from amd_backend.reference.layer_norm import layer_norm_backward, layer_norm_forward
from amd_backend.reference.reorder import reorder

__all__ = [
    "batch_norm_backward",
    "batch_norm_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "reorder",
]
