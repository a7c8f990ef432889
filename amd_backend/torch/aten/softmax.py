"""Softmax and log-softmax. Their results are row-major."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from amd_backend.primitives.softmax import SoftmaxBackwardOp, SoftmaxOp
from amd_backend.torch.aten import checks
from amd_backend.torch.formats import blank
from amd_backend.torch.launcher import Recipe, layout_of, require


def _forward(log: bool, x: Tensor, axis: int, half_to_float: bool) -> Recipe:
    checks.require_floats(x)
    require(x.dim(), "its input has no axes")
    require(not half_to_float or (x.is_cuda and x.dtype == torch.half), "it cannot widen its input")
    y = blank(x, dtype=torch.float32 if half_to_float else x.dtype)
    return Recipe(SoftmaxOp(layout_of(blank(x)), axis, log, dtype=y.dtype), {"x": x}, {"y": y})


def _backward(log: bool, dy: Tensor, y: Tensor, axis: int, dtype: Any) -> Recipe:
    checks.require_floats(y, dy)
    require(y.dim(), "its input has no axes")
    require(dy.shape == y.shape, "the gradient has another shape")
    narrows = y.is_cuda and (y.dtype, dtype) == (torch.float32, torch.half)
    require(dtype == y.dtype or narrows, "it cannot narrow its result")
    layout = layout_of(blank(y))
    op = SoftmaxBackwardOp(layout, layout, axis, log, dtype=dtype)
    return Recipe(op, {"dy": dy, "y": y}, {"dx": blank(y, dtype=dtype)})


PLANNERS = {
    "_softmax": partial(_forward, False),
    "_log_softmax": partial(_forward, True),
    "_softmax_backward_data": partial(_backward, False),
    "_log_softmax_backward_data": partial(_backward, True),
}
