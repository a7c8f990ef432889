"""The table of PyTorch's operators that `enable` serves: their planners, by primitive and name.

A planner has its operator's signature, with its defaults, which the dispatcher leaves out. It gives
results of the types and strides that PyTorch's kernel for that device would, and declines whatever
that kernel might refuse, so that the error is PyTorch's.
"""

from collections.abc import Callable, Hashable, Mapping

from amd_backend.torch.aten import (
    batch_norm,
    convolution,
    group_norm,
    layer_norm,
    pool,
    resample,
    softmax,
)
from amd_backend.torch.launcher import Recipe

TABLE: Mapping[str, Mapping[str, Callable[..., Recipe]]] = {
    "batch_norm": batch_norm.PLANNERS,
    "convolution": convolution.PLANNERS,
    "group_norm": group_norm.PLANNERS,
    "layer_norm": layer_norm.PLANNERS,
    "rms_norm": layer_norm.RMS_PLANNERS,
    "softmax": softmax.PLANNERS,
    "pool": pool.PLANNERS,
    "resample": resample.PLANNERS,
}

CIRCUMSTANCES: Mapping[str, Callable[[], Hashable]] = {"convolution": convolution.circumstances}
"""For the primitives whose planners take a further argument, the function that gives it."""
ALWAYS_PLANNED = ("convolution",)
"""For a new shape, PyTorch's own kernel takes longer than our plan."""
