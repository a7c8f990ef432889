"""What passes from a forward function to its backward function, and what that returns."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from amd_backend.core.arrays import Array, describe, libraries
from amd_backend.core.calls import Out, Outcome
from amd_backend.core.dtypes import FLOATS
from amd_backend.core.executor import Executor
from amd_backend.core.libraries import dynamo
from amd_backend.core.packed import unpacked
from amd_backend.devices import Device, DeviceLike, resolve_device

_Version = tuple[str, weakref.ref[Any], int]
"""A field of Saved, its tensor, and the version then. Clearing the field frees the tensor."""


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
    _versions: Sequence[_Version] = field(default=(), repr=False)

    def __copy__(self) -> "Saved":
        return replace(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Saved cannot be pickled or deep-copied, because it is tied to its arrays' memory "
            f"and to this process's kernels; keep the inputs, and call {self._function} again"
        )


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
    function: str,
    x: Array | None,
    scale: Array | None,
    out: Out,
    outcome: Outcome,
    read: Sequence[str],
    shift: Array | None = None,
) -> tuple[Array, Saved]:
    """The two results of a forward function. `read` names the fields that backward reads."""
    results, call = outcome
    y, get = results["y"], results.get
    overwrote = out is not None and "x" not in results and _share_an_address(x, y)
    mean, variance, workspace, scales = (
        get("mean"),
        get("variance"),
        get("workspace"),
        get("dst_scale"),
    )
    x, forward = get("x", x), call.executor
    saved = Saved(x, scale, mean, variance, workspace, scales, forward, function, overwrote, shift)
    if call.has_versions:
        saved._versions = _versions_of(saved, read)
    return y, saved


def _versions_of(saved: Saved, names: Sequence[str]) -> list[_Version]:
    if dynamo.is_active():
        return dynamo.outside(_versions_of)(saved, names)
    versions = []
    for name in names:
        array = unpacked(getattr(saved, name))
        if array is not None and (version := libraries[type(array)].version(array)) is not None:
            versions.append((name, weakref.ref(array), version))
    return versions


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
    if saved._versions:
        _check_versions(saved)


def _check_versions(saved: Saved) -> None:
    if dynamo.is_active():
        return dynamo.outside(_check_versions)(saved)
    for name, reference, version in saved._versions:
        array = reference()
        if array is None or array is not unpacked(getattr(saved, name)):
            continue  # the caller has put another array in the field
        if (now := libraries[type(array)].version(array)) != version:
            raise RuntimeError(
                f"saved.{name} has been modified by an inplace operation since {saved._function} "
                f"(it is at version {now}, and was at {version}); backward needs it unchanged"
            )
