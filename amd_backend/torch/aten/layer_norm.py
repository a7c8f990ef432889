"""Layer and RMS norm. Their results are row-major."""

from collections.abc import Sequence

import torch
from torch import Tensor

from amd_backend.core.layout import Layout
from amd_backend.torch.aten.checks import (
    gradients_like,
    require_eps,
    require_floats,
    require_parameters,
    require_saved,
)
from amd_backend.torch.aten.statistics import AtenLayerNormBackwardOp, AtenLayerNormOp
from amd_backend.torch.formats import blank, statistics_type
from amd_backend.torch.launcher import Recipe, layout_of, require


def _forward(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    rms: bool = False,
) -> Recipe:
    axis = x.dim() - len(shape)
    require(shape and axis >= 0 and x.shape[axis:] == tuple(shape), "normalized_shape does not fit")
    dtype = require_parameters(x, shape, weight, bias, mixed=x.is_cpu and not rms)
    require_eps(eps)
    dtype = dtype if x.is_cpu and not rms else statistics_type(x)
    names = ("inv_std",) if rms else ("mean", "inv_std")
    out = dict.fromkeys(names, Layout(x.shape[:axis], dtype))
    y, statistic = blank(x), blank(x, shape=(*x.shape[:axis], *(1 for _ in shape)), dtype=dtype)
    op = AtenLayerNormOp(*map(layout_of, (y, weight, bias)), axis=axis, eps=eps, rms=rms, out=out)
    inputs = {"x": x, "scale": weight, "shift": bias}
    return Recipe(op, inputs, {"y": y, **dict.fromkeys(names, statistic)})


def _rms_forward(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> Recipe:
    require(x.is_contiguous(), "its input is not row-major")
    eps = torch.finfo(statistics_type(x)).eps if eps is None else eps
    return _forward(x, shape, weight, None, eps, rms=True)


def _backward(
    dy: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor | None,
    inv_std: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Recipe:
    """Without a mean it is RMS norm's, which has no bias."""
    forward, inputs, saved, _ = _forward(x, shape, weight, bias, 1.0, rms=mean is None)
    require_floats(x, dy)
    statistics = {"mean": mean, "inv_std": inv_std}
    require(dy.shape == x.shape, "the gradient has another shape")
    require_saved(statistics, saved)
    gradients = gradients_like({"dx": x, "dscale": weight, "dshift": bias}, wanted)
    op = AtenLayerNormBackwardOp(forward, params=any(wanted[1:]))
    return Recipe(op, {**inputs, "dy": dy, **statistics}, gradients)


def _rms_backward(
    dy: Tensor,
    x: Tensor,
    shape: Sequence[int],
    inv_std: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> Recipe:
    return _backward(dy, x, shape, None, inv_std, weight, None, wanted)


PLANNERS = {"native_layer_norm": _forward, "native_layer_norm_backward": _backward}
RMS_PLANNERS = {"_fused_rms_norm": _rms_forward, "_fused_rms_norm_backward": _rms_backward}
