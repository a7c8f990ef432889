"""Group norm. PyTorch passes it only row-major tensors, and on the CPU channels-last ones too."""

import math
from collections.abc import Sequence

from torch import Tensor

from amd_backend.torch.aten import checks
from amd_backend.torch.aten.statistics import AtenGroupNormBackwardOp, AtenGroupNormOp
from amd_backend.torch.formats import ROW_MAJOR, blank, suggested_format
from amd_backend.torch.launcher import Recipe, layout_of, require


def _forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    samples: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Recipe:
    sizes = *x.shape[:2], math.prod(x.shape[2:])
    require(sizes == (samples, channels, pixels), "its sizes are not those of its input")
    memory_format = suggested_format(x) if x.is_cpu else ROW_MAJOR
    require(x.is_contiguous(memory_format=memory_format), "its input is not contiguous")
    dtype = checks.require_parameters(x, (channels,), weight, bias, mixed=x.is_cpu)
    checks.require_eps(eps)
    require(groups > 0, "it has no groups")
    y, statistic = blank(x, memory_format), blank(x, shape=(samples, groups), dtype=dtype)
    out = dict.fromkeys(("mean", "inv_std"), layout_of(statistic))
    op = AtenGroupNormOp(layout_of(y), groups, layout_of(weight), layout_of(bias), eps=eps, out=out)
    inputs = {"x": x, "scale": weight, "shift": bias}
    return Recipe(op, inputs, {"y": y, "mean": statistic, "inv_std": statistic})


def _backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    samples: int,
    channels: int,
    pixels: int,
    groups: int,
    wanted: Sequence[bool],
) -> Recipe:
    """The weight stands for the bias too, whose values are not needed."""
    forward, _, saved, _ = _forward(x, weight, weight, samples, channels, pixels, groups, 1.0)
    checks.require_floats(x, dy)
    require(dy.shape == x.shape, "the gradient has another shape")
    checks.require_saved(statistics := {"mean": mean, "inv_std": inv_std}, saved)
    gradients = checks.gradients_like({"dx": x, "dscale": weight, "dshift": weight}, wanted)
    gradients["dx"] = saved["y"] if wanted[0] else None
    op = AtenGroupNormBackwardOp(forward, params=any(wanted[1:]))
    return Recipe(op, {"dy": dy, "x": x, "scale": weight, **statistics}, gradients)


PLANNERS = {"native_group_norm": _forward, "native_group_norm_backward": _backward}
