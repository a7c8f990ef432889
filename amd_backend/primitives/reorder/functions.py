"""The function of reorder."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.options import as_integers
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.reorder.executors import Reorder

_reorder = Operation(Reorder, "y", ("x",), ("layout", "dtype", "group", "saturate"))


def reorder(
    x: Array,
    layout: str | None = None,
    *,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    group: Sequence[int] | None = None,
    saturate: bool = True,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(src_scale * (x - src_zero_point)) / dst_scale + dst_zero_point).

    `layout` is a format tag such as "nhwc". It names logical axes and changes only the memory
    order, so the result of that one has shape (N, C, H, W) and channels-last strides. With neither
    `layout` nor `out`, the result is row-major. A blocked or 4-bit result is a Packed.

    Scales and zero points are numbers or arrays that broadcast. With `group`, one of their entries
    serves that many elements along each axis. fp8 results saturate unless `saturate` is False.
    """
    quantities = None
    if not (src_scale is src_zero_point is dst_scale is dst_zero_point is None):
        quantities = {"src_scale": src_scale, "src_zero_point": src_zero_point}
        quantities |= {"dst_scale": dst_scale, "dst_zero_point": dst_zero_point}
    options = layout, dtype, None if group is None else as_integers("group", group), saturate
    return _reorder.run((x,), options, out, post_ops, quantities)[0]["y"]
