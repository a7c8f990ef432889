"""Max, average and adaptive pooling, in 2 and 3 dimensions. PyTorch makes 1 of 2."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amd_backend.core.axes import ceil_div
from amd_backend.core.layout import Layout
from amd_backend.primitives.pool import PoolBackwardOp, PoolOp
from amd_backend.torch.aten import checks
from amd_backend.torch.formats import HALVES, ROW_MAJOR, blank, suggested_format
from amd_backend.torch.launcher import Recipe, layout_of, require

Extents = Sequence[int]
# Over one input, whose gradient asks each of them for its index.
_MANY_WINDOWS, _MANY_WINDOWS_CHANNELS_LAST = 100, 25


def _pooling(rank: int, x: Tensor, keeps_format: bool, op: str, **options: Any) -> Recipe:
    """x may lack its batch axis. Unless PyTorch `keeps_format`, its results are row-major."""
    checks.require_floats(x)
    batched = x.dim() == rank + 2
    require(batched or (x.dim() == rank + 1 and x.is_contiguous()), "its input has another form")
    memory_format = suggested_format(x) if batched and keeps_format else ROW_MAJOR
    source = layout_of(blank(x, memory_format, x.shape if batched else (1, *x.shape)))
    pooling = PoolOp(source, op, return_indices=op == "max", training=True, **options)
    shape = pooling.ports.layouts["y"].shape[not batched :]
    results = {"y": blank(x, memory_format, shape)}
    results |= {"indices": blank(x, memory_format, shape, torch.int64)} if op == "max" else {}
    return Recipe(pooling, {"x": x}, results)


def _windows(rank: int, kernel: Extents, stride: Extents, padding: Extents) -> dict[str, Any]:
    kernel, stride, padding = (
        checks.each_axis(rank, given) for given in (kernel, stride or kernel, padding)
    )
    halves = all(2 * pad <= size for pad, size in zip(padding, kernel, strict=True))
    require(halves, "its padding is over half its window")
    return {"kernel": kernel, "stride": stride, "padding": padding}


def _max(
    rank: int,
    x: Tensor,
    kernel: Extents,
    stride: Extents = (),
    padding: Extents = (0,),
    dilation: Extents = (1,),
    ceil_mode: bool = False,
) -> Recipe:
    options = _windows(rank, kernel, stride, padding) | {
        "dilation": checks.each_axis(rank, dilation)
    }
    # A dilated window may miss an image this small, and PyTorch's index for that is arbitrary.
    reach = zip(x.shape[-rank:], options["dilation"], options["padding"], strict=False)
    require(all(n >= step or not pad for n, step, pad in reach), "a window may be all padding")
    return _pooling(rank, x, True, "max", ceil_mode=ceil_mode, **options)


def _average(
    rank: int,
    x: Tensor,
    kernel: Extents,
    stride: Extents = (),
    padding: Extents = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Recipe:
    require(divisor_override is None, "it has a divisor_override")
    options = _windows(rank, kernel, stride, padding)
    if rank == 3:
        holds = all(n >= size for n, size in zip(x.shape[-3:], options["kernel"], strict=False))
        require(holds, "its input is smaller than its window")
        require(x.is_cuda or x.dtype not in HALVES, f"its type is {x.dtype}")
    op = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return _pooling(rank, x, rank == 2, op, ceil_mode=ceil_mode, **options)


def _adaptive(op: str, rank: int, x: Tensor, output_size: Extents) -> Recipe:
    require(len(output_size) == rank, "an option has another length")
    return _pooling(rank, x, rank == 2, op, output_size=list(output_size))


def _gradient(forward: Recipe, dy: Tensor, x: Tensor, indices: Tensor | None = None) -> Recipe:
    op, _, results, _ = forward
    checks.require_floats(x, dy)
    checks.require_saved({"y": dy, "indices": indices}, results)
    source: Layout = op.ports.layouts["x"]
    dx = x.new_empty_strided(x.shape, source.strides[-x.dim() :], device="meta")
    return Recipe(PoolBackwardOp(op), {"dy": dy, "indices": indices}, {"dx": dx})


def _max_backward(rank: int, dy: Tensor, x: Tensor, *options: Any) -> Recipe:
    forward = _max(rank, x, *options[:-1])
    overlap = math.prod(min(ceil_div(s.size, s.stride), s.outputs) for s in forward.op.slides)
    many = _MANY_WINDOWS if suggested_format(x) == ROW_MAJOR else _MANY_WINDOWS_CHANNELS_LAST
    checks.decline_if_slower(x, overlap >= many, "windows that overlap so much")
    return _gradient(forward, dy, x, options[-1])


def _average_backward(rank: int, dy: Tensor, x: Tensor, *options: Any) -> Recipe:
    return _gradient(_average(rank, x, *options), dy, x)


def _adaptive_backward(op: str, rank: int, dy: Tensor, x: Tensor, *indices: Tensor) -> Recipe:
    return _gradient(_adaptive(op, rank, x, dy.shape[-rank:]), dy, x, *indices)


_NAMES: dict[str, tuple[Callable[..., Recipe], Callable[..., Recipe]]] = {
    "max_pool{}d_with_indices": (_max, _max_backward),
    "avg_pool{}d": (_average, _average_backward),
    "adaptive_max_pool{}d": (partial(_adaptive, "max"), partial(_adaptive_backward, "max")),
    "_adaptive_avg_pool{}d": (
        partial(_adaptive, "avg_include_padding"),
        partial(_adaptive_backward, "avg_include_padding"),
    ),
}
PLANNERS = {
    name.format(rank) + suffix: partial(planner, rank)
    for name, planners in _NAMES.items()
    for suffix, planner in zip(("", "_backward"), planners, strict=True)
    for rank in (2, 3)
}
