"""What the planners ask of their arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from amd_backend.torch.formats import FLOATS, HALVES, blank
from amd_backend.torch.launcher import require


def require_floats(x: Tensor, *others: Tensor) -> None:
    require(x.dtype in FLOATS, f"its type is {x.dtype}")
    require(all(other.dtype == x.dtype for other in others), "its tensors' types differ")


def require_parameters(
    x: Tensor, shape: Sequence[int], *parameters: Tensor | None, mixed: bool
) -> torch.dtype:
    """Gives their type, which is x's or, if a 16-bit x may be `mixed` with it, f32."""
    given = [parameter for parameter in parameters if parameter is not None]
    require_floats(x)
    require(all(p.shape == tuple(shape) for p in given), "a parameter has another shape")
    dtype, *others = {parameter.dtype for parameter in given} or [x.dtype]
    widened = mixed and x.dtype in HALVES and dtype == torch.float32
    require(not others and (dtype == x.dtype or widened), "its tensors' types differ")
    return dtype


def each_axis(rank: int, extents: Sequence[int]) -> list[int]:
    """A list of one stands for every axis."""
    require(len(extents) in (1, rank), "an option has another length")
    return [*extents] * (rank // len(extents))


def require_eps(eps: float) -> None:
    """With none, constant data normalizes to 0 here and to NaN in PyTorch."""
    require(eps >= torch.finfo(torch.float32).tiny, "eps is not positive")


def decline_if_slower(x: Tensor, slower: bool, case: str) -> None:
    """As measured on an H100. The CPU is for tests, and serves all that it can."""
    require(not (slower and x.is_cuda), f"PyTorch is faster on {case}")


def require_saved(statistics: Mapping[str, Tensor | None], results: Mapping[str, Any]) -> None:
    """That a backward pass's statistics are like those results of its forward pass."""
    for name in statistics.keys() & results.keys():
        given, like = statistics[name], results[name]
        fits = given is not None and (given.shape, given.dtype) == (like.shape, like.dtype)
        require(fits, "its statistics are not as the forward pass saves them")


def gradients_like(
    inputs: Mapping[str, Tensor | None], wanted: Sequence[bool]
) -> dict[str, Tensor | None]:
    """A row-major one for each of the first inputs, or None where it is not wanted."""
    pairs = list(zip(inputs.items(), wanted, strict=False))
    require(all(x is not None for (_, x), want in pairs if want), "a missing input has a gradient")
    return {name: blank(x) if want else None for (name, x), want in pairs}
