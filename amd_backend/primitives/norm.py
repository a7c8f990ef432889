"""What the norms share: their results, their checks and their statistics."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amd_backend.core.arrays import Array, describe
from amd_backend.core.calls import Out, Outcome
from amd_backend.core.dtypes import BYTE_INTEGERS, FLOATS, DType
from amd_backend.core.executor import Executor
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.options import as_number
from amd_backend.devices import Device, DeviceLike, resolve_device
from amd_backend.primitives import tuning

INPUT_TYPES = (*FLOATS, *BYTE_INTEGERS)


@dataclass(slots=True, eq=False)
class Saved:
    """What a forward pass keeps for its backward pass."""

    x: Array
    """The array that was normalized: a reference, not a copy. After a residual, the sum."""
    scale: Array | None
    mean: Array | None
    """None for RMS norm."""
    variance: Array
    """Biased, and without eps. For RMS norm, the mean of the squares."""
    workspace: Array | None
    """Batch norm's bytes, as the executor's `partition` describes them."""
    dst_scale: Array | None
    """Each row's scale, if it was dynamic."""
    _forward: Executor = field(repr=False)
    _function: str = field(repr=False)
    _overwrote_x: bool = field(repr=False)


@dataclass(slots=True, eq=False)
class Gradients:
    """Each has its input's dtype and shape, or is None if there was no such input."""

    dx: Array
    dscale: Array | None = None
    dshift: Array | None = None
    dresidual: Array | None = None

    @staticmethod
    def of(outcome: Outcome) -> "Gradients":
        get = outcome[0].get
        return Gradients(get("dx"), get("dscale"), get("dshift"), get("dresidual"))


def save(
    function: str, x: Array, scale: Array | None, out: Out, outcome: Outcome
) -> tuple[Array, Saved]:
    """The two results of a forward function."""
    results, forward = outcome
    y, get = results["y"], results.get
    overwrote = out is not None and "x" not in results and _share_an_address(x, y)
    mean, variance, workspace, scales = (
        get("mean"),
        get("variance"),
        get("workspace"),
        get("dst_scale"),
    )
    return y, Saved(
        get("x", x), scale, mean, variance, workspace, scales, forward, function, overwrote
    )


def _share_an_address(x: Array, y: Array) -> bool:
    return 0 not in x.shape and describe(x, "x")[1] == describe(y, "y")[1]


def backward_device(forward: Any, kind: type[Executor], device: DeviceLike) -> Device:
    """The device of a forward executor, once it is seen to allow a backward pass there."""
    if not isinstance(forward, kind):
        raise TypeError(f"forward is a {type(forward).__name__}; it must be a {kind.__name__}")
    if "variance" not in forward._ports.produced:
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


def check_eps(eps: float, real: DType) -> float:
    return as_number("eps", eps, 0, float(np.finfo(real.numpy).max))


def pack_for(element: DType, run: int) -> int:
    """The elements in a pack, for data that is contiguous in runs of this length.

    The widest has at least four elements, because the ReLU record spends a byte on each pack.
    """
    widest = min(8, max(4, VECTOR_BYTES // element.itemsize))
    return next(pack for pack in (widest, widest // 2, widest // 4, 1) if run % pack == 0)


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population. Shrunk squares have room for the first batch's worst pivot."""
    grow = 2.0 ** math.ceil(math.log2(max(count, 1) * 4 * tuning.MAX_BATCH) / 2)
    inverse_count = 1 / count if count else 0.0
    return {
        "inverse_count": inverse_count,
        "shrink": 1 / grow,
        "grow": grow,
        "square_weight": grow * grow * inverse_count,
        "eps": eps,
    }
