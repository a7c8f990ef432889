"""The functions of layer and RMS norm."""

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.primitives.layer_norm.executors import LayerNormBackward, LayerNormForward
from amd_backend.primitives.norm import Gradients, Saved, check_saved, save

_forward = Operation(LayerNormForward, "y", ("axis", "eps", "rms", "training"))
_backward = Operation(
    LayerNormBackward, "dx", ("forward", "params"), kept=("x", "scale", "mean", "variance")
)


def layer_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    out: Out = None,
) -> Array:
    """scale * (x - mean) / sqrt(variance + eps) + shift, over the axes from `axis` on.

    `scale` and `shift` have shape x.shape[axis:]. `mean` and `variance`, of shape x.shape[:axis],
    are computed from x unless they are given.
    """
    inputs = {"x": x, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return _forward(inputs, (axis, eps, False, False), out).results["y"]


def layer_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    mean: Array | None = None,
    variance: Array | None = None,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`layer_norm`, and what `layer_norm_backward` needs."""
    inputs = {"x": x, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return save("layer_norm_forward", inputs, _forward(inputs, (axis, eps, False, True), out))


def layer_norm_backward(
    dy: Array, saved: Saved, *, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `layer_norm_forward`. `params=False` skips dscale and dshift."""
    return _gradients("layer_norm_forward", dy, saved, params, out)


def rms_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    variance: Array | None = None,
    out: Out = None,
) -> Array:
    """scale * x / sqrt(variance + eps) + shift, over the axes from `axis` on.

    `variance` is the mean of x**2 unless it is given. Shapes are as in `layer_norm`.
    """
    inputs = {"x": x, "scale": scale, "shift": shift, "variance": variance}
    return _forward(inputs, (axis, eps, True, False), out).results["y"]


def rms_norm_forward(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    variance: Array | None = None,
    out: Out = None,
) -> tuple[Array, Saved]:
    """`rms_norm`, and what `rms_norm_backward` needs."""
    inputs = {"x": x, "scale": scale, "shift": shift, "variance": variance}
    return save("rms_norm_forward", inputs, _forward(inputs, (axis, eps, True, True), out))


def rms_norm_backward(
    dy: Array, saved: Saved, *, params: bool = True, out: Out = None
) -> Gradients:
    """The gradients of `rms_norm_forward`. `params=False` skips dscale and dshift."""
    return _gradients("rms_norm_forward", dy, saved, params, out)


def _gradients(function: str, dy: Array, saved: Saved, params: bool, out: Out) -> Gradients:
    check_saved(saved, function)
    inputs = {
        "dy": dy,
        "x": saved.x,
        "scale": saved.scale,
        "mean": saved.mean,
        "variance": saved.variance,
    }
    return Gradients.of(_backward(inputs, (saved._forward, params), out))
