"""Each norm in PyTorch's own operators, for the calls that our kernels do not take.

They have the arguments of those in norms.py. Like those, they take parameters of any float type.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from amd_backend.torch.formats import FLOATS, HALVES, statistics_type
from amd_backend.torch.launcher import ORDINARY
from amd_backend.torch.serving import is_recorded

ACTIVATIONS: Mapping[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "relu": torch.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "hardswish": functional.hardswish,
}


def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Any,
    shape: Sequence[int],
    eps: float,
    dtype: Any,
) -> Any:
    total = x if residual is None else x + residual
    y = _in_one_type(
        lambda x, *p: functional.layer_norm(x, shape, *p, eps), total, weight, bias, dtype
    )
    return y if residual is None else (y, total)


def rms_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: None,
    residual: Any,
    shape: Sequence[int],
    eps: Any,
    dtype: Any,
) -> Any:
    total = x if residual is None else x + residual
    y = functional.rms_norm(total, shape, weight, eps)
    return y if residual is None else (y, total)


def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: None,
    groups: int,
    eps: float,
    activation: str | None,
    dtype: Any,
) -> Tensor:
    y = _in_one_type(
        lambda x, *p: functional.group_norm(x, groups, *p, eps), x, weight, bias, dtype
    )
    return ACTIVATIONS[activation](y)


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Any,
    mean: Tensor | None,
    variance: Tensor | None,
    batches: Tensor | None,
    training: bool,
    momentum: float | None,
    eps: float,
    activation: str | None,
    dtype: None,
) -> Tensor:
    """A momentum of None is a plain average over the batches."""
    if batches is not None:
        batches.add_(1)
    if training and not (torch.compiler.is_compiling() or is_recorded()):
        # PyTorch saves these without needing them, and a later call of ours counts as a write.
        mean, variance = map(_uncounted, (mean, variance))
    y = _per_channel(
        functional.batch_norm, x, weight, bias, mean, variance, batches, training, momentum, eps
    )
    return ACTIVATIONS[activation](y if residual is None else y + residual)


def _uncounted(running: Any) -> Any:
    return running.data if type(running) in ORDINARY and not running.requires_grad else running


def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    *options: Any,
) -> Tensor:
    return _per_channel(functional.instance_norm, x, weight, bias, mean, variance, None, *options)


def _per_channel(
    norm: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Any,
    variance: Any,
    batches: Any,
    training: bool,
    momentum: Any,
    eps: float,
) -> Tensor:
    """What PyTorch cannot update in place, or only after a wait for the count, is blended after."""
    tensors = mean, variance, weight, bias
    suits = _suits(x, tensors, widened=True)
    if suits and momentum is not None:
        return norm(x, *tensors, training, momentum, eps)
    wide = statistics_type(x)
    copies = [None if t is None else t.to(wide, copy=True) for t in tensors]
    y = norm(x, *copies, training, 1.0, eps)
    if training and mean is not None:
        fraction = batches.to(x.device, wide).reciprocal() if momentum is None else momentum
        for running, found in zip((mean, variance), copies, strict=False):
            running.copy_(running.to(wide).lerp(found.detach(), fraction))  # type: ignore[union-attr]
    return y


def _in_one_type(
    norm: Callable[..., Tensor], x: Tensor, weight: Tensor | None, bias: Tensor | None, dtype: Any
) -> Tensor:
    """`dtype` is the result's if autocast widens it, and otherwise None."""
    if dtype or _suits(x, (weight, bias), widened=False):
        return norm(x, weight, bias)
    wide = statistics_type(x)
    return norm(*(None if t is None else t.to(wide) for t in (x, weight, bias))).to(x.dtype)


def _suits(x: Any, parameters: Sequence[Any], widened: bool) -> bool:
    """Whether their types need no cast. Anything but float tensors is for PyTorch to judge."""
    types = {p.dtype for p in parameters if isinstance(p, Tensor)}
    if not isinstance(x, Tensor) or any(dtype not in FLOATS for dtype in (x.dtype, *types)):
        return True
    return types <= {x.dtype} or (widened and x.dtype in HALVES and types == {torch.float32})
