"""The functions of resampling."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.options import hashable
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.resample.executors import Resample, ResampleBackward

_forward = Operation(Resample, "y", ("x",), ("size", "mode", "axis", "dtype"))
_backward = Operation(ResampleBackward, "dx", ("dy",), ("size", "mode", "axis", "dtype"))


def resample(
    x: Array,
    size: int | Sequence[int],
    mode: str,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops of x, stretched to `size` along its spatial axes, by "nearest" or "linear".

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. The modes are PyTorch's
    "nearest-exact", and its linear ones with align_corners=False.
    """
    return _forward.run((x,), (hashable(size), mode, axis, dtype), out, post_ops)[0]["y"]


def resample_backward(
    dy: Array,
    size: int | Sequence[int],
    mode: str,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """The gradient of `resample`. Here too `size` is the result's: the spatial extents of x."""
    return _backward.run((dy,), (hashable(size), mode, axis, dtype), out)[0]["dx"]
