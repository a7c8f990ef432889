"""Batch norm."""

from typing import Any

import numpy as np

from amd_backend.reference.norm import Normalized, Values, f64, total


def normalized_channels(
    x: Any, axis: int = 1, eps: float = 1e-5, mean: Any = None, variance: Any = None
) -> Normalized:
    others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
    return Normalized(x, others, eps, mean, variance)


def per_channel(channels: Normalized, values: Any, default: float) -> Values:
    return default if values is None else f64(values).reshape(channels.mean.shape)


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
    y = per_channel(channels, scale, 1) * channels.h + per_channel(channels, shift, 0)
    y = y + f64(residual)
    mean, variance = channels.mean.ravel(), channels.variance.ravel()
    results = {"y": np.maximum(y, 0) if activation else y, "mean": mean, "variance": variance}
    if running_mean is not None:
        step = momentum if channels.count else 0
        unbiased = variance * channels.count / max(channels.count - 1, 1)
        results["running_mean"] = (1 - step) * f64(running_mean) + step * mean
        results["running_variance"] = (1 - step) * f64(running_variance) + step * unbiased
    return results


def batch_norm_backward(
    dy: Any, x: Any, scale: Any = None, *, relu_result: Any = None, **options: Any
) -> dict[str, Values]:
    """dx, dresidual, dscale and dshift. After a ReLU, `relu_result` is the forward pass's y."""
    channels = normalized_channels(x, **options)
    g = f64(dy) if relu_result is None else np.where(f64(relu_result) <= 0, 0, f64(dy))
    return {
        "dx": per_channel(channels, scale, 1) * channels.input_gradient(g),
        "dresidual": g,
        "dscale": total(g * channels.h, channels.axes),
        "dshift": total(g, channels.axes),
    }
