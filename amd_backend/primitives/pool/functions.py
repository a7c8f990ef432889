"""The functions of pooling."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.options import hashable
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.pool.executors import Extents, Padding, PoolBackward, PoolForward
from amd_backend.primitives.training import Gradients, Saved, check_saved, save

_OPTIONS = ("op", "kernel", "stride", "padding", "dilation", "axis", "dtype", "training")
_forward = Operation(PoolForward, "y", ("x",), _OPTIONS)
_backward = Operation(PoolBackward, "dx", ("dy", "workspace"), ("forward",), ("workspace",))


def pool(
    x: Array,
    op: str,
    kernel: Extents,
    stride: Extents | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops of the "max", "avg_include_padding" or "avg_exclude_padding" of each window.

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. `kernel`, `stride` (by default
    the kernel), `padding` and `dilation` are each an integer or a list with one for each spatial
    axis. In a list, a padding may be a pair: (before, after).
    """
    options = op, *map(hashable, (kernel, stride, padding, dilation)), axis, dtype, False
    return _forward.run((x,), options, out, post_ops)[0]["y"]


def pool_forward(
    x: Array,
    op: str,
    kernel: Extents,
    stride: Extents | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> tuple[Array, Saved]:
    """`pool`, and what `pool_backward` needs, which does not include x."""
    options = op, *map(hashable, (kernel, stride, padding, dilation)), axis, dtype, True
    outcome = _forward.run((x,), options, out, post_ops)
    return save("pool_forward", None, None, out, outcome, ("workspace",))


def pool_backward(dy: Array, saved: Saved, *, out: Out = None) -> Gradients:
    """The gradient of `pool_forward`. Of equal maxima, the first takes it all."""
    check_saved(saved, "pool_forward")
    return Gradients.of(_backward.run((dy, saved.workspace), (saved._forward,), out))
