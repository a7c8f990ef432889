"""What the custom operators share. They are how torch.compile, and autograd, see the kernels."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from amd_backend.core.libraries.pytorch import address_of, check_readable, is_intercepted
from amd_backend.primitives.reorder import reorder


class Operator:
    """A function, as the operator of that name in torch.ops.amd_backend.

    PyTorch takes over 100 us to dispatch to Python, so an ordinary eager call goes round that.
    The first argument decides which way a call goes: on the short way, any other that is no
    ordinary tensor is refused. The arguments that it mutates must come first.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        mutated: tuple[str, ...] = (),
        eager: Callable[..., Any] | None = None,
    ) -> None:
        self._name = function.__name__
        self._parameters = tuple(inspect.signature(function).parameters)
        self._plain = self._adapted(eager or function, len(mutated))
        self._tracked = self._plain
        self.registered = torch.library.custom_op(
            f"amd_backend::{self._name}",
            self._adapted(function, len(mutated)),
            mutates_args=mutated,
        )

    def __call__(self, *arguments: Any) -> Any:
        return self.eager(*arguments) if is_eager(arguments[0]) else self.registered(*arguments)

    def eager(self, *arguments: Any) -> Any:
        return (self._tracked if torch.is_grad_enabled() else self._plain)(*arguments)

    def register_fake(self, fake: Callable[..., Any]) -> None:
        def run(*arguments: Any) -> Any:
            # One meta tensor brings a call here, which would give a real x uninitialized results.
            for name, tensor in self._tensors(arguments):
                if tensor.is_meta and not arguments[0].is_meta:
                    raise TypeError(f"{name} is a meta tensor; it must be on {arguments[0].device}")
            return fake(*arguments)

        self.registered.register_fake(run)

    def register_autograd(
        self, backward: Callable[..., Any], keep: Callable[..., None] | None = None
    ) -> None:
        def forward(ctx: Any, *arguments: Any) -> Any:
            results = self._plain(*arguments)
            if keep:
                keep(ctx, arguments, results)
            return results

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"amd_backend_{self._name}", (torch.autograd.Function,), methods)
        self._tracked = function.apply
        self.registered.register_autograd(backward, setup_context=keep)

    def _tensors(self, arguments: tuple[Any, ...]) -> list[tuple[str, Tensor]]:
        pairs = zip(self._parameters, arguments, strict=False)
        return [(name, value) for name, value in pairs if isinstance(value, Tensor)]

    def _adapted(self, function: Callable[..., Any], mutated: int) -> Callable[..., Any]:
        """The function, taking misaligned tensors too, and refusing bad ones by our names."""

        @functools.wraps(function)
        def run(*arguments: Any) -> Any:
            try:
                if arguments[0].is_cpu:
                    return _run_aligned(function, arguments, mutated)
                return function(*arguments)
            except (TypeError, ValueError, RuntimeError):
                for name, tensor in self._tensors(arguments):
                    check_readable(tensor, name)
                raise

        return run


def is_eager(x: Tensor) -> bool:
    """Whether a call on x is simply to be run: nothing traces, fakes or intercepts it."""
    return not torch.compiler.is_compiling() and (
        type(x) is Tensor and not x.is_meta and not is_intercepted()
    )


def _run_aligned(function: Callable[..., Any], arguments: tuple[Any, ...], mutated: int) -> Any:
    usable = [_aligned(argument) for argument in arguments]
    results = function(*usable)
    for original, copy in zip(arguments[:mutated], usable, strict=False):
        if copy is not original:
            original.copy_(copy)
    return results


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a safetensors file may lie at any byte."""
    misaligned = isinstance(value, Tensor) and address_of(value) % value.itemsize
    return value.clone() if misaligned else value


def refuse_second_derivative(backward_operator: Operator) -> None:
    """A gradient made with create_graph=True can be used, but not differentiated."""

    def refuse(context: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError(
            "amd_backend.torch has no second derivatives; keep PyTorch's own norm in the layers "
            "that are differentiated twice"
        )

    backward_operator.register_autograd(refuse)


def differentiate_norm(forward: Operator, backward: Operator) -> None:
    """For operators of these forms:

    forward(x, weight, bias, *options, dtype) -> y, *kept
    backward(dy, x, weight, bias_type, *kept, *options, params) -> dx, dweight, dbias
    """

    def keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        x, weight, bias, *ctx.options, _ = inputs
        ctx.bias_type = type_of(bias)
        ctx.save_for_backward(x, weight, *output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        if dy is None:
            return (None,) * len(needed)
        x, weight, *kept = ctx.saved_tensors
        gradients = backward(dy, x, weight, ctx.bias_type, *kept, *ctx.options, any(needed[1:3]))
        return tuple(gradients[n] if need else None for n, need in enumerate(needed))

    forward.register_autograd(differentiate, keep)
    refuse_second_derivative(backward)


def type_of(parameter: Tensor | None) -> Any:
    """All that backward needs of a bias. Saving the tensor would forbid changing it."""
    return None if parameter is None else parameter.dtype


def statistics_type(x: Tensor) -> Any:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def row_major(tensor: Any) -> Any:
    return tensor if tensor is None or tensor.is_contiguous() else reorder(tensor)


def format_of(x: Tensor) -> Any:
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    if last is None or x.is_contiguous() or x.stride(1) > x.stride(-1):
        return torch.contiguous_format
    return last


def in_format(tensor: Any, memory_format: Any) -> Any:
    if tensor is None or tensor.is_contiguous(memory_format=memory_format):
        return tensor
    return reorder(tensor, "abx" if memory_format == torch.contiguous_format else "axb")


def fake_like(x: Tensor, dtype: Any = None) -> Tensor:
    dtype = dtype or x.dtype
    return torch.empty(x.shape, dtype=dtype, device=x.device, memory_format=format_of(x))


def or_empty(tensor: Tensor | None, like: Tensor) -> Tensor:
    """An operator cannot return None."""
    return like.new_empty(0) if tensor is None else tensor


def fake_gradients(
    x: Tensor, shape: Any, weight: Tensor | None, bias_type: Any, wanted: bool
) -> list[Tensor]:
    """Those of the weight and the bias, which have this shape."""
    return [
        x.new_empty(shape, dtype=dtype) if wanted and dtype else x.new_empty(0)
        for dtype in (type_of(weight), bias_type)
    ]


@Operator
def contiguous(x: Tensor) -> Tensor:
    """A row-major copy."""
    return reorder(x)


contiguous.register_fake(lambda x: x.new_empty(x.shape))
contiguous.register_autograd(lambda context, dy: dy)
