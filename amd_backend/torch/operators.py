"""What the custom operators share. They are how torch.compile, and autograd, see the kernels."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from amd_backend.primitives.reorder.functions import reorder


def operator(*mutated: str) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function the operator of that name in torch.ops.amd_backend.

    The arguments that it mutates must come first.
    """

    def define(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def run(*arguments: Any) -> Any:
            if not arguments[0].is_cpu:
                return function(*arguments)
            usable = [_aligned(argument) for argument in arguments]
            results = function(*usable)
            for original, copy in zip(arguments[: len(mutated)], usable, strict=False):
                if copy is not original:
                    original.copy_(copy)
            return results

        name = f"amd_backend::{function.__name__}"
        return torch.library.custom_op(name, run, mutates_args=mutated)

    return define


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a safetensors file may lie at any byte."""
    misaligned = isinstance(value, Tensor) and value.data_ptr() % value.itemsize
    return value.clone() if misaligned else value


def refuse_second_derivative(backward_operator: Any) -> None:
    """A gradient made with create_graph=True can be used, but not differentiated."""

    def refuse(context: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError(
            "amd_backend.torch has no second derivatives; keep PyTorch's own norm in the layers "
            "that are differentiated twice"
        )

    backward_operator.register_autograd(refuse)


def real_type(x: Tensor) -> Any:
    """That of x's statistics."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def row_major(tensor: Any) -> Any:
    return tensor if tensor is None or tensor.is_contiguous() else reorder(tensor)


def or_empty(tensor: Tensor | None, like: Tensor) -> Tensor:
    """An operator cannot return None."""
    return like.new_empty(0) if tensor is None else tensor


def fake_gradient(parameter: Tensor | None, wanted: bool, like: Tensor) -> Tensor:
    return (
        parameter.new_empty(parameter.shape)
        if wanted and parameter is not None
        else like.new_empty(0)
    )


@operator()
def contiguous(x: Tensor) -> Tensor:
    """A row-major copy."""
    return reorder(x)


contiguous.register_fake(lambda x: x.new_empty(x.shape))
contiguous.register_autograd(lambda context, dy: dy)
