"""The functions of batch norm."""

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.primitives.batch_norm.executors import BatchNormBackward, BatchNormForward
from amd_backend.primitives.norm import Gradients, Saved, check_saved, save

_forward = Operation(BatchNormForward, "y", ("axis", "eps", "activation", "momentum", "training"))
_backward = Operation(
    BatchNormBackward, "dx", ("forward", "params"), kept=("x", "scale", "workspace")
)


def batch_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    activation: str | None = None,
    out: Out = None,
) -> Array:
    """activation(scale * (x - mean) / sqrt(variance + eps) + shift), for each channel.

    `axis` is the channel axis, and the other arrays have one value for each channel. `mean` and
    `variance` are computed from x unless they are given. `activation` is None or "relu".
    """
    inputs = {"x": x, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return _forward(inputs, (axis, eps, activation, 0.0, False), out).results["y"]


def batch_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    activation: str | None = None,
    running_mean: Array | None = None,
    running_variance: Array | None = None,
    momentum: float = 0.1,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`batch_norm`, and what `batch_norm_backward` needs.

    The running statistics move in place, by `momentum`, towards the batch's mean and its unbiased
    variance.
    """
    inputs = {
        "x": x,
        "scale": scale,
        "shift": shift,
        "mean": mean,
        "variance": variance,
        "running_mean": running_mean,
        "running_variance": running_variance,
    }
    outcome = _forward(inputs, (axis, eps, activation, momentum, True), out)
    return save("batch_norm_forward", inputs, outcome)


def batch_norm_backward(
    dy: Array, saved: Saved, *, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `batch_norm_forward`. `params=False` skips dscale and dshift."""
    check_saved(saved, "batch_norm_forward")
    inputs = {"dy": dy, "x": saved.x, "scale": saved.scale, "workspace": saved.workspace}
    return Gradients.of(_backward(inputs, (saved._forward, params), out))
