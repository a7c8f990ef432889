"""The function of reorder."""

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.primitives.reorder.executors import Reorder

_reorder = Operation(Reorder, "y", ("layout", "dtype"))


def reorder(
    x: Array, layout: str | None = None, *, dtype: DTypeLike = None, out: Out = None
) -> Array:
    """A copy of x with the same shape, in another memory order or type.

    `layout` is a format tag such as "nhwc". It names logical axes, so the result of that one has
    shape (N, C, H, W) and channels-last strides. With neither `layout` nor `out`, the result is
    row-major.
    """
    return _reorder({"x": x}, (layout, dtype), out).results["y"]
