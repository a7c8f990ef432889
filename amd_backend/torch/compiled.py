"""Group norm as a custom operator, for torch.compile. Inductor does the other norms better."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from amd_backend.torch import norms
from amd_backend.torch.formats import FLOATS, format_of, new, statistics_type
from amd_backend.torch.launcher import ORDINARY, DeclinedError, Launcher, Recipe
from amd_backend.torch.tally import tally_of

MIN_ELEMENTS = 1 << 22
"""Below this, calling an operator costs the host more than our kernels save."""


def beats_inductor(x: Any, *parameters: Any) -> bool:
    """For a group norm. An exported graph has only PyTorch's operators, to run anywhere."""
    # Up to PyTorch 2.11, Dynamo takes is_exporting() for true whenever it traces.
    if torch.compiler._is_exporting_flag or not torch.compiler.is_dynamo_compiling():
        return False
    tensors = [tensor for tensor in (x, *parameters) if tensor is not None]
    plain = all(type(tensor) in ORDINARY and tensor.dtype in FLOATS for tensor in tensors)
    if not (plain and is_large(x)):
        return False
    return not torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0


def is_large(x: Tensor) -> bool:
    return bool(x.is_cuda and x.numel() >= MIN_ELEMENTS)


def _run(launcher: Launcher, operator: str, *arguments: Any) -> list[Tensor]:
    """It is too late to leave the call to PyTorch."""
    try:
        results = launcher(*arguments)[1]
    except DeclinedError as declined:
        raise declined.__cause__ or ValueError(f"{operator} cannot run: {declined}") from None
    tally_of(operator).served += 1
    return [result for result in results if result is not None]


def _plan(x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any) -> Recipe:
    return norms.group_norm.plan(True, x, weight, bias, None, *options)


def _plan_backward(dy: Tensor, mean: Tensor, workspace: Tensor, *arguments: Any) -> Recipe:
    forward, inputs, *_ = _plan(*arguments, dy.dtype)
    op = norms.group_norm.backward_op(forward, (True, True, True))
    results = {name: op.ports.layouts.get(name) for name in ("dx", "dscale", "dshift")}
    results["dx"] = norms.group_norm.like(inputs["x"], None)
    return Recipe(op, {"dy": dy, "mean": mean, "workspace": workspace, **inputs}, results)


_forward = Launcher(_plan, norms.group_norm.names)
_backward = Launcher(_plan_backward, ("the gradient", "mean", "workspace", "x", "weight", "bias"))


@torch.library.custom_op("amd_backend::group_norm", mutates_args=())  # type: ignore[untyped-decorator]
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    activation: str | None,
    dtype: torch.dtype | None,
) -> list[Tensor]:
    """y, the mean and the workspace."""
    return _run(_forward, "native_group_norm", x, weight, bias, groups, eps, activation, dtype)


@torch.library.custom_op("amd_backend::group_norm_backward", mutates_args=())  # type: ignore[untyped-decorator]
def group_norm_backward(
    dy: Tensor,
    mean: Tensor,
    workspace: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    activation: str | None,
) -> list[Tensor]:
    """The gradients of x and of the parameters that there are."""
    arguments = dy, mean, workspace, x, weight, bias, groups, eps, activation
    return _run(_backward, "native_group_norm_backward", *arguments)


def _fake(x: Tensor, weight: Any, bias: Any, groups: int, *options: Any) -> list[Tensor]:
    mean = new(x, shape=(x.shape[0], groups), dtype=statistics_type(x))
    workspace = new(x, shape=(2 * mean.numel() * mean.itemsize,), dtype=torch.uint8)
    return [new(x, format_of(x), dtype=options[-1]), mean, workspace]


def _fake_backward(dy: Tensor, mean: Any, workspace: Any, x: Tensor, *rest: Any) -> list[Tensor]:
    return [new(x, format_of(x)), *(new(p) for p in rest[:2] if p is not None)]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:3])
    ctx.mark_non_differentiable(*output[1:])
    ctx.options = inputs[3:-1]


def _differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    found = iter(group_norm_backward(gradients[0], *saved, *ctx.options))
    return *(None if tensor is None else next(found) for tensor in saved[2:]), *(None,) * 4


group_norm.register_fake(_fake)
group_norm.register_autograd(_differentiate, setup_context=_keep)
group_norm_backward.register_fake(_fake_backward)
