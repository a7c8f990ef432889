"""Batch norm."""

from typing import Any

from amd_backend.reference.norm import Normalized, Values, activated, f64, through_activation, total


def normalized_channels(
    x: Any, axis: int = 1, eps: float = 1e-5, mean: Any = None, variance: Any = None
) -> Normalized:
    others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
    return Normalized(x, others, eps, mean, variance)


def per_channel(channels: Normalized, values: Any, default: float) -> Values:
    return default if values is None else f64(values).reshape(channels.mean.shape)


def before_activation(channels: Normalized, scale: Any, shift: Any, residual: Any) -> Values:
    z = per_channel(channels, scale, 1) * channels.h + per_channel(channels, shift, 0)
    return z + f64(residual)


def batch_norm_forward(
    x: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    residual: Any = None,
    activation: str | None = None,
    running_mean: Any = None,
    running_variance: Any = None,
    momentum: float = 0.1,
    **options: Any,
) -> dict[str, Values]:
    """y, mean, variance and any running statistics. Options: axis, eps, mean and variance."""
    channels = normalized_channels(x, **options)
    y = activated(before_activation(channels, scale, shift, residual), activation)
    mean, variance = channels.mean.ravel(), channels.variance.ravel()
    results = {"y": y, "mean": mean, "variance": variance}
    if running_mean is not None:
        step = momentum if channels.count else 0
        unbiased = variance * channels.count / max(channels.count - 1, 1)
        results["running_mean"] = (1 - step) * f64(running_mean) + step * mean
        results["running_variance"] = (1 - step) * f64(running_variance) + step * unbiased
    return results


def batch_norm_backward(
    dy: Any,
    x: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    residual: Any = None,
    activation: str | None = None,
    relu_result: Any = None,
    **options: Any,
) -> dict[str, Values]:
    """dx, dresidual, dscale and dshift.

    After a ReLU or ReLU6, `relu_result` may be the forward pass's y, which then says what passed.
    """
    channels = normalized_channels(x, **options)
    if relu_result is None:
        z = before_activation(channels, scale, shift, residual)
    else:
        z, activation = f64(relu_result), activation or "relu"
    g = through_activation(f64(dy), z, activation)
    return {
        "dx": per_channel(channels, scale, 1) * channels.input_gradient(g),
        "dresidual": g,
        "dscale": total(g * channels.h, channels.axes),
        "dshift": total(g, channels.axes),
    }
