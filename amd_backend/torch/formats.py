"""PyTorch's memory formats and types, as its own kernels choose them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from amd_backend.primitives.reorder import reorder

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
HALVES = FLOATS[2:]
ROW_MAJOR = torch.contiguous_format
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def statistics_type(x: Tensor) -> Any:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def suggested_format(x: Tensor) -> Any:
    """ATen's suggest_memory_format: channels-last only if the strides clearly rise in its order."""
    shape, strides, rank = x.shape, x.stride(), x.dim()
    if rank not in _CHANNELS_LAST or not strides[1]:
        return ROW_MAJOR
    reach = strides[1]
    for axis in (1, *range(rank - 1, 1, -1), 0):
        if strides[axis] < reach or (axis == 0 and reach == strides[1]):
            return ROW_MAJOR
        reach = strides[axis] * shape[axis]
    return _CHANNELS_LAST[rank]


def dense_format(x: Tensor) -> Any:
    """The format that x is contiguous in, row-major first, or None."""
    formats = ROW_MAJOR, _CHANNELS_LAST.get(x.dim(), ROW_MAJOR)
    return next((each for each in formats if x.is_contiguous(memory_format=each)), None)


def format_of(x: Tensor) -> Any:
    """That of a batch norm's result. The CPU's takes an ambiguous x for row-major."""
    return (x.is_cpu and dense_format(x)) or suggested_format(x)


def is_like(other: Any, x: Tensor) -> bool:
    """Whether a kernel's add of it is PyTorch's: it is dense, and is not broadcast or cast."""
    dense = (
        type(other) in (Tensor, nn.Parameter)
        and other.layout == torch.strided
        and not other.is_nested
    )
    return dense and other.shape == x.shape and other.dtype == x.dtype and other.device == x.device


def new(
    x: Tensor,
    memory_format: Any = ROW_MAJOR,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
) -> Tensor:
    """An uninitialized tensor, which is like x in whatever is not given."""
    shape, dtype = x.shape if shape is None else shape, dtype or x.dtype
    return torch.empty(shape, dtype=dtype, device=device or x.device, memory_format=memory_format)


blank = partial(new, device="meta")
"""The same with no memory, by which a planner describes a result."""


def in_format(tensor: Tensor | None, memory_format: Any) -> Any:
    """The tensor, or a copy by our kernel."""
    if tensor is None or tensor.is_contiguous(memory_format=memory_format):
        return tensor
    return reorder(tensor, "abx" if memory_format == ROW_MAJOR else "axb")
