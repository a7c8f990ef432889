"""The functions of local response normalization."""

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.primitives.lrn.executors import LrnBackward, LrnForward
from amd_backend.primitives.training import Gradients, Saved, check_saved, save

_OPTIONS = ("size", "alpha", "beta", "k", "mode", "axis", "training")
_forward = Operation(LrnForward, "y", ("x",), _OPTIONS)
_KEPT = ("x", "workspace")
_backward = Operation(LrnBackward, "dx", ("dy", *_KEPT), ("forward",), _KEPT)


def lrn(
    x: Array,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across_channels",
    axis: int = 1,
    out: Out = None,
) -> Array:
    """x * (k + alpha / n * sum(x**2)) ** -beta, with the sum over a window of n round each element.

    With `mode` "across_channels" the window is `size` channels, along `axis`. With "within_channel"
    it is `size` along each of 1 to 3 spatial axes.
    """
    return _forward.run((x,), (size, alpha, beta, k, mode, axis, False), out)[0]["y"]


def lrn_forward(
    x: Array,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across_channels",
    axis: int = 1,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`lrn`, and what `lrn_backward` needs."""
    outcome = _forward.run((x,), (size, alpha, beta, k, mode, axis, True), out)
    return save("lrn_forward", x, None, out, outcome, _KEPT)


def lrn_backward(dy: Array, saved: Saved, *, out: Out = None) -> Gradients:
    """The gradient of `lrn_forward`."""
    check_saved(saved, "lrn_forward")
    return Gradients.of(_backward.run((dy, saved.x, saved.workspace), (saved._forward,), out))
