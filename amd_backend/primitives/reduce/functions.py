"""The function of reduce."""

from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.options import axis_tuple
from amd_backend.core.post_ops import PostOp
from amd_backend.primitives.reduce.executors import Reduce

_reduce = Operation(Reduce, "y", ("x",), ("op", "axis", "keepdims", "p", "eps", "dtype"))


def reduce(
    x: Array,
    op: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2,
    eps: float = 0,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(op of x)), over one axis, several, or by default all.

    `op` is "max", "min", "sum", "mul" or "mean", or a norm. With s the sum of |x|^p,
    "norm_lp_power_p_max" is max(s, eps) and "norm_lp_power_p_sum" is s + eps, and "norm_lp_max" and
    "norm_lp_sum" are their p-th roots.

    Unless `dtype` or `out` gives a type, floats and extremes keep x's. Of integers, sums and
    products are s64, and means and norms are floats.
    """
    if axis is not None and type(axis) is not int:
        axis = axis_tuple(axis)
    return _reduce.run((x,), (op, axis, keepdims, p, eps, dtype), out, post_ops)[0]["y"]
