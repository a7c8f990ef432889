"""What passes from a forward function to its backward function, and what that returns."""

from dataclasses import dataclass, field
from typing import Any

from amd_backend.core.arrays import Array, describe
from amd_backend.core.calls import Out, Outcome
from amd_backend.core.dtypes import FLOATS
from amd_backend.core.executor import Executor
from amd_backend.devices import Device, DeviceLike, resolve_device


@dataclass(slots=True, eq=False)
class Saved:
    """What a forward pass keeps for its backward pass. What a primitive does not keep is None."""

    x: Array
    """The array that was normalized: a reference, not a copy. After a residual, the sum."""
    scale: Array | None
    mean: Array | None
    """None for RMS norm."""
    variance: Array
    """Biased, and without eps. For RMS norm, the mean of the squares."""
    workspace: Array | None
    """Bytes, as the executor's `partition` describes them."""
    dst_scale: Array | None
    """Each row's scale, if it was dynamic."""
    _forward: Executor = field(repr=False)
    _function: str = field(repr=False)
    _overwrote_x: bool = field(repr=False)
    shift: Array | None = None
    """Group norm's, from which backward works out the activation's input."""


@dataclass(slots=True, eq=False)
class Gradients:
    """Each has its input's dtype and shape, or is None if there was no such input."""

    dx: Array
    dscale: Array | None = None
    dshift: Array | None = None
    dresidual: Array | None = None
    dslope: Array | None = None

    @staticmethod
    def of(outcome: Outcome) -> "Gradients":
        get = outcome[0].get
        return Gradients(get("dx"), get("dscale"), get("dshift"), get("dresidual"), get("dslope"))


def save(
    function: str, x: Array | None, scale: Array | None, out: Out, outcome: Outcome
) -> tuple[Array, Saved]:
    """The two results of a forward function."""
    results, call = outcome
    y, get = results["y"], results.get
    overwrote = out is not None and "x" not in results and _share_an_address(x, y)
    mean, variance, workspace, scales = (
        get("mean"),
        get("variance"),
        get("workspace"),
        get("dst_scale"),
    )
    return y, Saved(
        get("x", x), scale, mean, variance, workspace, scales, call.executor, function, overwrote
    )


def _share_an_address(x: Array | None, y: Array) -> bool:
    return x is not None and 0 not in x.shape and describe(x, "x")[1] == describe(y, "y")[1]


def backward_device(forward: Any, kind: type[Executor], device: DeviceLike) -> Device:
    """The device of a forward executor, once it is seen to allow a backward pass there."""
    if not isinstance(forward, kind):
        raise TypeError(f"forward is a {type(forward).__name__}; it must be a {kind.__name__}")
    if not forward._training:
        raise ValueError("forward was built with training=False; backward needs training=True")
    layouts = forward._ports.layouts
    if forward._ports.post_ops:
        raise ValueError("the forward pass had post_ops; only one without them has a backward pass")
    for name in ("x", "residual", "y"):
        if name in layouts and layouts[name].element not in FLOATS:
            raise ValueError(
                f"the forward pass had a quantized {name}, of type {layouts[name].dtype}; only one "
                "in float types has a backward pass"
            )
    if device is not None and (other := resolve_device(device).name) != forward.device:
        raise ValueError(f"dy is on {other}; it must be on {forward.device}, like the forward pass")
    return forward._device


def check_saved(saved: Saved, function: str) -> None:
    """Refuses what the backward pass of `function` cannot use."""
    if not isinstance(saved, Saved):
        raise TypeError(f"saved is a {type(saved).__name__}; it must come from {function}")
    if saved._function != function:
        raise ValueError(f"saved comes from {saved._function}; it must come from {function}")
    if saved._overwrote_x:
        raise ValueError(
            f"saved.x was overwritten by the result of {function}; backward needs it, so give "
            "the forward pass another out"
        )
