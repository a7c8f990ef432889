"""The functions of PReLU."""

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import DTypeLike
from amd_backend.primitives.elementwise.map import required
from amd_backend.primitives.prelu.executors import PRelu, PReluBackward
from amd_backend.primitives.training import Gradients

_forward = Operation(PRelu, "y", ("x",), ("axis", "dtype"))
_backward = Operation(PReluBackward, "dx", ("dy", "x", "slope"), ("axis",), required=3)


def prelu(
    x: Array,
    slope: Array | float,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """x where it is positive, and slope * x elsewhere.

    `slope` broadcasts to x as in NumPy, but a 1-D one lies along `axis`. By default that is
    whichever it fits of axis 1, as in PyTorch, and the last.
    """
    return _forward.run((x,), (axis, dtype), out, (), {"slope": required("slope", slope)})[0]["y"]


def prelu_backward(
    dy: Array, x: Array, slope: Array, *, axis: int | None = None, out: Out = None
) -> Gradients:
    """The gradients of `prelu`: dx and dslope."""
    return Gradients.of(_backward.run((dy, x, slope), (axis,), out))
