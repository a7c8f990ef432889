"""Nearest and linear upsampling, in 1 to 3 dimensions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from amd_backend.primitives.resample import Places, ResampleBackwardOp, ResampleOp
from amd_backend.torch.aten import checks
from amd_backend.torch.formats import ROW_MAJOR, blank, suggested_format
from amd_backend.torch.launcher import Recipe, layout_of, require

Extents = Sequence[int]
_MANY_OUTPUTS = {"nearest": 64, "nearest_floor": 64, "linear": 1024}
"""Of one channels-last input, whose gradient one thread sums."""


def _options(mode: str, inputs: Extents, outputs: Extents, given: Sequence[Any]) -> dict[str, Any]:
    """`given` is any align_corners, and then the scale factors, less any last Nones."""
    align_corners, *factors = given if mode == "linear" else (False, *given)
    options = {"mode": mode, "align_corners": align_corners}
    axes: list[Any] = list(zip(inputs, outputs, [*factors, None, None, None], strict=False))
    if align_corners or all(f is None or f * i == o for i, o, f in axes):
        return options
    require(all(f for *_, f in axes), "it has scale factors for only some axes")
    # Some of PyTorch's kernels take a shortcut there, which ignores the factor, and others do not.
    shortcut = any(o in (i, 2 * i) and f * i != o for i, o, f in axes)
    require(not shortcut, "PyTorch's kernels differ on this scale factor")
    return options | {"scale_factor": factors}


def _require_same_inputs(op: ResampleOp | ResampleBackwardOp, x: Extents, y: Extents) -> None:
    """PyTorch finds the nearest input in floating point, which may tip an exact tie either way."""
    factors: Any = op.scale_factor or [None] * len(x)
    for places, *sizes in zip(op.places.values(), x, y, factors, strict=True):
        same = op.mode == "linear" or _picks_alike(op.mode == "nearest", places, *sizes)
        require(same, "PyTorch's rounding picks other inputs")


def _picks_alike(centred: bool, places: Places, inputs: int, outputs: int, factor: Any) -> bool:
    """A GPU's backward pass works out each input's first output by a formula of its own."""
    ours = (np.arange(outputs) * places.input_step + places.origin) // places.output_step
    firsts = np.searchsorted(ours, np.arange(inputs))
    real: Any
    for real in (np.float32, np.float64):
        half = real(0.5 * centred)
        ratio = real(1 / factor) if factor else real(inputs) / real(outputs)
        inverse = real(factor) if factor else real(outputs) / real(inputs)
        picked = np.floor(np.float32((np.arange(outputs, dtype=real) + half) * ratio))
        starts = np.ceil(np.float32(np.arange(inputs, dtype=real) * inverse - half))
        if (np.minimum(picked, inputs - 1) != ours).any():
            return False
        if (np.minimum(starts, outputs) != firsts).any():
            return False
    return True


def _forward(mode: str, rank: int, x: Tensor, size: Extents, *given: Any) -> Recipe:
    checks.require_floats(x)
    require(x.dim() == rank + 2 == len(size) + 2, "its input has another form")
    memory_format = suggested_format(x)
    options = _options(mode, x.shape[2:], size, given)
    op = ResampleOp(layout_of(blank(x, memory_format)), list(size), **options)
    _require_same_inputs(op, x.shape[2:], size)
    return Recipe(op, {"x": x}, {"y": blank(x, memory_format, (*x.shape[:2], *size))})


def _backward(
    name: str, mode: str, rank: int, dy: Tensor, size: Extents, shape: Extents, *given: Any
) -> Recipe:
    checks.require_floats(dy)
    fits = len(shape) == rank + 2 and dy.shape == (*shape[:2], *size) and len(size) == rank
    require(fits and min(shape) > 0, "the gradient has another shape")
    # Which of these keep channels-last depends on PyTorch's version, so its meta kernel is asked.
    gradient = torch.empty_strided(dy.shape, dy.stride(), device="meta")
    memory_format = suggested_format(getattr(torch.ops.aten, name)(gradient, size, shape, *given))
    pixels = math.prod(shape[2:])
    slower = math.prod(size) >= pixels * _MANY_OUTPUTS[mode] and pixels > 1
    checks.decline_if_slower(dy, slower and memory_format != ROW_MAJOR, "so great a stretch")
    options = _options(mode, shape[2:], size, given)
    op = ResampleBackwardOp(layout_of(blank(dy, memory_format)), list(shape[2:]), **options)
    _require_same_inputs(op, shape[2:], size)
    return Recipe(op, {"dy": dy}, {"dx": blank(dy, memory_format, shape)})


_OPERATORS = [
    *((f"upsample_nearest{rank}d", "nearest_floor", rank) for rank in (1, 2, 3)),
    *((f"_upsample_nearest_exact{rank}d", "nearest", rank) for rank in (1, 2, 3)),
    ("upsample_linear1d", "linear", 1),
    ("upsample_bilinear2d", "linear", 2),
    ("upsample_trilinear3d", "linear", 3),
]
PLANNERS = {
    name + suffix: partial(planner, mode, rank)
    for name, mode, rank in _OPERATORS
    for suffix, planner in (("", _forward), ("_backward", partial(_backward, f"{name}_backward")))
}
