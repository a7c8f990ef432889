"""The functions of softmax."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.softmax.executors import Softmax, SoftmaxBackward

_forward = Operation(Softmax, "y", ("x",), ("axis", "log", "dtype"))
_backward = Operation(SoftmaxBackward, "dx", ("dy", "y"), ("axis", "log"), required=2)


def softmax(
    x: Array,
    axis: int = -1,
    log: bool = False,
    *,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(src_scale * s) / dst_scale), where s is e^x over its sum along `axis`.

    With `log`, s is the logarithm of that. `src_scale` multiplies s, not x.
    """
    scales = None
    if not (src_scale is dst_scale is None):
        scales = {"src_scale": src_scale, "dst_scale": dst_scale}
    return _forward.run((x,), (axis, log, dtype), out, post_ops, scales)[0]["y"]


def softmax_backward(
    dy: Array, y: Array, axis: int = -1, log: bool = False, *, out: Out = None
) -> Array:
    """The gradient at x, in y's type and order, where y is softmax(x, axis, log)."""
    return _backward.run((dy, y), (axis, log), out)[0]["dx"]
