"""Layer norm and RMS norm."""

from typing import Any

from amd_backend.reference.norm import Normalized, Values, f64, total


def normalized_rows(
    x: Any,
    axis: int = -1,
    eps: float = 1e-5,
    mean: Any = None,
    variance: Any = None,
    rms: bool = False,
) -> Normalized:
    return Normalized(x, tuple(range(axis % x.ndim, x.ndim)), eps, mean, variance, not rms)


def layer_norm_forward(
    x: Any, scale: Any = None, shift: Any = None, **options: Any
) -> dict[str, Values]:
    """y, mean and variance. The options are axis, eps, mean, variance and rms."""
    rows = normalized_rows(x, **options)
    return {
        "y": f64(scale, 1) * rows.h + f64(shift),
        "mean": rows.mean.squeeze(rows.axes),
        "variance": rows.variance.squeeze(rows.axes),
    }


def layer_norm_backward(
    dy: Any, x: Any, scale: Any = None, *, add_to_dx: Any = None, **options: Any
) -> dict[str, Values]:
    """dx, dresidual, dscale and dshift. The options are those of the forward pass."""
    rows, dy = normalized_rows(x, **options), f64(dy)
    leading = tuple(range(rows.axes[0]))
    dx = rows.input_gradient(dy * f64(scale, 1)) + f64(add_to_dx)
    return {
        "dx": dx,
        "dresidual": dx,
        "dscale": total(dy * rows.h, leading),
        "dshift": total(dy, leading),
    }
