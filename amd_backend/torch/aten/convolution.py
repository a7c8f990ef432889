"""Convolution and its transpose, in 1 to 3 dimensions."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amd_backend.primitives.convolution.ops import (
    ConvolutionBackwardOp,
    ConvolutionOp,
    DeconvolutionBackwardOp,
    DeconvolutionOp,
)
from amd_backend.torch.aten import checks
from amd_backend.torch.formats import ROW_MAJOR, blank, suggested_format
from amd_backend.torch.launcher import DeclinedError, Recipe, hidden_from_dynamo, layout_of, require

Extents = Sequence[int]
# From here a depthwise convolution saves more of the GPU's time than it costs the host.
_MIN_FASTER_ELEMENTS = 1 << 24
# Autograd's own threads have no Python caller.
_EAGER_CALLERS = (None, "torch.nn.modules.conv", "torch.autograd.graph")


class _Options(NamedTuple):
    stride: Extents
    padding: Extents
    dilation: Extents
    transposed: bool
    output_padding: Extents
    groups: int


def circumstances() -> tuple[bool, bool, bool]:
    """What PyTorch's own kernel depends on besides its arguments, and whether the call is eager.

    It must be called by the function that the dispatcher calls.
    """
    # That tracer records what PyTorch's kernel calls, and not this operator.
    require(not torch._C._is_tracing(), "torch.jit.trace is recording it")
    caller = sys._getframe(1).f_back
    eager = (caller and caller.f_globals.get("__name__")) in _EAGER_CALLERS
    return torch._C._get_cudnn_enabled(), torch._C._get_mkldnn_enabled(), eager


hidden_from_dynamo(circumstances)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Recipe:
    *given, state = rest
    op, result = _forward(x, weight, bias, _Options(*given), state)
    y = result(op.ports.layouts["y"].shape)
    inputs = {"x": x, "weights": weight, "bias": bias}
    return Recipe(replace(op, out=layout_of(y)), inputs, {"y": y})


def _convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Recipe:
    *given, wanted, state = rest
    checks.require_floats(x, dy)
    require(any(wanted), "it has no result")
    op, result = _forward(x, weight, None, options := _Options(*given), state)
    likes = result(x.shape), result(weight.shape), blank(dy, shape=dy.shape[1:2])
    names = ("dx", "dweights", "dbias")
    results = {
        n: like if want else None for n, like, want in zip(names, likes, wanted, strict=True)
    }
    backward = (DeconvolutionBackwardOp if options.transposed else ConvolutionBackwardOp)(
        replace(op, bias=layout_of(results["dbias"])),
        layout_of(dy),
        data=wanted[0],
        params=wanted[1] or wanted[2],
        out={name: layout_of(like) for name, like in results.items()},
    )
    return Recipe(backward, {"dy": dy, "x": x, "weights": weight}, results)


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, options: _Options, state: tuple[bool, ...]
) -> tuple[Any, Callable[[Extents], Tensor]]:
    """The Op, and what describes a result of some shape."""
    checks.require_floats(x, weight, *([] if bias is None else [bias]))
    require(weight.numel(), "its weight is empty")
    try:
        backend = torch._C._select_conv_backend(x, weight, bias, *options, None)
    except RuntimeError:
        raise DeclinedError("PyTorch refuses its shapes or options") from None
    has_cudnn, _, eager = state
    slower = has_cudnn and torch.version.hip is None and not _beats_cudnn(x, weight, options.groups)
    checks.decline_if_slower(x, slower, "this convolution, with cuDNN")

    fields: dict[str, Any] = {"groups": options.groups}
    for name in ("stride", "padding", "dilation", "output_padding")[: 3 + options.transposed]:
        fields[name] = checks.each_axis(x.dim() - 2, getattr(options, name))
    kind = DeconvolutionOp if options.transposed else ConvolutionOp
    op = kind(layout_of(x), layout_of(weight), layout_of(bias), **fields)
    if x.dim() > 3:
        return op, partial(blank, x, _memory_format(x, weight, backend, eager))
    # PyTorch takes a row-major copy of x as images of one row.
    memory_format = _memory_format(x.new_empty(1, 1, 1, 1), weight.unsqueeze(2), backend, False)
    return op, lambda shape: blank(x, memory_format, (*shape[:2], 1, shape[2])).squeeze(2)


def _beats_cudnn(x: Tensor, weight: Tensor, groups: int) -> bool:
    """Depthwise, unless it is channels-last with up to 3 x 3 taps, where the two are level."""
    depthwise = 1 < groups == x.shape[1] == weight.shape[0] * weight.shape[1]
    last = suggested_format(x) != ROW_MAJOR or suggested_format(weight) != ROW_MAJOR
    level = last and weight.shape[2:].numel() <= 9
    return bool(depthwise and not level and x.numel() >= _MIN_FASTER_ELEMENTS)


def _memory_format(x: Tensor, weight: Tensor, backend: Any, eager: bool) -> Any:
    """Without the vendor's library, PyTorch undoes a model's channels-last format at each layer.

    We keep it, except for a compiled graph, which counts on PyTorch's strides.
    """
    stock = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return suggested_format(weight) if eager and x.is_cuda and stock == ROW_MAJOR else stock


PLANNERS = {"convolution": _convolution, "convolution_backward": _convolution_backward}
